#include "gpu/compiler/toolchain/prebuilt.hpp"

#include <algorithm>
#include <set>

#include <fmt/format.h>

#include "gpu/compiler/toolchain/cubin.hpp"
#include "gpu/compiler/toolchain/elf_file.hpp"
#include "gpu/compiler/toolchain/fatbin.hpp"
#include "gpu/compiler/toolchain/ptx_merge.hpp"
#include "gpu/compiler/toolchain/ptx_outline.hpp"
#include "messages/linked_files.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

std::uint32_t compute_capability(std::string_view architecture) {
  return leading_number(after(architecture, "_"));
}

/// PTX runs on every later GPU, and a cubin on the later ones of its generation.
bool suits(std::string_view architecture, bool is_ptx, const compile_target& target) {
  if (target.is_cpu()) {
    return is_ptx;
  }
  const auto made_for = compute_capability(architecture);
  const auto wanted = compute_capability(target.architecture);
  if (architecture.ends_with('a')) {
    return made_for == wanted;
  }
  return made_for <= wanted &&
         ((is_ptx && !architecture.ends_with('f')) || made_for / 10 == wanted / 10);
}

/// The newest image that suits a GPU, and the oldest, with the fewest instructions, for the CPU.
const fatbin_image* best_image(const fatbin& images, bool is_ptx, const compile_target& target) {
  const fatbin_image* best = nullptr;
  for (const auto& image : images) {
    if (image.is_ptx == is_ptx && suits(image.architecture, is_ptx, target) &&
        (best == nullptr || (compute_capability(image.architecture) >
                             compute_capability(best->architecture)) != target.is_cpu())) {
      best = &image;
    }
  }
  return best;
}

tl::unexpected<error> unsuited(const fatbin& images, const compile_target& target) {
  std::set<std::string> forms;
  for (const auto& image : images) {
    forms.insert(fmt::format("{} for {}", image.is_ptx ? "PTX" : "a cubin", image.architecture));
  }
  return fail(errc::unsupported,
              fmt::format("has no code that runs on {}{}; it has {}", target.architecture,
                          target.is_cpu() ? ", which needs PTX" : "", fmt::join(forms, ", ")));
}

/// The fatbins of the translation units in a file. A bare cubin counts as one.
result<std::vector<fatbin>> units_in(std::string_view file) {
  if (is_fatbin(file)) {
    return read_fatbins(file);
  }
  if (is_cubin(file)) {
    return read_cubin(file).map([&](const cubin_contents& contents) {
      return std::vector<fatbin>{fatbin{
          {.architecture = fmt::format("sm_{}", contents.compute_capability), .packed = file}}};
    });
  }
  if (!is_elf(file)) {
    return fail(errc::invalid_argument, "is not a cubin, a fatbin, an object or a shared library");
  }
  const auto host = read_elf(file);
  if (!host) {
    return fail(host.error());
  }
  // Relocatable code has the second section, and once it is linked also the first, without PTX.
  for (const std::string_view name : {"__nv_relfatbin", ".nv_fatbin"}) {
    const auto section = std::ranges::find(host->sections, name, &elf_file::section::name);
    if (section != host->sections.end()) {
      return read_fatbins(section->content);
    }
  }
  return fail(errc::invalid_argument, "holds no device code");
}

/// What suits the target in one translation unit, which is nothing if the unit has no use.
result<device_code> read_unit(const fatbin& images, const compile_target& target) {
  const auto* ptx_image = best_image(images, true, target);
  const auto* cubin_image = best_image(images, false, target);
  const auto content_of = [](const fatbin_image* image) {
    return image != nullptr ? unpack(*image) : std::string();
  };
  auto ptx = content_of(ptx_image);
  auto cubin = content_of(cubin_image);
  if (!ptx || !cubin) {
    return fail(ptx ? cubin.error() : ptx.error());
  }
  ptx->resize(std::min(ptx->find('\0'), ptx->size()));
  if (!ptx->empty()) {
    return ptx_outline(*ptx).items().empty() ? device_code() : device_code{*ptx, *cubin};
  }
  // nvcc adds units without kernels, for its own default architecture; those need not suit.
  const auto any_cubin = std::ranges::find(images, false, &fatbin_image::is_ptx);
  if (cubin_image == nullptr && any_cubin == images.end()) {
    return unsuited(images, target);
  }
  const auto contents =
      unpack(cubin_image != nullptr ? *cubin_image : *any_cubin).and_then(read_cubin);
  if (!contents) {
    return fail(contents.error());
  }
  if (contents->kernels.empty()) {
    return device_code();
  }
  return cubin_image != nullptr ? result<device_code>({.cubin = *cubin}) : unsuited(images, target);
}

bool is_device_runtime(const fatbin& images) {
  const auto content = unpack(images.front());
  return content && !images.front().is_ptx && is_relocatable(*content) &&
         contains(*content, device_runtime_unit);
}

result<device_code> join_units(const std::vector<fatbin>& units, const compile_target& target) {
  std::vector<device_code> parts;
  for (const auto& images : units) {
    if (images.empty() || is_device_runtime(images)) {
      continue;
    }
    auto part = read_unit(images, target);
    if (!part) {
      return part;
    }
    if (!part->ptx.empty() || !part->cubin.empty()) {
      parts.push_back(std::move(*part));
    }
  }
  if (parts.empty()) {
    return fail(errc::invalid_argument, "holds no kernels as PTX or as a cubin");
  }
  if (parts.size() == 1) {
    return std::move(parts.front());
  }
  std::vector<std::string> modules;
  for (auto& part : parts) {
    if (part.ptx.empty()) {
      return fail(errc::unsupported,
                  fmt::format("holds the cubins of {} source files, which cannot be joined without "
                              "their PTX; have nvcc embed it, or pass the object with the kernel",
                              parts.size()));
    }
    modules.push_back(std::move(part.ptx));
  }
  return device_code{.ptx = merge_ptx(modules)};
}

error naming(const source& code, error failure) {
  failure.message = code.name + ' ' + failure.message;
  return failure;
}

} // namespace

result<device_code> read_ptx(const source& code, const compile_target& target) {
  device_code read{.ptx = code.text.substr(0, code.text.find('\0'))};
  const std::string architecture(ptx_outline(read.ptx).target());
  if (architecture.empty()) {
    return fail(errc::compile_failed, code.name + " is not PTX: it has no .target");
  }
  if (!suits(architecture, true, target)) {
    return fail(naming(
        code,
        unsuited({{.is_ptx = true, .architecture = architecture, .packed = {}}}, target).value()));
  }
  for (std::string_view text = read.ptx; !text.empty();) {
    if (auto line = trimmed(take_until(text, '\n')); consume(line, messages::kernel_note_start)) {
      const auto symbol = take_until(line, ' ');
      read.spellings.push_back({std::string(symbol), std::string(line)});
    } else if (consume(line, messages::warning_note_start)) {
      const auto number = leading_number(take_until(line, ' '));
      const std::string file(take_until(line, '\t'));
      read.diagnostics.push_back({severity::warning, file, number, std::string(line)});
    }
  }
  return read;
}

result<device_code> read_binary(const source& code, const compile_target& target) {
  return units_in(code.text)
      .and_then([&](const auto& units) { return join_units(units, target); })
      .map_error([&](const error& failure) { return naming(code, failure); });
}

} // namespace gpubridge::gpu::compiler
