#include "client/programs/source/nvcc_types.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/format.h>

#include "client/programs/source/tokens.hpp"
#include "messages/signature_note.hpp"
#include "os/files.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t max_stub_bytes = std::size_t{256} << 20U;
constexpr auto device_ending = ".device";

/// The symbols that follow `marker`, each of which ends at a bracket.
std::set<std::string_view> symbols_after(std::string_view text, std::string_view marker) {
  std::set<std::string_view> symbols;
  for (auto at = text.find(marker); at != std::string_view::npos; at = text.find(marker)) {
    text.remove_prefix(at + marker.size());
    symbols.insert(text.substr(0, text.find_first_of("( \n")));
  }
  return symbols;
}

using alias_table = std::map<std::string_view, std::string>;

/// The name and the type, without extents, that a line of C declares. Both are empty for a
/// function.
std::pair<std::string_view, std::string> read_declaration(std::string_view line,
                                                          const alias_table& aliases) {
  static constexpr auto passed_over = std::to_array<std::string_view>(
      {"__constant__", "__device__", "__managed__", "__restrict__", "__var_used__", "const", "enum",
       "extern", "static", "struct", "typedef", "union", "volatile", "(", ")"});
  std::vector<std::string_view> words;
  std::string stars;
  token_stream tokens(line);
  for (auto token = tokens.next(); !token.empty() && token != ";" && token != "=" && token != "[";
       token = tokens.next()) {
    if (token == "__attribute__") {
      for (int depth = 0; !(token = tokens.next()).empty() && (token != ")" || --depth > 0);) {
        depth += token == "(" ? 1 : 0;
      }
    } else if (token == "(" && tokens.peek() != "*") {
      return {};
    } else if (token == "*") {
      stars += token;
    } else if (std::ranges::count(passed_over, token) == 0) {
      words.push_back(token);
    }
  }
  if (words.size() < 2) {
    return {};
  }
  const auto type = fmt::format("{}", fmt::join(words.begin(), words.end() - 1, " "));
  const auto alias = aliases.find(type);
  return {words.back(), (alias != aliases.end() ? alias->second : type) + stars};
}

std::string variable_notes(std::string_view device_code) {
  alias_table types{{"unsigned", "unsigned int"}, {"__nv_bool", "bool"}, {"_Bool", "bool"}};
  std::map<std::string_view, std::string> variables;
  while (!device_code.empty()) {
    const auto line = take_until(device_code, '\n');
    if (line.starts_with("typedef ")) {
      types.insert(read_declaration(line, types));
    } else if (contains(line, " __device__ ") || contains(line, " __constant__ ")) {
      variables.insert(read_declaration(line, types));
    }
  }
  std::string notes;
  for (const auto& [symbol, type] : variables) {
    notes += type.empty() ? "" : fmt::format("\n{}{} {}\n", messages::variable_note, symbol, type);
  }
  return notes;
}

} // namespace

void ask_for_stubs(std::vector<std::string>& command, const std::filesystem::path& stub_file) {
  // nvcc hands this to a shell, and cannot quote those signs.
  if (stub_file.string().find_first_of("'\"$`\\") == std::string::npos) {
    // The other two come with the stubs, and would go into the user's working folder.
    for (const auto& [kind, ending] :
         {std::pair{"stub", ""}, {"gen_c", ".host"}, {"gen_device", device_ending}}) {
      command.push_back(
          fmt::format("-Xcicc=--{}_file_name,\"{}{}\"", kind, stub_file.string(), ending));
    }
  }
}

std::string device_code_beside(const std::filesystem::path& stub_file) {
  return os::read_file(stub_file.string() + device_ending, max_stub_bytes).value_or("");
}

std::string type_notes(const std::filesystem::path& stub_file, std::string_view device_code,
                       std::string_view ptx) {
  const auto stubs = os::read_file(stub_file, max_stub_bytes).value_or("");
  const auto entries = symbols_after(ptx, ".entry ");
  std::string notes;
  for (const auto symbol : symbols_after(stubs, " __device_stub_")) {
    if (symbol.starts_with("_Z") && !entries.contains(symbol)) {
      notes.append("\n").append(messages::signature_note).append(symbol).append("\n");
    }
  }
  return notes + variable_notes(device_code);
}

} // namespace gpubridge::client
