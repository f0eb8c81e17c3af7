#include "tests/gpu/cuda/stand_in/cubin_index.hpp"

#include <algorithm>
#include <cstring>
#include <limits>
#include <map>
#include <mutex>
#include <optional>
#include <string_view>

#include <elf.h>

#include "gpu/compiler/cache/disk_cache.hpp"
#include "gpu/cpu/translate.hpp"

namespace gpubridge::test::stand_in {
namespace {

/// The driver is given no size. A cubin ends with one of its two header tables.
std::optional<std::size_t> hash_of_cubin(const void* image) {
  if (std::strncmp(static_cast<const char*>(image), ELFMAG, SELFMAG) != 0) {
    return std::nullopt;
  }
  Elf64_Ehdr header{};
  std::memcpy(&header, image, sizeof header);
  if (header.e_machine != EM_CUDA) {
    return std::nullopt;
  }
  const std::size_t size_bytes = std::max(header.e_shoff + header.e_shnum * sizeof(Elf64_Shdr),
                                          header.e_phoff + header.e_phnum * sizeof(Elf64_Phdr));
  return std::hash<std::string_view>()({static_cast<const char*>(image), size_bytes});
}

void index_disk_cache(std::map<std::size_t, twin_code>& index) {
  const gpu::compiler::disk_cache cache(gpu::compiler::default_cache_dir(),
                                        std::numeric_limits<std::uint64_t>::max());
  for (const auto& entry : cache.list()) {
    const auto code = cache.find(entry.id);
    if (!code || code->binary.size() < sizeof(Elf64_Ehdr)) {
      continue;
    }
    if (const auto hash = hash_of_cubin(code->binary.data())) {
      index.try_emplace(*hash, twin_code{code, nullptr});
    }
  }
}

/// The stand-in checks a kernel's cluster by itself. The CPU device would refuse to be told of one.
void drop_cluster_directives(std::string& ptx) {
  for (const char* directive : {"\n.explicitcluster", "\n.reqnctapercluster"}) {
    for (auto at = ptx.find(directive); at != std::string::npos; at = ptx.find(directive, at)) {
      ptx.erase(at, ptx.find('\n', at + 1) - at);
    }
  }
}

} // namespace

result<twin_code> find_twin(const void* image, const compile_target& processor) {
  static std::mutex mutex;
  static auto& index = *new std::map<std::size_t, twin_code>;
  const std::lock_guard lock(mutex);
  const auto hash = hash_of_cubin(image);
  if (hash && !index.contains(*hash)) {
    index_disk_cache(index);
  }
  if (!hash || !index.contains(*hash)) {
    return fail(errc::entry_not_found, "the image is not a cubin in the disk cache");
  }
  twin_code& twin = index[*hash];
  if (!twin.cpu) {
    compiled_code translated = *twin.gpu;
    translated.target = processor;
    drop_cluster_directives(translated.ptx);
    if (const auto outcome = gpu::cpu::translate(translated); !outcome) {
      return fail(outcome.error());
    }
    twin.cpu = std::make_shared<const compiled_code>(std::move(translated));
  }
  return twin;
}

} // namespace gpubridge::test::stand_in
