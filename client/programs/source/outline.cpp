#include "client/programs/source/outline.hpp"

#include <algorithm>
#include <array>

#include "client/programs/source/tokens.hpp"

namespace gpubridge::client {

namespace {

constexpr auto host_only_headers = std::to_array<std::string_view>(
    {"<chrono>", "<fstream>", "<iomanip>", "<iostream>", "<map>", "<memory>", "<random>",
     "<sstream>", "<stdexcept>", "<string>", "<thread>", "<thrust/device_vector.h>",
     "<thrust/host_vector.h>", "<unistd.h>", "<unordered_map>", "<vector>"});

constexpr auto runtime_calls = std::to_array<std::string_view>(
    {"cudaDeviceSynchronize", "cudaFree", "cudaLaunchCooperativeKernel", "cudaLaunchKernel",
     "cudaMalloc", "cudaMallocManaged", "cudaMemcpy", "cudaMemcpyAsync", "cudaMemcpyToSymbol"});

class outliner {
public:
  explicit outliner(std::string_view text) : text_(text), tokens_(text) {}

  outline run() && {
    bool at_line_start = true;
    for (auto token = tokens_.next(); !token.empty(); token = tokens_.next()) {
      if (token == "#" && at_line_start) {
        read_directive();
      } else if (token != "\n" && !disabled_from_) {
        read_code(token);
      }
      at_line_start = token == "\n";
    }
    return std::move(found_);
  }

private:
  bool line_goes_on() const { return !tokens_.peek().empty() && tokens_.peek() != "\n"; }

  void read_directive() {
    const auto name = line_goes_on() ? tokens_.next() : "";
    follow_conditional(name);
    if (name == "include" && !disabled_from_) {
      read_include();
    } else if (name == "define" && !disabled_from_) {
      read_definition();
    }
    while (line_goes_on()) {
      const auto token = tokens_.next();
      if (disabled_from_) {
        continue;
      }
      if (token == "__has_include" && tokens_.peek() == "(") {
        tokens_.next();
        read_include();
      } else if (opens_launch(token) && name == "define") {
        note_host_code("a <<<...>>> launch", token, false);
      }
      found_.knows_nvrtc = found_.knows_nvrtc || token == "__CUDACC_RTC__";
    }
  }

  void follow_conditional(std::string_view directive) {
    const bool ends_branch =
        directive == "endif" || directive == "else" || directive.starts_with("elif");
    if (ends_branch && disabled_from_ == open_conditionals_) {
      disabled_from_.reset();
    }
    open_conditionals_ += directive.starts_with("if") ? 1 : 0;
    open_conditionals_ -= directive == "endif" ? 1 : 0;
    auto ahead = tokens_;
    if (directive.ends_with("if") && directive != "endif" && !disabled_from_ &&
        ahead.next() == "0" && ahead.next() == "\n") {
      disabled_from_ = open_conditionals_;
    }
  }

  void read_include() {
    if (!line_goes_on()) {
      return;
    }
    const auto operand = tokens_.next_header_name();
    found_.includes.push_back({offset_of(operand), std::string(operand)});
    if (std::ranges::count(host_only_headers, operand) != 0) {
      note_host_code("#include " + std::string(operand), operand, false);
    }
  }

  void read_definition() {
    auto ahead = tokens_;
    const auto name = ahead.next();
    const auto value = ahead.next_header_name();
    if (name != "\n" && value != "\n" && ahead.next() == "\n") {
      found_.macros.push_back({std::string(name), std::string(value)});
    }
  }

  void read_code(std::string_view token) {
    if (opens_launch(token) && previous_ != "operator") {
      if (device_braces_) {
        found_.launches_children = true;
      } else {
        note_host_code("a <<<...>>> launch", token, open_conditionals_ == 0);
      }
    } else if (token == "main" && !device_braces_ && tokens_.peek() == "(" &&
               (previous_ == "int" || previous_ == "void" || previous_ == "auto")) {
      note_host_code("main()", token, open_conditionals_ == 0);
    } else if (!device_braces_ && std::ranges::count(runtime_calls, token) != 0) {
      note_host_code(std::string(token) + "()", token, false);
    }
    follow_device_declaration(token);
    previous_ = token;
  }

  void follow_device_declaration(std::string_view token) {
    if (!device_braces_) {
      if (token == "__global__" || token == "__device__") {
        device_braces_ = 0;
      }
      return;
    }
    *device_braces_ += token == "{" ? 1 : 0;
    *device_braces_ -= token == "}" ? 1 : 0;
    if ((token == "}" || token == ";") && *device_braces_ <= 0) {
      device_braces_.reset();
    }
  }

  void note_host_code(std::string what, std::string_view token, bool certain) {
    if (!found_.host || (certain && !found_.host->certain)) {
      const auto line = 1 + std::ranges::count(text_.substr(0, offset_of(token)), '\n');
      found_.host = host_code{std::move(what), static_cast<std::size_t>(line), certain};
    }
  }

  std::size_t offset_of(std::string_view token) const { return token.data() - text_.data(); }

  std::string_view text_;
  token_stream tokens_;
  outline found_;
  std::string_view previous_;
  int open_conditionals_ = 0;
  /// The depth of the `#if 0` that is being skipped.
  std::optional<int> disabled_from_;
  /// The braces open within a `__global__` or `__device__` declaration; nothing outside one.
  std::optional<int> device_braces_;
};

} // namespace

outline outline_of(std::string_view text) {
  return outliner(text).run();
}

} // namespace gpubridge::client
