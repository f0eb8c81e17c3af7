#include "actors/swarms/programs.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/swarms/device/abi.hpp"
#include "actors/swarms/member_names.hpp"
#include "os/ids.hpp"
#include "os/text.hpp"

namespace gpubridge::actors::swarms {

std::string_view abi_text();
std::string_view hash_text();
std::string_view members_text();
std::string_view actor_text();
std::string_view runner_text();
std::string_view table_kernels_text();
std::string_view handler_kernels_text();
std::string_view query_kernels_text();

namespace {

namespace abi = swarm_abi;

static_assert(abi::boolean == std::uint32_t(dtype::boolean) &&
              abi::i8 == std::uint32_t(dtype::i8) && abi::u8_type == std::uint32_t(dtype::u8) &&
              abi::f32 == std::uint32_t(dtype::f32) && abi::f64 == std::uint32_t(dtype::f64) &&
              abi::max_value_bytes == protocol::max_value_bytes);

/// So that the coordinator's record holds it.
constexpr std::size_t max_source_bytes = 256 << 10;

program compile(const workplace& where, source code) {
  for (const auto& [name, text] : {std::pair("gpubridge/swarm_abi.hpp", abi_text()),
                                   {"gpubridge/swarm_hash.hpp", hash_text()},
                                   {"gpubridge/swarm_members.cuh", members_text()},
                                   {"gpubridge/swarm_actor.cuh", actor_text()},
                                   {"gpubridge/swarm_runner.cuh", runner_text()},
                                   {"gpubridge/swarm_handlers.cuh", handler_kernels_text()},
                                   {"gpubridge/swarm_query.cuh", query_kernels_text()}}) {
    code.options.headers.push_back({name, std::string(text)});
  }
  // The source is a client's, and nvcc runs in no sandbox.
  return where.client.compile(
      std::move(code),
      {.architecture = where.device.info().target.architecture, .use_nvcc = false});
}

source with_handler_kernels(source code, std::string_view before, std::string_view after) {
  std::string_view text = code.text;
  consume(text, "\xef\xbb\xbf"); // A byte order mark counts only at the start.
  code.text = fmt::format("{}#include \"gpubridge/swarm_runner.cuh\"\n#line 1\n{}\n\n"
                          "#include \"gpubridge/swarm_handlers.cuh\"\n{}",
                          before, text, after);
  return code;
}

void check_source(const source& code, const std::vector<std::string_view>& tokens) {
  if (code.written_in != language::cuda || !code.linked.empty()) {
    throw bad_result({errc::unsupported_language,
                      "a swarm's source is one file of CUDA C++ device code, with its headers"});
  }
  if (std::ranges::find(tokens, "GPUBRIDGE_SWARM") == tokens.end()) {
    throw bad_result(
        {errc::invalid_argument, code.name + " has no GPUBRIDGE_SWARM(state, handlers...)"});
  }
}

value_layout layout_in(const abi::type_description& given) {
  value_layout layout{given.size_bytes};
  for (const auto& run :
       std::span(given.members).first(std::min(given.runs, abi::max_member_runs))) {
    layout.members.push_back({static_cast<dtype>(run.type), run.offset_bytes, run.count});
  }
  return layout;
}

/// A macro's arguments, which may be instances of templates.
std::vector<std::string> split_arguments(std::span<const char> text) {
  std::vector<std::string> names(1);
  int depth = 0;
  for (const char sign : std::span(text.begin(), std::ranges::find(text, '\0'))) {
    depth += (sign == '<' || sign == '(' ? 1 : 0) - (sign == '>' || sign == ')' ? 1 : 0);
    if (sign == ',' && depth == 0) {
      names.emplace_back();
    } else if ((sign != ' ' && sign != '&') || !names.back().empty()) {
      names.back() += sign;
    }
  }
  for (auto& name : names) {
    name.erase(name.find_last_not_of(' ') + 1);
  }
  return names;
}

std::string_view unqualified(std::string_view name) {
  name = name.substr(0, name.find('<'));
  return name.substr(name.rfind(':') + 1);
}

examined_source read_description(const abi::description& found, const source& code) {
  const auto tokens = tokens_of(code);
  const auto names = split_arguments(found.listed);
  if (found.handlers > abi::max_handlers || names.size() != found.handlers + 1) {
    throw bad_result({errc::invalid_argument,
                      "GPUBRIDGE_SWARM takes the names of the state and of its handlers, and no "
                      "macro that stands for several"});
  }
  examined_source made{
      {os::random_number(1),
       code,
       {},
       {layout_in(found.state), member_names(tokens, unqualified(names[0])), found.entry_bytes},
       {},
       found.record_bytes,
       found.answer_bytes}};
  for (std::uint32_t index = 0; index < found.handlers; ++index) {
    made.program.handlers.push_back(
        {names[index + 1], layout_in(found.messages[index]), layout_in(found.answers[index])});
  }
  if (found.former_entry_bytes != 0) {
    const auto function = split_arguments(found.migration).front();
    made.former = {layout_in(found.former_state),
                   member_names(tokens, parameter_type(tokens, unqualified(function))),
                   found.former_entry_bytes};
  }
  return made;
}

bool is_number(const value_layout& layout) {
  return layout.members.size() == 1 && layout.members[0].count == 1 &&
         layout.members[0].type != dtype::opaque &&
         size_of(layout.members[0].type) == layout.size_bytes;
}

} // namespace

program table_program(const workplace& where) {
  return compile(where, {std::string(table_kernels_text()), "swarm_table.cu"});
}

program handler_program(const workplace& where, const source& code) {
  return compile(where, with_handler_kernels(code, {}, {}));
}

program query_program(const workplace& where, const source& code, const protocol::query& wanted) {
  const auto evaluation = fmt::format(
      R"(
namespace gpubridge_query {{
{}
__device__ inline {} evaluate(const unsigned long long key,
                              const gpubridge::swarm_detail::listing<0>::state& x) {{
#line 1 "expression"
  return
#line 1 "expression"
{}
; }} }}
#include "gpubridge/swarm_query.cuh"
)",
      wanted.value_type, wanted.value_type.empty() ? "auto" : "gpubridge_value", wanted.expression);
  return compile(where, with_handler_kernels(code, "#define GPUBRIDGE_DETAIL_QUERY\n", evaluation));
}

task<examined_source> examine(workplace where, source code) {
  if (const auto size_bytes = messages::encode(code).size(); size_bytes > max_source_bytes) {
    co_return fail(
        errc::limit_exceeded,
        fmt::format("a swarm's source with its headers has {} bytes, over the limit of {}",
                    size_bytes, max_source_bytes));
  }
  check_source(code, tokens_of(code));
  const auto built = handler_program(where, code);
  // Before it replaces anything, the device must be able to run it.
  auto warming = built.entry("gpubridge_run").warm(where.device);
  unwrap(co_await warming);
  const auto commands = where.device.queue();
  const auto out = commands.allocate<abi::description>(1);
  const auto zeros = commands.allocate(dtype::opaque, abi::max_state_bytes);
  const std::array<argument, 2> arguments{out, zeros};
  commands.launch_with(built.entry("gpubridge_describe"), launch_shape(), arguments);
  const auto found = unwrap(co_await commands.download(out));
  co_return read_description(found.front(), code);
}

task<query_type> examine_query(workplace where, source code, protocol::query wanted) {
  const auto built = query_program(where, code, wanted);
  auto warming = built.entry("gpubridge_project").warm(where.device);
  unwrap(co_await warming);
  const auto commands = where.device.queue();
  const auto out = commands.allocate<std::uint32_t>(2);
  commands.launch(built.kernel<std::uint32_t*>("gpubridge_describe_value"), launch_shape(), out);
  const auto found = unwrap(co_await commands.download(out));
  if (static_cast<dtype>(found[0]) == dtype::opaque && wanted.value_type.empty()) {
    co_return fail(errc::invalid_argument,
                   "the expression '" + wanted.expression + "' gives no integer, float or double");
  }
  co_return query_type{static_cast<dtype>(found[0]), found[1]};
}

std::string to_string(const state_form& state) {
  std::string types;
  for (const auto& run : state.layout.members) {
    types += fmt::format("{}{}{}", types.empty() ? "" : ", ",
                         run.count == 1 ? "" : fmt::format("{} of ", run.count),
                         run.type == dtype::opaque ? "byte" : gpubridge::to_string(run.type));
  }
  return fmt::format("{{{}}} in {} bytes ({})", state.member_names, state.layout.size_bytes, types);
}

bool fits(dtype type, std::uint32_t size_bytes, const value_layout& layout) {
  return size_bytes == layout.size_bytes &&
         (type == dtype::opaque || (is_number(layout) && layout.members[0].type == type));
}

std::string describe_type(dtype type, std::uint32_t size_bytes) {
  if (size_bytes == 0) {
    return "nothing";
  }
  return type == dtype::opaque ? fmt::format("a struct of {} bytes", size_bytes)
                               : std::string(gpubridge::to_string(type));
}

std::string describe_type(const value_layout& layout) {
  return describe_type(is_number(layout) ? layout.members[0].type : dtype::opaque,
                       layout.size_bytes);
}

} // namespace gpubridge::actors::swarms
