#include "actors/transfer/direct/slot_pool.hpp"

namespace gpubridge::actors {

std::shared_ptr<slot> slot_pool::take(std::uint64_t size_bytes, half from) {
  std::erase_if(taken_, [this](const auto& entry) {
    const auto& each = entry.second;
    return each.use_count() == 1 && (each->lent_for == 0 || !block_->is_read_for(each->lent_for));
  });
  const auto half_bytes = storage_->size_bytes() / 2;
  auto offset = from == half::needed ? 0 : half_bytes;
  const auto end = offset + half_bytes;
  for (auto next = taken_.lower_bound(offset);
       next != taken_.end() && next->first < offset + size_bytes; ++next) {
    offset = next->first + next->second->size_bytes;
  }
  if (offset + size_bytes > end) {
    return nullptr;
  }
  return taken_[offset] = std::make_shared<slot>(slot{storage_, offset, size_bytes});
}

} // namespace gpubridge::actors
