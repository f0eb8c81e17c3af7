#include "actors/grains/shared/holder_grain.hpp"

#include <gpubridge/grain.hpp>

#include "actors/grains/live_grain.hpp"
#include "client/hosting/hosting.hpp"
#include "messages/codec.hpp"
#include "messages/shared_data.hpp"
#include "os/ids.hpp"

namespace gpubridge::actors {

namespace {

namespace protocol = messages::shared_data;

constexpr const char* buffer_name = "data";

/// Its answers wait for its save, so no device has a version that a crash could take back.
struct holder {
  std::uint64_t replace(grain_context& self, const any_buffer& values) {
    self.keep(buffer_name, values);
    tag = os::random_number(1);
    // Counting would repeat a number after this grain was deleted or restored.
    const auto now_ms = self.now().time_since_epoch() / std::chrono::milliseconds(1);
    return last_version = std::max(last_version + 1, static_cast<std::uint64_t>(now_ms));
  }

  void remove(grain_context& self) {
    self.forget(buffer_name);
    tag = 0;
  }

  std::uint64_t version() const { return tag != 0 ? last_version : 0; }

  std::vector<std::uint8_t> fetch(grain_context& self, std::uint64_t known_tag) const {
    protocol::edition latest{version(), tag};
    if (tag != 0 && tag != known_tag) {
      latest.data =
          client::hosting::lend_unchanging(dynamic_cast<live_grain&>(self).named(buffer_name));
    }
    const auto encoded = messages::encode(latest);
    const auto* const first = reinterpret_cast<const std::uint8_t*>(encoded.data());
    return {first, first + encoded.size()};
  }

  std::uint64_t last_version = 0;
  std::uint64_t tag = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(holder, last_version, tag)
GPUBRIDGE_GRAIN(holder, protocol::type, replace, remove, version, fetch);

} // namespace

grain_type shared_data_grain() {
  return host<holder>({.placement = placement::best(), .saving = saving::every_call});
}

} // namespace gpubridge::actors
