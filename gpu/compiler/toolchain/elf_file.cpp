#include "gpu/compiler/toolchain/elf_file.hpp"

#include <memory>

#include <gelf.h>

namespace gpubridge::gpu::compiler {

namespace {

std::string text_at(Elf* elf, std::size_t table, std::size_t offset) {
  const char* text = elf_strptr(elf, table, offset);
  return text != nullptr ? text : "";
}

std::vector<elf_file::symbol> read_symbols(Elf* elf, Elf_Scn* table, std::size_t names) {
  std::vector<elf_file::symbol> symbols;
  Elf_Data* data = elf_getdata(table, nullptr);
  GElf_Sym entry{};
  for (int index = 0; gelf_getsym(data, index, &entry) != nullptr; ++index) {
    symbols.push_back({text_at(elf, names, entry.st_name),
                       static_cast<std::uint8_t>(GELF_ST_TYPE(entry.st_info)), entry.st_other,
                       entry.st_shndx, entry.st_size});
  }
  return symbols;
}

} // namespace

bool is_elf(std::string_view image) {
  return image.starts_with(ELFMAG);
}

result<elf_file> read_elf(std::string_view image) {
  const auto damaged = [] {
    return fail(errc::corrupt, "is an ELF file that is damaged or cut off");
  };
  elf_version(EV_CURRENT);
  // libelf writes to the image only when asked to change it.
  const std::unique_ptr<Elf, decltype(&elf_end)> elf(
      elf_memory(const_cast<char*>(image.data()), image.size()), elf_end);
  GElf_Ehdr head{};
  std::size_t names = 0;
  std::size_t count = 0;
  if (gelf_getehdr(elf.get(), &head) == nullptr || elf_getshdrstrndx(elf.get(), &names) != 0 ||
      elf_getshdrnum(elf.get(), &count) != 0 || count == 0 ||
      head.e_phoff + std::uint64_t{head.e_phnum} * head.e_phentsize > image.size()) {
    return damaged();
  }
  elf_file file{head.e_ident[EI_ABIVERSION], head.e_flags};
  for (std::size_t index = 0; index < count; ++index) {
    Elf_Scn* section = elf_getscn(elf.get(), index);
    GElf_Shdr entry{};
    if (gelf_getshdr(section, &entry) == nullptr) {
      return damaged();
    }
    const bool fits =
        entry.sh_offset <= image.size() && entry.sh_size <= image.size() - entry.sh_offset;
    // Cubins have types of their own for sections that take no room.
    if (!fits && entry.sh_type == SHT_PROGBITS) {
      return damaged();
    }
    file.sections.push_back(
        {text_at(elf.get(), names, entry.sh_name), entry.sh_flags, entry.sh_size,
         fits && entry.sh_type != SHT_NOBITS ? image.substr(entry.sh_offset, entry.sh_size)
                                             : std::string_view()});
    if (entry.sh_type == SHT_SYMTAB) {
      file.symbols = read_symbols(elf.get(), section, entry.sh_link);
    }
  }
  return file;
}

} // namespace gpubridge::gpu::compiler
