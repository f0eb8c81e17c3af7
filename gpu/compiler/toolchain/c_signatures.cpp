// NVRTC tells the symbol of any template instance. So each kernel gets a template of its own name,
// whose arguments are deduced from the kernel's type.

#include "gpu/compiler/toolchain/c_signatures.hpp"

#include <algorithm>
#include <set>
#include <vector>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/compiler/toolchain/text.hpp"
#include "messages/signature_note.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using names = std::vector<std::string_view>;

names c_kernels_in(std::string_view ptx) {
  names found;
  const ptx_outline outline(ptx);
  for (const auto& item : outline.items()) {
    if (item.is == ptx_item::kind::kernel && item.is_definition && !item.parameters.empty() &&
        !item.name.starts_with("_Z") && !item.name.starts_with("__nv_")) {
      found.push_back(item.name);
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

nvrtc::output probe(const nvrtc& front_end, const nvrtc::request& work, const names& kernels,
                    const std::string& directives) {
  auto code = work.code;
  code.text += "\n\n" + directives;
  nvrtc::request again{code, work.headers, work.flags, {}};
  for (const auto name : kernels) {
    code.text +=
        fmt::format("#undef {0}\nnamespace gpubridge_probe {{ template <class... gpubridge_P> "
                    "__global__ void {0}(gpubridge_P...) {{}} }}\n",
                    name);
    again.name_expressions.push_back(
        fmt::format("static_cast<decltype(&::{0})>(&gpubridge_probe::{0})", name));
  }
  if (front_end.major_version() >= 13) {
    again.flags.emplace_back("--fdevice-syntax-only");
  }
  return front_end.compile(std::move(again));
}

} // namespace

std::string c_signature_notes(const nvrtc& front_end, const nvrtc::request& work,
                              std::string_view ptx) {
  // The library's own kernels take `void*`, which would not be worth the time.
  if (contains(work.code.text, "namespace gpubridge_expression")) {
    return {};
  }
  auto kernels = c_kernels_in(ptx);
  if (kernels.empty()) {
    return {};
  }
  auto made = probe(front_end, work, kernels, {});
  const auto first_log = made.log;
  if (const auto directives = made.succeeded ? "" : using_directives(work.code.text);
      !directives.empty()) {
    made = probe(front_end, work, kernels, directives);
  }
  if (!made.succeeded) { // Those that cannot be named go without, so that the others need not.
    const auto dropped = std::erase_if(kernels, [&](std::string_view name) {
      return contains(first_log, fmt::format("decltype(&::{})", name));
    });
    if (dropped > 0 && !kernels.empty()) {
      made = probe(front_end, work, kernels, {});
    }
  }
  std::string notes;
  for (const auto& symbol : made.symbols) {
    notes += fmt::format("\n{}{}\n", messages::signature_note, symbol);
  }
  return notes;
}

} // namespace gpubridge::gpu::compiler
