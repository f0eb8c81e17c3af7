#include "cluster/transport/outbox.hpp"

#include <algorithm>

#include "cluster/transport/tls/cipher.hpp"
#include "messages/chunk_memory.hpp"

namespace gpubridge::net {

namespace {

constexpr std::size_t turn_bytes = 4 * messages::chunk_bytes;

} // namespace

void outbox::append(const messages::message& outgoing) {
  size_bytes_ += messages::append_frame(encoded_, borrowed_, outgoing);
}

void outbox::append(std::span<const std::byte> raw) {
  encoded_.insert(encoded_.end(), raw.begin(), raw.end());
  size_bytes_ += raw.size();
}

void outbox::seal() {
  const auto add = [this](std::span<const std::byte> piece) {
    if (!piece.empty()) {
      pieces_.push_back({const_cast<std::byte*>(piece.data()), piece.size()});
    }
  };
  std::size_t taken = 0;
  for (const auto& [position, data] : borrowed_) {
    add(std::span(encoded_).subspan(taken, position - taken));
    add(data.span());
    taken = position;
  }
  add(std::span(encoded_).subspan(taken));
}

void outbox::encrypt(outbox& plain, tls::cipher& cipher) {
  // No more than stays in the processor's cache until it is written.
  for (std::size_t room = messages::chunk_frame_bytes;
       room > 0 && !plain.empty() && cipher.is_established();) {
    const auto& next = plain.pieces_[plain.next_piece_];
    const auto count = std::min(next.iov_len, room);
    cipher.encrypt({static_cast<const std::byte*>(next.iov_base), count});
    plain.consume(count);
    room -= count;
  }
  cipher.take_output(encoded_);
  size_bytes_ = encoded_.size();
  seal();
}

std::span<iovec> outbox::next_pieces() {
  auto end = next_piece_;
  for (std::size_t total = 0; end < pieces_.size() && total < turn_bytes; ++end) {
    total += pieces_[end].iov_len;
  }
  return std::span(pieces_).subspan(next_piece_, end - next_piece_);
}

void outbox::consume(std::size_t count) {
  size_bytes_ -= count;
  while (count > 0) {
    auto& piece = pieces_[next_piece_];
    const auto part = std::min(count, piece.iov_len);
    piece = {static_cast<std::byte*>(piece.iov_base) + part, piece.iov_len - part};
    next_piece_ += piece.iov_len == 0 ? 1 : 0;
    count -= part;
  }
  if (empty()) {
    encoded_.clear();
    borrowed_.clear();
    pieces_.clear();
    next_piece_ = 0;
  }
}

} // namespace gpubridge::net
