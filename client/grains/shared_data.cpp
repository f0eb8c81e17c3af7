#include <gpubridge/cbor.hpp>
#include <gpubridge/detail/grain_buffers.hpp>
#include <gpubridge/shared_data.hpp>

#include "messages/shared_data.hpp"

namespace gpubridge {

namespace {

namespace protocol = messages::shared_data;

result<std::uint64_t> version_in(const bytes& answer) {
  return from_cbor<std::uint64_t>(answer);
}

} // namespace

shared_data::shared_data(const cluster& client, const std::string& name)
    : holder_(client.grain(protocol::type, name)) {}

future<std::uint64_t> shared_data::replace(const any_buffer& values) const {
  if (values.is_null()) {
    return future<std::uint64_t>(fail(errc::invalid_argument, "shared data cannot be null"));
  }
  std::vector<shared_buffer> claims;
  auto arguments = unwrap(cbor_arguments(detail::send_buffer(values, claims)));
  return detail::call_with_buffers(holder_, protocol::replace, std::move(arguments),
                                   std::move(claims))
      .transform(version_in);
}

future<std::uint64_t> shared_data::version() const {
  return holder_.call_by_name(protocol::version, unwrap(cbor_arguments())).transform(version_in);
}

future<void> shared_data::remove() const {
  return holder_.call_by_name(protocol::remove, unwrap(cbor_arguments()))
      .transform([](const bytes&) {});
}

} // namespace gpubridge
