#include "client/programs/source/original.hpp"

#include "messages/entry_lookup.hpp"
#include "messages/linked_files.hpp"
#include "os/sha256.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

constexpr auto npos = std::string_view::npos;

std::string digest_note_for(std::string_view ptx) {
  return std::string(messages::ptx_note_start) + "digest " + os::sha256_hex(ptx) + '\n';
}

} // namespace

source made_from(source original, source ptx) {
  ptx.text += digest_note_for(ptx.text);
  ptx.original = {std::move(original.text), std::move(original.name), original.written_in,
                  std::move(original.options.headers)};
  return ptx;
}

std::optional<source> original_of(const source& code) {
  const std::string_view ptx = code.text;
  const auto note_at = code.original ? ptx.rfind(messages::ptx_note_start) : npos;
  if (note_at == npos || ptx.substr(note_at) != digest_note_for(ptx.substr(0, note_at))) {
    return std::nullopt;
  }
  source made{code.original->text, code.name, code.original->written_in, code.options, code.linked};
  made.options.headers = code.original->headers;
  return made;
}

bool is_made_for(std::string_view ptx, const compile_target& target) {
  auto name = after(ptx, "\n.target ");
  name = name.substr(0, name.find_first_of(", \n"));
  return target.is_cpu() ? name == "sm_80" || name == "sm_90" : name == target.architecture;
}

compiled_code kernels_of(std::string_view ptx) {
  constexpr std::string_view directive = ".entry ";
  compiled_code found;
  for (auto at = ptx.find(directive); at != npos; at = ptx.find(directive, at + 1)) {
    const auto rest = ptx.substr(at + directive.size());
    const std::string symbol(rest.substr(0, rest.find_first_of("( \n")));
    auto signature = demangled(symbol);
    signature.erase(0, signature.starts_with("void ") ? 5 : 0);
    replace_all(signature, "(anonymous namespace)::", "");
    found.kernels.push_back(
        {std::string(messages::without_parameters(signature)), signature, symbol});
  }
  return found;
}

} // namespace gpubridge::client
