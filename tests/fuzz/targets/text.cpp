// Small texts from outside: a rendezvous file, nvcc's log, and the lines of a swarm's messages.

#include "cli/swarm_values.hpp"
#include "client/programs/source/nvcc_log.hpp"
#include "cluster/store/rendezvous_file.hpp"
#include "tests/fuzz/parser.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::fuzz {

namespace {

result<void> read_rendezvous(std::string_view input) {
  static const test::scratch_dir folder;
  const auto found = net::read_rendezvous(folder.write("meet", input));
  if (found) {
    require(found->has_value(), "a file that exists is found");
    const auto& record = (*found)->record; // NOLINT(*-unchecked-optional-access): required above
    require((record.incarnation == 0) == record.address.empty(), "a record is whole or empty");
  }
  return verdict(found);
}

std::vector<std::string> rendezvous_seeds() {
  return {"10.0.0.5:7400\ngpubridge rendezvous 1 5f3a9c worker-1\n",
          "[::1]:7400\ngpubridge rendezvous 1 1 \n", "\n"};
}

result<void> read_nvcc_log(std::string_view input) {
  const auto log = client::read_nvcc_log(std::string(input));
  require(log.text.size() <= input.size(), "a log only loses lines");
  const auto notes = client::notes_for_warnings(log.diagnostics);
  for (std::size_t start = 0; start < notes.size(); start = notes.find('\n', start) + 1) {
    require(notes.compare(start, 2, "//") == 0, "a warning stays a comment in PTX");
  }
  return {};
}

std::vector<std::string> nvcc_log_seeds() {
  return {"k.cu(3): error: identifier \"x\" is undefined\n"
          "          detected during instantiation of \"void f<T>() [with T=int]\" at line 9\n",
          "k.cu:3:10: fatal error: a.h: No such file\n    3 | #include <a.h>\n      |    ^\n",
          "k.cu(7): warning #177-D: variable \"y\" was declared but never referenced\n"};
}

result<void> read_swarm_lines(std::string_view input) {
  const handler_info handler{
      "pay",
      {24, {{dtype::u64, 0, 1}, {dtype::f32, 8, 2}, {dtype::i16, 16, 1}, {dtype::boolean, 18, 1}}}};
  const auto list = cli::parse_lines(input, handler);
  if (list) {
    const std::span all(list->messages);
    const auto each = handler.message.size_bytes;
    require(all.size() == list->keys.size() * each, "each key has a message");
    for (std::size_t start = 0; start < all.size(); start += each) {
      const auto text = cli::format_value(all.subspan(start, each), handler.message);
      bytes again;
      require(cli::parse_message(text, handler, again) &&
                  cli::format_value(again, handler.message) == text,
              "a message that was printed reads the same");
    }
  }
  return verdict(list);
}

std::vector<std::string> swarm_line_seeds() {
  return {"17 [42, [1.5, -2e3], -7, true]\n\nalice [0, 0, 0, 0, false]\r\n",
          "\"a b\" [18446744073709551615, 1, 2, 32767, true]"};
}

const target registered{{"rendezvous", read_rendezvous, rendezvous_seeds},
                        {"nvcc_log", read_nvcc_log, nvcc_log_seeds},
                        {"swarm_lines", read_swarm_lines, swarm_line_seeds}};

} // namespace

} // namespace gpubridge::fuzz
