// NVRTC tells the symbol of any template instance. So each kernel gets a template of its own name,
// whose arguments are deduced from the kernel's type. A variable's type becomes the argument of
// one more template.

#include "gpu/compiler/toolchain/type_notes.hpp"

#include <algorithm>
#include <set>
#include <vector>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/names.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "messages/signature_note.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr std::string_view variable_probe = R"(
template <class gpubridge_T> struct gpubridge_element { typedef gpubridge_T gpubridge_type; };
template <class gpubridge_T, decltype(sizeof 0) gpubridge_N>
struct gpubridge_element<gpubridge_T[gpubridge_N]> : gpubridge_element<gpubridge_T> {};
template <class gpubridge_T> __global__ void gpubridge_variable() {}
)";

/// A kernel or a variable whose type is to be found.
struct subject {
  std::string_view symbol;
  std::string name;
  bool is_kernel = false;

  std::string type() const { return fmt::format("decltype({}::{})", is_kernel ? "&" : "", name); }
};

std::vector<subject> subjects_in(std::string_view ptx) {
  std::vector<subject> found;
  const ptx_outline outline(ptx);
  // One that starts as a number, such as a `constexpr size_t`, is not worth a second parse.
  const auto may_be_pointer = [](const ptx_item& item) {
    return item.type == dtype::u64 && (!contains(item.text, "=") || !item.mentions.empty());
  };
  for (const auto& item : outline.items()) {
    if (item.is == ptx_item::kind::kernel && item.is_definition && !item.parameters.empty() &&
        !item.name.starts_with("_Z") && !item.name.starts_with("__nv_")) {
      found.push_back({item.name, std::string(item.name), true});
    } else if (item.is == ptx_item::kind::variable && item.is_definition &&
               (item.type == dtype::opaque || may_be_pointer(item)) &&
               !is_toolkit_symbol(item.name)) {
      // A function's own variable cannot be named from outside.
      if (auto name = readable_name(item.name); name.find_first_of("($") == std::string::npos) {
        found.push_back({item.name, std::move(name)});
      }
    }
  }
  return found;
}

/// Makes what lies in the source's own namespaces visible from the global one.
std::string using_directives(std::string_view text) {
  std::set<std::string> paths;
  std::vector<std::string> scopes{""};
  std::string_view opened;
  while (!text.empty()) {
    if (const auto word = take_identifier(text); word == "namespace") {
      opened = trimmed(text.substr(0, text.find_first_of("{;=\n")));
    } else if (consume(text, "//")) {
      take_until(text, '\n');
    } else if (consume(text, "/*")) {
      text = after(text, "*/");
    } else if (consume(text, "{")) {
      const auto name = std::exchange(opened, {});
      scopes.push_back(scopes.back() + (name.empty() ? "" : "::") + std::string(name));
      paths.insert(scopes.back());
    } else if (consume(text, "}")) {
      scopes.resize(std::max<std::size_t>(scopes.size() - 1, 1));
    } else if (consume(text, ";")) {
      opened = {};
    } else if (word.empty()) {
      text.remove_prefix(1);
    }
  }
  std::string directives;
  for (const auto& path : paths) {
    directives += path.empty() ? "" : fmt::format("using namespace {};\n", path);
  }
  return directives;
}

nvrtc::output probe(const nvrtc& front_end, const nvrtc::request& work,
                    const std::vector<subject>& subjects, const std::string& directives) {
  auto code = work.code;
  code.text += fmt::format("\n\n{}{}", directives, variable_probe);
  nvrtc::request again{code, work.headers, work.flags, {}};
  for (const auto& each : subjects) {
    if (!each.is_kernel) {
      again.name_expressions.push_back(
          fmt::format("gpubridge_variable<gpubridge_element<{}>::gpubridge_type>", each.type()));
      continue;
    }
    code.text +=
        fmt::format("#undef {0}\nnamespace gpubridge_probe {{ template <class... gpubridge_P> "
                    "__global__ void {0}(gpubridge_P...) {{}} }}\n",
                    each.name);
    again.name_expressions.push_back(
        fmt::format("static_cast<{}>(&gpubridge_probe::{})", each.type(), each.name));
  }
  if (front_end.major_version() >= 13) {
    again.flags.emplace_back("--fdevice-syntax-only");
  }
  return front_end.compile(std::move(again));
}

std::string note_for(const subject& probed, std::string_view instance) {
  if (probed.is_kernel) {
    return fmt::format("\n{}{}\n", messages::signature_note, instance);
  }
  const auto signature = readable_name(instance);
  const auto type = after(signature, "<");
  return fmt::format("\n{}{} {}\n", messages::variable_note, probed.symbol,
                     trimmed(type.substr(0, type.rfind('>'))));
}

} // namespace

std::string type_notes(const nvrtc& front_end, const nvrtc::request& work, std::string_view ptx) {
  // The library's own kernels take `void*`, which would not be worth the time.
  if (contains(work.code.text, "namespace gpubridge_expression")) {
    return {};
  }
  auto subjects = subjects_in(ptx);
  if (subjects.empty()) {
    return {};
  }
  auto made = probe(front_end, work, subjects, {});
  const auto first_log = made.log;
  if (const auto directives = made.succeeded ? "" : using_directives(work.code.text);
      !directives.empty()) {
    made = probe(front_end, work, subjects, directives);
  }
  if (!made.succeeded) { // Those that cannot be named go without, so that the others need not.
    const auto dropped = std::erase_if(
        subjects, [&](const subject& each) { return contains(first_log, each.type()); });
    if (dropped > 0 && !subjects.empty()) {
      made = probe(front_end, work, subjects, {});
    }
  }
  std::string notes;
  for (std::size_t index = 0; index < made.symbols.size(); ++index) {
    notes += note_for(subjects[index], made.symbols[index]);
  }
  return notes;
}

} // namespace gpubridge::gpu::compiler
