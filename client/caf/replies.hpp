#pragma once

#include <caf/response_promise.hpp>

#include <fmt/core.h>

#include <gpubridge/caf/messages.hpp>

namespace gpubridge::msg {

inline void refuse(caf::response_promise& reply, error cause) {
  reply.deliver(caf::make_error(caf::sec::runtime_error, failure{std::move(cause)}));
}

inline bool refuses_version(caf::response_promise& reply, std::uint32_t version) {
  if (version != protocol_version) {
    refuse(reply, {errc::protocol,
                   fmt::format("the request is in version {} of gpubridge's messages, and this "
                               "actor speaks version {}",
                               version, protocol_version)});
  }
  return version != protocol_version;
}

} // namespace gpubridge::msg
