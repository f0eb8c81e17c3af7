#include <gpubridge/caf/messages.hpp>

#include "cluster/runtime/seam/caf_version.hpp"
#include "messages/codec.hpp"

namespace gpubridge::messages {

template <>
inline constexpr bool is_wire_struct<msg::argument> = true;
template <>
inline constexpr std::size_t member_count<msg::argument> = 2;

} // namespace gpubridge::messages

namespace gpubridge::msg {

namespace {

template <class Message>
constexpr bool is_request = requires(Message any) { any.version; };

} // namespace

template <class Message>
std::string detail::wire_form<Message>::pack(const Message& from) {
  bytes packed;
  messages::writer out(packed);
  if constexpr (is_request<Message>) {
    out.put(from.version);
  }
  out.put(from);
  return {reinterpret_cast<const char*>(packed.data()), packed.size()};
}

template <class Message>
void detail::wire_form<Message>::unpack(const std::string& packed, Message& into) {
  messages::reader in(shared_bytes(nullptr, std::as_bytes(std::span(packed))));
  if constexpr (is_request<Message>) {
    into.version = 0;
    in.get(into.version);
    if (into.version == protocol_version) {
      in.get(into);
      into.version = in.complete() ? protocol_version : 0;
    }
  } else {
    in.get(into);
  }
}

#define GPUBRIDGE_INSTANTIATE(name) template struct detail::wire_form<name>;
GPUBRIDGE_DETAIL_MESSAGES(GPUBRIDGE_INSTANTIATE)
#undef GPUBRIDGE_INSTANTIATE

void register_types(caf::actor_system_config& config) {
  net::seam::register_types<caf::id_block::gpubridge_messages>(config);
}

error to_error(const caf::error& failed) {
  if (failed && failed.context().size() == 1 && failed.context().match_element<failure>(0)) {
    return failed.context().get_as<failure>(0).cause;
  }
  auto code = errc::node_lost;
  if (failed == caf::sec::request_timeout) {
    code = errc::timed_out;
  } else if (failed == caf::sec::unexpected_message) {
    code = errc::protocol;
  }
  return {code, "CAF reports " + to_string(failed), {}, outcome::unknown};
}

} // namespace gpubridge::msg
