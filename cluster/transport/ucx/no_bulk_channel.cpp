#include "cluster/transport/ucx/bulk_channel.hpp"

namespace gpubridge::net::ucx {

// NOLINTNEXTLINE(performance-unnecessary-value-param): a build with UCX keeps them.
result<std::unique_ptr<bulk_channel>> bulk_channel::start(bulk_channel_options /*options*/) {
  return fail(load().error());
}

result<void> load() {
  return fail(errc::unsupported, "this build has no UCX: it was made with GPUBRIDGE_WITH_UCX=OFF");
}

} // namespace gpubridge::net::ucx
