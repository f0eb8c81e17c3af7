// NVRTC finds a header in memory by its exact spelling alone, while on disk one file may have many
// spellings, and one spelling may mean another file in each folder. So each file gets one name, and
// every include that leads to it is rewritten to that name, within its line. Names are built from
// spellings, never from where the files lie, so a checkout gives the same source wherever it is.

#include "client/programs/source/gather.hpp"

#include <algorithm>
#include <deque>
#include <functional>
#include <map>
#include <set>

#include "client/programs/source/text_encoding.hpp"
#include "client/programs/source/tokens.hpp"
#include "os/files.hpp"

namespace gpubridge::client {

namespace {

namespace fs = std::filesystem;

struct found_file {
  /// As it was found: a compiler looks for a linked file's neighbours beside the link.
  fs::path path;
  std::string name;
  std::string text;
  outline shape;
  /// The file that each operand leads to.
  std::map<std::string, const found_file*> targets{};
};

std::string spelling_of(const std::string& operand) {
  return operand.substr(1, operand.size() - 2);
}

std::string in_quotes(const std::string& name) {
  return '"' + name + '"';
}

/// NVRTC prefers a header in memory even to a toolkit header's own neighbour, so a user's
/// "helpers.h" would replace that of cooperative groups. The toolkit never spells "./helpers.h".
std::string with_folder(const std::string& name) {
  return name.find('/') == std::string::npos ? "./" + name : name;
}

bool is_file(const fs::path& path) {
  std::error_code absent;
  return fs::is_regular_file(path, absent);
}

/// Build files often name it, but the compiling node has its own, which matches its compiler.
bool is_in_toolkit(const fs::path& folder) {
  return is_file(folder / "cuda_runtime.h") ||
         (folder.filename() == "cccl" && is_file(folder / "../cuda_runtime.h"));
}

fs::path identity_of(const fs::path& file) {
  std::error_code unresolved;
  auto resolved = fs::canonical(file, unresolved);
  return unresolved ? file : resolved;
}

class gatherer {
public:
  gatherer(source code, const fs::path& file, std::vector<fs::path> include_dirs)
      : code_(std::move(code)), include_dirs_(std::move(include_dirs)) {
    std::erase_if(include_dirs_, is_in_toolkit);
    for (const auto& given : code_.options.headers) {
      given_names_.insert(given.name);
    }
    for (const auto& define : code_.options.defines) {
      if (const auto equals = define.find('='); equals != std::string::npos) {
        macros_.emplace(define.substr(0, equals), define.substr(equals + 1));
      }
    }
    add_file(file, code_.name, std::move(code_.text));
  }

  result<gathered_source> run() && {
    // A macro that names a header may be defined in a file that is found later.
    for (std::size_t known = 0; known != files_.size();) {
      known = files_.size();
      for (std::size_t index = 0; index < files_.size(); ++index) { // NOLINT(*-loop-convert): grows
        if (const auto followed = follow_includes(files_[index]); !followed) {
          return fail(followed.error());
        }
      }
    }
    make_names_unique();
    return assemble();
  }

private:
  found_file& add_file(const fs::path& path, std::string name, std::string text) {
    auto shape = outline_of(text);
    for (const auto& macro : shape.macros) {
      macros_.emplace(macro.name, macro.value);
    }
    total_bytes_ += text.size();
    files_.push_back({path, std::move(name), std::move(text), std::move(shape)});
    by_identity_[identity_of(path)] = &files_.back();
    return files_.back();
  }

  /// Every header name that an operand may stand for.
  std::vector<std::string> expansions_of(const std::string& operand) const {
    std::vector<std::string> tokens{operand};
    for (std::size_t index = 0; index < tokens.size(); ++index) {
      for (auto [macro, end] = macros_.equal_range(tokens[index]); macro != end; ++macro) {
        if (std::ranges::count(tokens, macro->second) == 0) {
          tokens.push_back(macro->second);
        }
      }
    }
    std::erase_if(tokens, std::not_fn(is_header_name));
    return tokens;
  }

  result<void> follow_includes(found_file& file) {
    for (const auto& site : file.shape.includes) {
      for (const auto& operand : expansions_of(site.operand)) {
        if (file.targets.contains(operand)) {
          continue;
        }
        const auto target = resolve(file, operand);
        if (!target) {
          return fail(target.error());
        }
        file.targets[operand] = *target;
      }
    }
    return {};
  }

  /// Null for a header that is not on this disk.
  result<const found_file*> resolve(const found_file& includer, const std::string& operand) {
    auto spelling = spelling_of(operand);
    if (given_names_.contains(spelling)) {
      return nullptr;
    }
    std::ranges::replace(spelling, '\\', '/');
    const fs::path spelled(spelling);
    if (spelled.is_absolute()) {
      return is_file(spelled) ? load(spelled, spelled.filename()) : nullptr;
    }
    if (const auto beside = includer.path.parent_path() / spelled;
        operand.starts_with('"') && is_file(beside)) {
      return load(beside, fs::path(includer.name).parent_path() / spelled);
    }
    for (const auto& folder : include_dirs_) {
      if (is_file(folder / spelled)) {
        return load(folder / spelled, spelled);
      }
    }
    // Visual C++ looks here too, and projects that were written with it rely on that.
    const auto beside_main = files_.front().path.parent_path() / spelled;
    return operand.starts_with('"') && is_file(beside_main) ? load(beside_main, spelled) : nullptr;
  }

  result<const found_file*> load(const fs::path& path, const fs::path& name) {
    if (const auto known = by_identity_.find(identity_of(path)); known != by_identity_.end()) {
      return known->second;
    }
    auto text = os::read_file(path, max_source_bytes).and_then([&](const std::string& content) {
      return decode_text(content, path.string());
    });
    if (!text) {
      return fail(text.error());
    }
    if (total_bytes_ + text->size() > max_source_bytes) {
      return fail(errc::limit_exceeded, code_.name +
                                            " with its headers is larger than the limit of " +
                                            std::to_string(max_source_bytes) + " bytes");
    }
    return &add_file(path, name.lexically_normal(), std::move(*text));
  }

  /// The spellings that stay in the text and lead elsewhere than to a file of that name: to a
  /// header of the compiler's, or through a macro.
  std::map<std::string, const found_file*> fixed_spellings() const {
    std::map<std::string, const found_file*> fixed;
    for (const auto& file : files_) {
      for (const auto& site : file.shape.includes) {
        for (const auto& operand : expansions_of(site.operand)) {
          if (const auto* target = file.targets.at(operand);
              target == nullptr || operand != site.operand) {
            fixed.emplace(spelling_of(operand), target);
          }
        }
      }
    }
    return fixed;
  }

  void make_names_unique() {
    const auto fixed = fixed_spellings();
    auto taken = given_names_;
    taken.insert(code_.name);
    for (auto file = std::next(files_.begin()); file != files_.end(); ++file) {
      const auto is_free = [&](const std::string& name) {
        return !taken.contains(name) && (!fixed.contains(name) || fixed.at(name) == &*file);
      };
      const fs::path wanted(file->name);
      // Both spellings count, because they are one place in nvcc's workspace.
      for (int number = 2; !is_free(file->name) || !is_free(with_folder(file->name)); ++number) {
        file->name = wanted.parent_path() / ("~" + std::to_string(number)) / wanted.filename();
      }
      file->name = with_folder(file->name);
      taken.insert(file->name);
    }
  }

  std::string rewritten(const found_file& file) const {
    std::string text;
    std::size_t copied = 0;
    for (const auto& [offset, operand] : file.shape.includes) {
      if (!is_header_name(operand)) {
        continue;
      }
      const auto* target = file.targets.at(operand);
      if (target != nullptr || given_names_.contains(spelling_of(operand))) {
        text.append(file.text, copied, offset - copied);
        text += in_quotes(target != nullptr ? target->name : spelling_of(operand));
        copied = offset + operand.size();
      }
    }
    return text.append(file.text, copied);
  }

  std::optional<host_code> host_sign() const {
    if (const auto& own = files_.front().shape.host; own && own->certain) {
      return own;
    }
    std::optional<host_code> sign;
    for (const auto& file : files_) {
      if (file.shape.knows_nvrtc) {
        return std::nullopt; // Its author hides the host code from NVRTC.
      }
      if (file.shape.host) {
        sign = file.shape.host;
        sign->certain = false;
      }
    }
    return sign;
  }

  gathered_source assemble() {
    auto& headers = code_.options.headers;
    code_.text = rewritten(files_.front());
    for (auto file = std::next(files_.begin()); file != files_.end(); ++file) {
      headers.push_back({file->name, rewritten(*file)});
    }
    // A macro's text is not ours to rewrite, so its spelling gets a header that leads on.
    for (const auto& [spelling, target] : fixed_spellings()) {
      if (target != nullptr && target->name != spelling) {
        headers.push_back({spelling, "#include " + in_quotes(target->name) + "\n"});
      }
    }
    return {std::move(code_), host_sign()};
  }

  source code_;
  std::vector<fs::path> include_dirs_;
  std::set<std::string> given_names_;
  std::multimap<std::string, std::string> macros_;
  /// The main file comes first. A deque, so that files stay in place as others are found.
  std::deque<found_file> files_;
  std::map<fs::path, const found_file*> by_identity_;
  std::uint64_t total_bytes_ = 0;
};

} // namespace

result<gathered_source> gather_headers(source code, const fs::path& file,
                                       const std::vector<fs::path>& include_dirs) {
  return gatherer(std::move(code), file, include_dirs).run();
}

} // namespace gpubridge::client
