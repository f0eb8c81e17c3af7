#include "actors/device/printed_text.hpp"

#include <utility>

namespace gpubridge::actors {

bool printed_text::append(std::string_view more) {
  const std::scoped_lock lock(mutex_);
  if (is_full_) {
    return false;
  }
  const bool is_first = text_.empty();
  is_full_ = text_.size() + more.size() > max_gathered_bytes;
  text_ += is_full_ ? gap : more;
  return is_first;
}

std::string printed_text::take(std::size_t unsent_bytes) {
  const std::scoped_lock lock(mutex_);
  auto gathered = std::exchange(text_, {});
  is_full_ = false;
  const bool was_behind = std::exchange(is_client_behind_, unsent_bytes > max_unsent_bytes);
  if (is_client_behind_) {
    return std::string(was_behind ? "" : gap);
  }
  return gathered;
}

} // namespace gpubridge::actors
