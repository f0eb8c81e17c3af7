#include "cluster/transport/frame_reader.hpp"

#include <sys/socket.h>

#include "cluster/transport/tls/cipher.hpp"

namespace gpubridge::net {

namespace {

constexpr std::size_t record_bytes = std::size_t{16} << 10U;
constexpr std::size_t gulp_bytes = std::size_t{128} << 10U;

std::size_t receive(int socket, std::span<std::byte> into) {
  return std::max<ssize_t>(::recv(socket, into.data(), into.size(), MSG_DONTWAIT), 0);
}

} // namespace

result<void> frame_reader::read(std::span<const std::byte> data, int socket, tls::cipher* cipher) {
  auto outcome = cipher != nullptr ? decrypt(data, *cipher) : admit(data);
  while (outcome && is_wanted_ && !guard_.room().empty()) {
    std::size_t count = 0;
    if (cipher == nullptr) {
      count = receive(socket, guard_.room());
      fill(count);
    } else {
      // Records are longer than their content, so a read of this size ends within the frame. Were
      // it to run on into the next, a long transfer would keep the thread for itself.
      thread_local bytes records(gulp_bytes);
      const auto wanted = std::min(gulp_bytes, guard_.room().size());
      count = wanted > record_bytes
                  ? receive(socket, std::span(records).first(wanted - record_bytes))
                  : 0;
      outcome = decrypt(std::span(records).first(count), *cipher);
    }
    if (count == 0) {
      break;
    }
  }
  return outcome;
}

result<void> frame_reader::admit(std::span<const std::byte> plain) {
  const bool was_greeted = guard_.greeted();
  return guard_.admit(plain).map([&](const std::vector<shared_bytes>& frames) {
    if (!was_greeted && guard_.greeted()) {
      is_wanted_ = take_({});
    }
    for (const auto& frame : frames) {
      is_wanted_ = is_wanted_ && take_(frame);
    }
  });
}

result<void> frame_reader::decrypt(std::span<const std::byte> records, tls::cipher& cipher) {
  thread_local bytes between_frames(record_bytes);
  while (is_wanted_) {
    const auto room = guard_.room();
    const auto count = cipher.decrypt(records, room.empty() ? between_frames : room);
    if (!count || *count == 0) {
      return count.map([](std::size_t) {});
    }
    if (!room.empty()) {
      fill(*count);
    } else if (auto admitted = admit(std::span(between_frames).first(*count)); !admitted) {
      return admitted;
    }
  }
  return {};
}

void frame_reader::fill(std::size_t count) {
  if (const auto frame = guard_.fill(count); frame.size() > 0) {
    is_wanted_ = take_(frame);
  }
}

} // namespace gpubridge::net
