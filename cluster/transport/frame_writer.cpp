#include "cluster/transport/frame_writer.hpp"

#include <array>

#include <sys/socket.h>

#include "cluster/transport/frame_guard.hpp"
#include "cluster/transport/tls/cipher.hpp"

namespace gpubridge::net {

namespace {

constexpr std::array<std::byte, sizeof(std::uint32_t)> empty_frame{};

/// Credit keeps honest traffic far below this; only a peer that asks and never reads gets here.
/// Grains' answers do not count: a grain starts no call for a peer that is far behind, and those
/// that have started must be answered, however large their answers turn out.
constexpr std::size_t max_unsent_bytes = std::size_t{512} << 20U;

std::size_t answer_bytes_in(const messages::message& outgoing) {
  const auto* const reply = std::get_if<messages::reply>(&outgoing);
  const auto* const answer =
      reply != nullptr ? std::get_if<messages::grain_answer>(&reply->body) : nullptr;
  return answer != nullptr ? answer->value.size() : 0;
}

} // namespace

frame_writer::frame_writer() {
  waiting_.append(std::as_bytes(std::span(preface)));
}

bool frame_writer::append(const messages::message& outgoing) {
  waiting_.append(outgoing);
  answer_bytes_ += answer_bytes_in(outgoing);
  return waiting_.size_bytes() <= max_unsent_bytes + answer_bytes_;
}

void frame_writer::append_heartbeat() {
  if (waiting_.empty()) {
    waiting_.append(empty_frame);
  }
}

bool frame_writer::has_unsent(const tls::cipher* cipher) const {
  const bool has_messages = !being_written_.empty() || !waiting_.empty();
  if (cipher == nullptr) {
    return has_messages;
  }
  return !records_.empty() || cipher->has_output() || (has_messages && cipher->is_established());
}

std::optional<bytes> frame_writer::write_some(std::unique_lock<std::mutex>& lock, int socket,
                                              tls::cipher* cipher) {
  if (being_written_.empty()) {
    std::swap(waiting_, being_written_);
    being_written_.seal();
    answer_bytes_ = 0;
  }
  in_system_call_ = true;
  lock.unlock();
  auto probe = offer_to(socket, cipher);
  lock.lock();
  in_system_call_ = false;
  return probe;
}

void frame_writer::discard() {
  waiting_ = {};
  if (!in_system_call_) {
    being_written_ = {};
  }
}

std::optional<bytes> frame_writer::offer_to(int socket, tls::cipher* cipher) {
  if (cipher != nullptr && records_.empty()) {
    records_.encrypt(being_written_, *cipher);
  }
  auto& wire = cipher != nullptr ? records_ : being_written_;
  if (wire.empty()) {
    return std::nullopt; // TLS has failed, which the reader reports.
  }
  const auto pieces = wire.next_pieces();
  msghdr gathered{};
  gathered.msg_iov = pieces.data();
  gathered.msg_iovlen = pieces.size();
  if (const auto taken = ::sendmsg(socket, &gathered, MSG_DONTWAIT | MSG_NOSIGNAL); taken > 0) {
    wire.consume(taken);
    return std::nullopt;
  }
  // After an error too: the broker meets it again, and reports the socket closed.
  const auto* next = static_cast<const std::byte*>(pieces.front().iov_base);
  bytes probe(next, next + std::min(pieces.front().iov_len, probe_bytes));
  wire.consume(probe.size());
  return probe;
}

} // namespace gpubridge::net
