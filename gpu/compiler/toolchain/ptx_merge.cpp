#include "gpu/compiler/toolchain/ptx_merge.hpp"

#include <algorithm>
#include <map>
#include <set>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/ptx_tokens.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using kind = ptx_item::kind;

/// What tells one module's text from that of the others.
struct module_marks {
  std::string suffix;
  /// Added to the numbers of its files.
  std::uint32_t first_file = 0;
};

/// `text` with the suffix after each of `renamed`, and its line information made the module's own.
std::string rewritten(std::string_view text, const std::set<std::string_view>& renamed,
                      const module_marks& marks) {
  std::string made;
  const char* copied = text.data();
  ptx_tokens tokens(text);
  std::string_view previous;
  for (auto token = tokens.next(); !token.empty(); previous = std::exchange(token, tokens.next())) {
    if (previous == ".loc" || previous == "inlined_at" || previous == ".file") {
      made.append(copied, tokens.position() - token.size())
          .append(std::to_string(leading_number(token) + marks.first_file));
      copied = tokens.position();
    } else if (renamed.contains(token) || token.starts_with("$L__info_string")) {
      made.append(copied, tokens.position()).append(marks.suffix);
      copied = tokens.position();
    }
  }
  return made.append(copied, text.data() + text.size()) + '\n';
}

/// What a module has beside its items: our comments, and what its line information refers to. It
/// moves `marks` on past the module's files.
std::string appendix_of(std::string_view module, module_marks& marks) {
  std::string appendix;
  std::uint32_t last_file = 0;
  while (!module.empty()) {
    const auto rest = trimmed(module);
    const auto line = trimmed(take_until(module, '\n'));
    if (line.starts_with(messages::ptx_note_start)) {
      appendix.append(line) += '\n';
    } else if (line.starts_with(".file")) {
      last_file = std::max(last_file, leading_number(trimmed(after(line, ".file"))));
      appendix += rewritten(line, {}, marks);
    } else if (line.starts_with(".section") && contains(line, ".debug_str")) {
      appendix += rewritten(rest.substr(0, rest.find('}') + 1), {}, marks);
    }
  }
  marks.first_file += last_file;
  return appendix;
}

/// The parts of the merged module. PTX wants every name declared before its use, so all
/// prototypes come first, then the variables, whose initialisers may name functions.
class merger {
public:
  explicit merger(const std::vector<ptx_outline>& modules) {
    for (const auto& outline : modules) {
      for (const auto& item : outline.items()) {
        if (item.linkage.empty()) {
          continue;
        }
        taken_.insert(item.name);
        auto& best = chosen_[item.name];
        best = best == nullptr || rank(item) > rank(*best) ? &item : best;
      }
    }
  }

  void add(const ptx_outline& outline, const module_marks& marks) {
    std::set<std::string_view> renamed;
    for (const auto& item : outline.items()) {
      if (item.linkage.empty() && item.is_definition && !taken_.insert(item.name).second) {
        renamed.insert(item.name);
      }
    }
    for (const auto& item : outline.items()) {
      if (item.linkage.empty() || chosen_.at(item.name) == &item) {
        place(item, rewritten(item.text, renamed, marks));
      }
    }
  }

  std::string text() const { return prototypes_ + variables_ + bodies_; }

private:
  static int rank(const ptx_item& item) {
    return static_cast<int>(item.is_definition) +
           static_cast<int>(item.is_definition && item.linkage == ".visible");
  }

  void place(const ptx_item& item, const std::string& text) {
    if (item.is != kind::kernel && item.is != kind::function) {
      variables_ += text;
    } else if (item.is_definition) {
      const auto head = std::string_view(text).substr(0, text.find('{'));
      prototypes_ += fmt::format("{};\n", head.substr(0, head.rfind(')') + 1));
      bodies_ += text;
    } else if (item.linkage == ".extern") {
      prototypes_ += text;
    }
  }

  /// The item that stands for each public name.
  std::map<std::string_view, const ptx_item*> chosen_;
  std::set<std::string_view> taken_;
  std::string prototypes_;
  std::string variables_;
  std::string bodies_;
};

} // namespace

std::string merge_ptx(const std::vector<std::string>& modules) {
  if (modules.size() == 1) {
    return modules.front();
  }
  const std::vector<ptx_outline> outlines(modules.begin(), modules.end());
  merger merged(outlines);
  module_marks marks;
  std::string appendices;
  for (std::size_t index = 0; index < outlines.size(); ++index) {
    marks.suffix = fmt::format("$module{}", index);
    merged.add(outlines[index], marks);
    appendices += appendix_of(modules[index], marks);
  }
  const auto version = std::ranges::max_element(outlines, {}, [](const ptx_outline& outline) {
    return std::pair(leading_number(outline.version()),
                     leading_number(after(outline.version(), ".")));
  });
  const auto target = std::ranges::max_element(outlines, {}, [](const ptx_outline& outline) {
    return std::pair(leading_number(after(outline.target(), "_")), outline.target().size());
  });
  return fmt::format(".version {}\n.target {}\n.address_size 64\n\n{}{}", version->version(),
                     target->target(), merged.text(), appendices);
}

} // namespace gpubridge::gpu::compiler
