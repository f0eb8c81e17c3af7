#include "gpu/compiler/toolchain/link_files.hpp"

#include <algorithm>
#include <array>
#include <map>
#include <set>

#include <fmt/core.h>

#include "gpu/compiler/toolchain/cuda_source.hpp"
#include "gpu/compiler/toolchain/names.hpp"
#include "gpu/compiler/toolchain/options.hpp"
#include "gpu/compiler/toolchain/prebuilt.hpp"
#include "gpu/compiler/toolchain/ptx_merge.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "gpu/ptx_tokens.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

using messages::compile_job;

/// What the driver or the device runtime defines.
bool is_supplied(const ptx_item& item) {
  constexpr std::array<std::string_view, 3> calls{"free", "malloc", "vprintf"};
  return item.is == ptx_item::kind::shared_variable || std::ranges::count(calls, item.name) != 0 ||
         item.name.starts_with("__") || item.name.starts_with("cuda");
}

/// The sizes of a function's result and parameters, as in "(4) f(8, 12)".
std::string prototype_of(const ptx_item& function) {
  std::string shape;
  std::uint64_t bytes = 0;
  ptx_tokens tokens(function.text);
  for (auto token = tokens.next(); !token.empty() && token != "{"; token = tokens.next()) {
    if (token == function.name) {
      shape += shape.empty() ? "f" : " f";
    } else if (token == "(") {
      shape += token;
    } else if (token == "," || token == ")") {
      shape += bytes != 0 ? std::to_string(std::exchange(bytes, 0)) : "";
      shape += token == "," ? ", " : ")";
    } else if (token == "[") {
      bytes *= leading_number(tokens.next());
    } else if (token.size() > 2 && token[0] == '.' && is_digit(token[2])) {
      bytes = leading_number(token.substr(2)) / 8;
    }
  }
  return shape.ends_with('f') ? shape + "()" : shape;
}

/// How a declaration differs from its definition; empty if it does not.
std::string mismatch(const ptx_item& declared, const ptx_item& defined) {
  if (declared.is == ptx_item::kind::variable && defined.is == declared.is) {
    // An array may be declared without its length.
    return declared.size_bytes == 0 || declared.size_bytes == defined.size_bytes
               ? ""
               : fmt::format("it has {} bytes, not {}", defined.size_bytes, declared.size_bytes);
  }
  if (declared.is != defined.is) {
    return "it is another kind of thing";
  }
  if (declared.is != ptx_item::kind::function || prototype_of(declared) == prototype_of(defined)) {
    return "";
  }
  return fmt::format("the bytes of its result and parameters are {}, not {}", prototype_of(defined),
                     prototype_of(declared));
}

/// What a file uses from elsewhere.
std::vector<const ptx_item*> imports_of(const ptx_outline& outline) {
  std::set<std::string_view> used;
  for (const auto& item : outline.items()) {
    used.insert(item.mentions.begin(), item.mentions.end());
  }
  std::vector<const ptx_item*> imports;
  for (const auto& item : outline.items()) {
    if (item.linkage == ".extern" && used.contains(item.name)) {
      imports.push_back(&item);
    }
  }
  return imports;
}

/// A line for each name that two files define, that one uses and none defines, or that one
/// declares otherwise than it is defined.
std::string link_errors(const std::vector<source>& files, const std::vector<std::string>& modules) {
  const std::vector<ptx_outline> outlines(modules.begin(), modules.end());
  std::string errors;
  std::map<std::string_view, std::pair<const ptx_item*, std::size_t>> defined;
  std::map<std::string_view, std::size_t> owners;
  for (std::size_t index = 0; index < files.size(); ++index) {
    for (const auto& item : outlines[index].items()) {
      if (!item.is_definition || item.linkage.empty()) {
        continue;
      }
      defined.try_emplace(item.name, &item, index);
      if (item.linkage == ".visible" && !owners.emplace(item.name, index).second) {
        errors += fmt::format("\nerror: {} is defined in both {} and {}", readable_name(item.name),
                              files[owners.at(item.name)].name, files[index].name);
      }
    }
  }
  for (std::size_t index = 0; index < files.size(); ++index) {
    for (const auto* const imported : imports_of(outlines[index])) {
      const auto& item = *imported;
      if (const auto found = defined.find(item.name); found != defined.end()) {
        const auto [definition, owner] = found->second;
        if (const auto how = mismatch(item, *definition); !how.empty()) {
          errors +=
              fmt::format("\nerror: {} declares {} otherwise than {} defines it: {}",
                          files[index].name, readable_name(item.name), files[owner].name, how);
        }
      } else if (!is_supplied(item)) {
        errors += fmt::format("\nerror: {} uses {}, which no file defines", files[index].name,
                              readable_name(item.name));
      }
    }
  }
  return errors;
}

messages::compile_failure joined(const std::map<std::string, messages::compile_failure>& by_file) {
  messages::compile_failure all{{errc::compile_failed, ""}, {}, true};
  for (const auto& [name, failure] : by_file) {
    all.has_last_resort &= failure.has_last_resort;
    all.cause.message += (all.cause.message.empty() ? "" : "\n") + failure.cause.message;
    std::ranges::copy(failure.diagnostics, std::back_inserter(all.diagnostics));
  }
  return all;
}

result<std::string> ptx_of(const source& file, const compile_target& target) {
  auto code = file.written_in == language::ptx ? read_ptx(file, target) : read_binary(file, target);
  if (code && code->ptx.empty()) {
    return fail(errc::unsupported,
                file.name + " cannot be linked, as it holds no PTX; have nvcc embed that");
  }
  return code.map([](device_code& read) { return std::move(read.ptx); });
}

} // namespace

compile_result<device_code> link_files(const compile_job& job, const nvrtc& front_end) {
  for (const auto& file : messages::files_of(job.code)) {
    const auto valid =
        check_source(file, job.target).and_then([&] { return check_options(file.options); });
    if (!valid) {
      return give_up(valid.error());
    }
  }
  std::vector<diagnostic> warnings;
  // Every file is tried, so that the client learns which of them need nvcc.
  std::map<std::string, messages::compile_failure> failures;
  const auto files = messages::compile_files(job, [&](const compile_job& part) {
    auto made = compile_cuda(part, front_end, cuda_product::ptx_to_link);
    if (!made && made.error().cause.code == errc::compile_failed) {
      failures.try_emplace(part.code.name, std::move(made.error()));
      made = device_code{};
    }
    return std::move(made).map([&](device_code code) {
      std::ranges::copy_if(code.diagnostics, std::back_inserter(warnings), [&](const auto& each) {
        return std::ranges::count(warnings, each) == 0;
      });
      code.ptx.append("\n").append(messages::own_lines_note);
      for (const auto& [symbol, name] : code.spellings) {
        code.ptx += messages::kernel_note(symbol, name);
      }
      return std::move(code.ptx);
    });
  });
  if (!failures.empty()) {
    return tl::unexpected(joined(failures));
  }
  if (!files) {
    return tl::unexpected(files.error());
  }
  std::vector<std::string> modules;
  for (const auto& file : *files) {
    auto ptx = ptx_of(file, job.target);
    if (!ptx) {
      return give_up(ptx.error());
    }
    modules.push_back(std::move(*ptx));
  }
  if (const auto errors = link_errors(*files, modules); !errors.empty()) {
    return give_up({errc::compile_failed, job.code.name + " did not link:" + errors},
                   std::move(warnings));
  }
  auto linked = read_ptx({merge_ptx(modules), job.code.name, language::ptx}, job.target);
  if (!linked) {
    return give_up(linked.error());
  }
  std::ranges::move(warnings, std::back_inserter(linked->diagnostics));
  return std::move(*linked);
}

} // namespace gpubridge::gpu::compiler
