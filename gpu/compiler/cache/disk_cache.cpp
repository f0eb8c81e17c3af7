#include "gpu/compiler/cache/disk_cache.hpp"

#include "messages/codec.hpp"

namespace gpubridge::gpu::compiler {

namespace {

// A member added at the end of a struct needs no new version; any other change of layout does.
constexpr os::file_format entry_format{"code", 1};

} // namespace

disk_cache::disk_cache(std::filesystem::path folder, std::uint64_t capacity_bytes)
    : files_(std::move(folder), entry_format, capacity_bytes) {}

std::shared_ptr<const compiled_code> disk_cache::find(const std::string& id) const {
  auto value = files_.find(id);
  if (!value) {
    return nullptr;
  }
  auto code = messages::decode<compiled_code>(std::move(*value));
  if (!code) {
    files_.erase(id);
    return nullptr;
  }
  return std::make_shared<const compiled_code>(std::move(*code));
}

void disk_cache::store(const compiled_code& code) const {
  files_.store(code.id, messages::encode(code));
}

std::vector<messages::listed_code> disk_cache::list() const {
  std::vector<messages::listed_code> entries;
  for (const auto& [id, file_bytes] : files_.list()) {
    const auto value = files_.peek(id).value_or(shared_bytes());
    if (const auto code = messages::decode<compiled_code>(value)) {
      entries.push_back({id, code->name, code->target.architecture, file_bytes});
    }
  }
  return entries;
}

} // namespace gpubridge::gpu::compiler
