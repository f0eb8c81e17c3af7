#include "client/source/nvcc_signatures.hpp"

#include <set>

#include <fmt/core.h>

#include "messages/signature_note.hpp"
#include "os/files.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t max_stub_bytes = std::size_t{256} << 20U;

/// The symbols that follow `marker`, each of which ends at a bracket.
std::set<std::string_view> symbols_after(std::string_view text, std::string_view marker) {
  std::set<std::string_view> symbols;
  for (auto at = text.find(marker); at != std::string_view::npos; at = text.find(marker)) {
    text.remove_prefix(at + marker.size());
    symbols.insert(text.substr(0, text.find_first_of("( \n")));
  }
  return symbols;
}

} // namespace

void ask_for_stubs(std::vector<std::string>& command, const std::filesystem::path& stub_file) {
  // nvcc hands this to a shell, and cannot quote those signs.
  if (stub_file.string().find_first_of("'\"$`\\") == std::string::npos) {
    // The other two come with the stubs, and would go into the user's working folder.
    for (const auto& [kind, ending] :
         {std::pair{"stub", ""}, {"gen_c", ".host"}, {"gen_device", ".device"}}) {
      command.push_back(
          fmt::format("-Xcicc=--{}_file_name,\"{}{}\"", kind, stub_file.string(), ending));
    }
  }
}

std::string signature_notes(const std::filesystem::path& stub_file, std::string_view ptx) {
  const auto stubs = os::read_file(stub_file, max_stub_bytes).value_or("");
  const auto entries = symbols_after(ptx, ".entry ");
  std::string notes;
  for (const auto symbol : symbols_after(stubs, " __device_stub_")) {
    if (symbol.starts_with("_Z") && !entries.contains(symbol)) {
      notes.append("\n").append(messages::signature_note).append(symbol).append("\n");
    }
  }
  return notes;
}

} // namespace gpubridge::client
