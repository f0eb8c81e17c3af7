// With --expt-relaxed-constexpr, nvcc compiles a host's `constexpr` function for the device without
// checking its body. A host function or variable in there becomes a null address, and the optimiser
// then drops the code around it, so the PTX shows nothing. The C that nvcc's front end writes does:
// it declares all that the device has, but for the toolkit's built-ins, and nothing else.

#include "client/programs/source/nvcc_host_uses.hpp"

#include <algorithm>
#include <array>
#include <cctype>
#include <charconv>
#include <filesystem>
#include <map>
#include <set>

#include <fmt/core.h>

#include "client/programs/source/gather.hpp"
#include "client/programs/source/header_search.hpp"
#include "client/programs/source/nvcc_workspace.hpp"
#include "client/programs/source/tokens.hpp"
#include "os/files.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

constexpr auto npos = std::string_view::npos;

// clang-format off
constexpr auto built_in_words = std::to_array<std::string_view>({
    "asm", "auto", "break", "case", "char", "const", "continue", "default", "do", "double", "else",
    "enum", "extern", "float", "for", "goto", "if", "int", "long", "register", "return", "short",
    "signed", "sizeof", "static", "struct", "switch", "typedef", "union", "unsigned", "void",
    "bool", "char8_t", "char16_t", "char32_t", "ptrdiff_t", "size_t", "wchar_t",
    "volatile", "while", "blockDim", "blockIdx", "gridDim", "threadIdx", "warpSize",
    // gcc's built-ins that a device has, which the C shows without their prefix.
    "alloca", "assume", "assume_aligned", "isfinite", "isinf", "isnan", "signbit",
    "unreachable"});
// clang-format on

struct token {
  std::string_view text;
  std::string_view file;
  std::uint32_t line = 0;
};

struct use {
  token name;
  std::string_view function;
  bool is_call = false;
};

bool is_word(std::string_view text) {
  return !text.empty() && !text.ends_with('"') && !text.ends_with('\'') &&
         (std::isalpha(static_cast<unsigned char>(text[0])) != 0 || text[0] == '_');
}

/// The front end's own names and those of locals start with an underscore. Symbols do too.
bool may_be_of_host(std::string_view name) {
  if (name.starts_with('_')) {
    return name == "__throw" || name == "__rethrow" || name == "__errno_location" ||
           (name.starts_with("_Z") && !name.starts_with("_ZZ") && !name.starts_with("_ZT"));
  }
  return std::ranges::count(built_in_words, name) == 0;
}

/// Finds the names that inline functions, which all `constexpr` ones are, use undeclared.
class use_finder {
public:
  explicit use_finder(std::string_view code) : stream_(code) {
    for (advance(); !now_.text.empty(); advance()) {
      read_declaration();
    }
    std::erase_if(undeclared_, [&](const use& each) { return globals_.contains(each.name.text); });
  }

  const std::vector<use>& undeclared() const { return undeclared_; }

  /// Where the user's own files lead to `inner`. Only the system's have absolute paths.
  token origin_of(use inner) const {
    for (std::set<std::string_view> seen; inner.name.file.starts_with('/');) {
      const auto caller = first_uses_.find(inner.function);
      if (caller == first_uses_.end() || !seen.insert(inner.function).second) {
        break;
      }
      inner = caller->second;
    }
    return inner.name;
  }

private:
  /// Passes over directives, of which `# 12 "file"` gives the place.
  void advance() {
    before_ = now_.text;
    for (now_.text = stream_.next(); now_.text == "\n" || now_.text == "#";
         now_.text = stream_.next()) {
      if (now_.text == "#") {
        auto word = stream_.next();
        const bool is_place =
            std::from_chars(word.begin(), word.end(), now_.line).ec == std::errc{};
        for (; !word.empty() && word != "\n"; word = stream_.next()) {
          now_.file = is_place && word[0] == '"' ? word.substr(1, word.size() - 2) : now_.file;
        }
      }
    }
  }

  void read_declaration() {
    std::set<std::string_view> words;
    std::string_view function;
    for (; !now_.text.empty() && now_.text != ";"; advance()) {
      if (now_.text == "{" && before_ == ")") {
        globals_.insert(function);
        read_body(function, std::move(words));
        return;
      }
      if (now_.text == "{") {
        read_braces([&, is_enum = words.contains("enum")] {
          if (is_enum) {
            words.insert(now_.text);
          }
        });
      } else if (is_word(now_.text)) {
        words.insert(now_.text);
        if (function.empty() && stream_.peek() == "(" && may_be_of_host(now_.text) &&
            now_.text != "visibility") {
          function = now_.text;
        }
      }
    }
    globals_.merge(words);
  }

  void read_braces(auto on_word) {
    for (int depth = 0; !now_.text.empty(); advance()) {
      depth += now_.text == "{" ? 1 : 0;
      if (now_.text == "}" && --depth == 0) {
        return;
      }
      if (is_word(now_.text)) {
        on_word();
      }
    }
  }

  void read_body(std::string_view function, std::set<std::string_view> locals) {
    const bool is_inline = locals.contains("__inline__");
    read_braces([&] {
      const auto next = stream_.peek();
      const bool is_member = before_ == "." || (before_ == ">" && *(before_.data() - 1) == '-');
      if (is_member || !may_be_of_host(now_.text) || next.starts_with('"') ||
          next.starts_with('\'')) {
        return;
      }
      const bool is_label = next == ":" && (before_ == ";" || before_ == "{" || before_ == "}");
      if (is_label || (is_word(before_) && before_ != "return" && before_ != "else")) {
        locals.insert(now_.text);
      }
      const use found{now_, function, next == "("};
      first_uses_.try_emplace(now_.text, found);
      if (is_inline && !locals.contains(now_.text) && !globals_.contains(now_.text)) {
        undeclared_.push_back(found);
      }
    });
  }

  token_stream stream_;
  token now_;
  std::string_view before_;
  std::set<std::string_view> globals_;
  std::map<std::string_view, use> first_uses_;
  std::vector<use> undeclared_;
};

/// What the toolkit builds in: functions such as `sqrtf`, and types and values such as
/// `cudaSuccess`.
struct built_ins {
  explicit built_ins(const std::vector<std::string>& files_read) {
    for (const auto& file : files_read) {
      const bool has_types = file.ends_with("_types.h");
      if (has_types || (file.find("/crt/") != npos && file.ends_with(".h"))) {
        add(os::read_file(file, max_source_bytes).value_or(""), has_types);
      }
    }
  }

  void add(std::string_view header, bool has_types) {
    token_stream tokens(header);
    bool is_for_device = false;
    for (std::string_view before, now; !(now = tokens.next()).empty(); before = now) {
      is_for_device = now != ";" && (is_for_device || now.starts_with("__device"));
      if (is_for_device && now == "(") {
        functions.emplace(before);
      } else if (has_types && (now.starts_with("cuda") || now.starts_with("CU"))) {
        others.emplace(now);
      }
    }
  }

  std::set<std::string, std::less<>> functions;
  std::set<std::string, std::less<>> others;
};

std::filesystem::path real_path(std::string_view file) {
  std::error_code absent;
  return std::filesystem::canonical(file, absent);
}

/// The toolkit's libraries are written for nvcc, and some name host code that they never run.
bool is_in_toolkit(std::string_view file, const std::vector<std::string>& files_read) {
  const auto landmark = std::ranges::find_if(
      files_read, [](const std::string& each) { return each.ends_with("/cuda_runtime.h"); });
  return landmark != files_read.end() && file.find("/c++/") == npos &&
         lies_within(real_path(file), {real_path(*landmark).parent_path()});
}

std::string explain(const use& found) {
  const auto name = demangled(found.name.text);
  const auto function = demangled(found.function);
  if (name == "__throw" || name == "__rethrow") {
    return fmt::format("device code calls {}, which can throw; use assert there", function);
  }
  return found.is_call
             ? fmt::format("device code calls {}, which calls the host function {}", function, name)
             : fmt::format("device code calls {}, which uses the host variable {}; declare that "
                           "__device__ or __constant__, or within the function",
                           function, name);
}

} // namespace

std::string host_use_errors(std::string_view device_code,
                            const std::vector<std::string>& files_read,
                            const std::vector<diagnostic>& reported) {
  const use_finder finder(device_code);
  auto uses = finder.undeclared();
  std::erase_if(uses, [&](const use& each) {
    return each.name.file == nvcc_workspace::prelude_name ||
           is_in_toolkit(each.name.file, files_read) ||
           std::ranges::any_of(reported, [&](const diagnostic& said) {
             return said.file == each.name.file && said.line == each.name.line &&
                    said.message.find("host") != npos;
           });
  });
  if (uses.empty()) {
    return "";
  }
  const built_ins toolkit(files_read);
  std::set<std::string_view> named;
  std::string errors;
  for (const auto& each : uses) {
    if (!(each.is_call ? toolkit.functions : toolkit.others).contains(each.name.text) &&
        named.insert(each.name.text).second) {
      const auto origin = finder.origin_of(each);
      errors += fmt::format("{}({}): error: {}\n", origin.file, origin.line, explain(each));
    }
  }
  return errors;
}

} // namespace gpubridge::client
