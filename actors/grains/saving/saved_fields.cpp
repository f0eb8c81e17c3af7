#include "actors/grains/saving/saved_fields.hpp"

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

constexpr int shares_of_time = 10;
/// About a millisecond's worth. Time would not do here, as a thread may lose its core.
constexpr std::uint64_t max_compared_bytes = 64 << 10;
/// Below this they cost less than the call that may have changed them.
constexpr std::uint64_t always_compared_bytes = 256;

} // namespace

void saved_fields::restore(void* object, const bytes& saved) {
  if (type_.restore_fields == nullptr) {
    throw bad_result(
        {errc::corrupt, "it has saved fields, but its type no longer converts from JSON"});
  }
  unknown_ = unwrap(type_.restore_fields(object, saved));
  digest_ = digest_of(saved);
  size_bytes_ = saved.size();
}

bool saved_fields::is_cheap(time_point from) const {
  return size_bytes_ <= always_compared_bytes ||
         (size_bytes_ <= max_compared_bytes && os::now() >= from);
}

result<bytes> saved_fields::read(const void* object, time_point& cheap_from) {
  const auto began = os::now();
  result<bytes> content;
  try {
    content = type_.save_fields(object, unknown_);
  } catch (...) {
    content = fail(detail::caught_error());
  }
  cheap_from = began + (os::now() - began) * shares_of_time;
  size_bytes_ = content ? content->size() : 0;
  is_unreadable_ = !content;
  return content;
}

result<bool> saved_fields::have_changed(const void* object) {
  if (type_.save_fields == nullptr) {
    return false;
  }
  return read(object, compares_from_).map([this](const bytes& content) {
    return digest_of(content) != digest_;
  });
}

result<saved_fields::taken> saved_fields::take(const void* object) {
  if (type_.save_fields == nullptr) {
    return {};
  }
  return read(object, compares_from_).map([this](bytes content) {
    const auto before = std::exchange(digest_, digest_of(content));
    return taken{std::move(content), before != digest_};
  });
}

void saved_fields::remember(const void* object, bool is_needed) {
  if (type_.save_fields != nullptr && (is_needed || is_cheap(remembers_from_))) {
    remembered_ = read(object, remembers_from_).value_or(bytes());
  }
}

bool saved_fields::go_back(void* object) {
  const auto before = std::exchange(remembered_, {});
  if (!before.empty()) {
    unknown_ = unwrap(type_.restore_fields(object, before));
  }
  return !before.empty() || type_.save_fields == nullptr;
}

} // namespace gpubridge::actors
