#include "messages/protocol.hpp"

#include "messages/codec.hpp"

namespace gpubridge::messages {

std::size_t append_frame(bytes& out, std::vector<borrowed_blob>& borrowed, const message& value) {
  writer frame(out, &borrowed);
  const auto length_at = frame.begin_length();
  frame.put(value);
  return sizeof(std::uint32_t) + frame.end_length(length_at);
}

result<message> decode_message(shared_bytes frame) {
  return decode<message>(std::move(frame));
}

} // namespace gpubridge::messages
