#include "cluster/transport/frame_guard.hpp"

#include <algorithm>
#include <bit>

#include <fmt/core.h>

#include "cluster/transport/tls/cipher.hpp"
#include "messages/chunk_memory.hpp"
#include "messages/commands.hpp"

namespace gpubridge::net {

result<void> frame_guard::match_preface(std::span<const std::byte>& data) {
  for (; !greeted() && !data.empty(); ++preface_seen_, data = data.subspan(1)) {
    if (data.front() == static_cast<std::byte>(preface[preface_seen_])) {
      continue;
    }
    if (preface_seen_ == 0 && tls::starts_record(data.front())) {
      return fail(errc::not_trusted, "it speaks TLS, and this side was given no --tls-dir");
    }
    if (preface_seen_ + 1 < preface.size()) {
      return fail(errc::protocol, "it does not speak gpubridge's protocol");
    }
    return fail(errc::protocol, fmt::format("it speaks version {} of the protocol, not {}",
                                            static_cast<int>(data.front()), int{preface.back()}));
  }
  return {};
}

result<std::vector<shared_bytes>> frame_guard::admit(std::span<const std::byte> data) {
  if (auto matched = match_preface(data); !matched) {
    return fail(std::move(matched.error()));
  }
  std::vector<shared_bytes> frames;
  // One copy of the rest of `data`, made at the first whole frame, serves all of those.
  shared_bytes kept;
  while (!data.empty()) {
    if (frame_bytes_ > 0) {
      const auto into = room();
      const auto count = std::min(into.size(), data.size());
      std::copy_n(data.data(), count, into.data());
      data = data.subspan(count);
      if (auto frame = fill(count); frame.size() > 0) {
        frames.push_back(std::move(frame));
      }
    } else if (read_length(data)) {
      const auto length = std::bit_cast<std::uint32_t>(length_);
      if (length > max_frame_bytes_) {
        return fail(errc::limit_exceeded,
                    fmt::format("a message of {} bytes is over the limit message_bytes of {}",
                                length, max_frame_bytes_));
      }
      if (length > data.size()) {
        frame_bytes_ = length;
      } else if (length > 0) {
        if (kept.size() == 0) {
          kept = shared_bytes(bytes(data.begin(), data.end()));
        }
        frames.push_back(kept.slice(kept.size() - data.size(), length));
        data = data.subspan(length);
      }
    }
  }
  return frames;
}

bool frame_guard::read_length(std::span<const std::byte>& data) {
  const auto count = std::min(length_.size() - length_seen_, data.size());
  std::ranges::copy(data.first(count), length_.data() + length_seen_);
  data = data.subspan(count);
  length_seen_ = (length_seen_ + count) % length_.size();
  return length_seen_ == 0;
}

std::span<std::byte> frame_guard::room() {
  if (frame_bytes_ > 0 && filled_bytes_ == storage_bytes_) {
    storage_bytes_ =
        std::min(frame_bytes_, std::max(2 * filled_bytes_, messages::chunk_frame_bytes));
    const auto outgrown = std::exchange(storage_, messages::allocate_chunk(storage_bytes_));
    std::copy_n(outgrown.get(), filled_bytes_, storage_.get());
  }
  return std::span(storage_.get(), storage_bytes_).subspan(filled_bytes_);
}

shared_bytes frame_guard::fill(std::size_t count) {
  filled_bytes_ += count;
  if (filled_bytes_ < frame_bytes_) {
    return {};
  }
  const std::span frame(storage_.get(), frame_bytes_);
  frame_bytes_ = storage_bytes_ = filled_bytes_ = 0;
  return {std::move(storage_), frame};
}

} // namespace gpubridge::net
