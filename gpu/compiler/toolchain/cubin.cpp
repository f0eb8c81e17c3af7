// NVIDIA does not document what a cubin records. The meanings here were found by comparing cubins
// with what the assembler prints, and the tests keep comparing them.

#include "gpu/compiler/toolchain/cubin.hpp"

#include <algorithm>
#include <cstddef>

#include <elf.h>

#include "gpu/compiler/toolchain/elf_file.hpp"
#include "os/text.hpp"

namespace gpubridge::gpu::compiler {

namespace {

constexpr std::uint8_t kernel_mark = 0x10;

/// From sm_90 on, a kernel's shared section starts with memory that the system keeps.
constexpr std::uint64_t reserved_shared_bytes = 1024;

enum class attribute : std::uint8_t {
  most_threads = 0x05,
  exact_threads = 0x10,
  frame_size = 0x11,
  stack_size = 0x12,
  parameter = 0x17,
  registers = 0x2f,
  cluster = 0x3d,
  needs_cluster = 0x3e,
  max_cluster_blocks = 0x3f,
  large_parameter = 0x45,
  barriers = 0x4c,
};

/// A record of `.nv.info` is a format, an attribute and 16 bits: the value, or in one format the
/// length of the value that follows.
template <class Visit>
void for_each_record(std::string_view records, Visit visit) {
  constexpr char sized_format = 4;
  while (records.size() >= 4) {
    const bool sized = records[0] == sized_format;
    const auto value =
        sized ? records.substr(4, number_at<std::uint16_t>(records, 2)) : records.substr(2, 2);
    visit(static_cast<attribute>(records[1]), value);
    records.remove_prefix(4 + (sized ? value.size() : 0));
  }
}

void note_own_record(cubin_kernel& kernel, attribute what, std::string_view value) {
  const auto word = [&](std::size_t index) { return number_at<std::uint32_t>(value, index * 4); };
  switch (what) {
  case attribute::most_threads: kernel.bounds.most = word(0) * word(1) * word(2); break;
  case attribute::exact_threads: kernel.bounds.exactly = word(0) * word(1) * word(2); break;
  case attribute::cluster: kernel.cluster = extent{word(0), word(1), word(2)}; break;
  case attribute::needs_cluster: kernel.needs_cluster = true; break;
  case attribute::max_cluster_blocks: kernel.max_cluster_blocks = word(0); break;
  case attribute::barriers: kernel.barriers = number_at<std::uint8_t>(value, 0); break;
  case attribute::parameter:
  case attribute::large_parameter: {
    const std::size_t ordinal = number_at<std::uint16_t>(value, 4);
    auto& sizes = kernel.parameter_bytes;
    sizes.resize(std::max(sizes.size(), ordinal + 1));
    sizes[ordinal] = what == attribute::parameter ? word(2) >> 18U : word(2) & 0xffffU;
    break;
  }
  default: break;
  }
}

/// The module's records name their function by its index among the symbols.
void note_module_record(cubin_contents& contents, const elf_file& file, attribute what,
                        std::string_view value) {
  const auto index = number_at<std::uint32_t>(value, 0);
  const auto amount = number_at<std::uint32_t>(value, 4);
  const auto kernel = index < file.symbols.size() ? contents.kernels.find(file.symbols[index].name)
                                                  : contents.kernels.end();
  if (kernel == contents.kernels.end()) {
    return;
  }
  if (what == attribute::registers) {
    kernel->second.registers = amount;
  } else if (what == attribute::frame_size || what == attribute::stack_size) {
    kernel->second.stack_bytes = std::max(kernel->second.stack_bytes, amount);
  }
}

void read_section(cubin_contents& contents, const elf_file& file,
                  const elf_file::section& section) {
  const auto owner = [&](std::string_view prefix) -> cubin_kernel* {
    std::string_view name = section.name;
    const auto found = consume(name, prefix) ? contents.kernels.find(name) : contents.kernels.end();
    return found != contents.kernels.end() ? &found->second : nullptr;
  };
  if (section.name == ".nv.info") {
    for_each_record(section.content, [&](attribute what, std::string_view value) {
      note_module_record(contents, file, what, value);
    });
  } else if (auto* described = owner(".nv.info.")) {
    for_each_record(section.content, [&](attribute what, std::string_view value) {
      note_own_record(*described, what, value);
    });
  } else if (auto* sharing = owner(".nv.shared.")) {
    const auto reserved = contents.compute_capability >= 90 ? reserved_shared_bytes : 0;
    sharing->shared_bytes =
        static_cast<std::uint32_t>(section.size_bytes - std::min(reserved, section.size_bytes));
  } else if (auto* coded = owner(".text.")) {
    // CUDA 12 counts the barriers here.
    coded->barriers =
        std::max(coded->barriers, static_cast<std::uint32_t>(section.flags >> 20U) & 0x1fU);
  }
}

} // namespace

bool is_cubin(std::string_view image) {
  return is_elf(image) && number_at<Elf64_Half>(image, offsetof(Elf64_Ehdr, e_machine)) == EM_CUDA;
}

bool is_relocatable(std::string_view cubin) {
  return number_at<Elf64_Half>(cubin, offsetof(Elf64_Ehdr, e_type)) == ET_REL;
}

result<cubin_contents> read_cubin(std::string_view image) {
  const auto file = read_elf(image);
  if (!file) {
    return fail(file.error());
  }
  cubin_contents contents{(file->abi_version >= 8 ? file->flags >> 8U : file->flags) & 0xffU};
  for (const auto& symbol : file->symbols) {
    if (symbol.section_index == SHN_UNDEF || symbol.section_index >= file->sections.size()) {
      continue;
    }
    const auto& home = file->sections[symbol.section_index].name;
    if (symbol.type == STT_FUNC && (symbol.other & kernel_mark) != 0) {
      contents.kernels[symbol.name] = {};
    } else if (symbol.type == STT_OBJECT &&
               (home.starts_with(".nv.global") || home == ".nv.constant3")) {
      contents.variable_bytes[symbol.name] = symbol.size_bytes;
    }
  }
  for (const auto& section : file->sections) {
    read_section(contents, *file, section);
  }
  return contents;
}

} // namespace gpubridge::gpu::compiler
