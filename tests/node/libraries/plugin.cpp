#include <algorithm>

#include <gpubridge/native_function.hpp>

namespace gb = gpubridge;

namespace {

gb::result<void> sort_on_host(void* /*stream*/, std::span<int> keys) {
  std::ranges::sort(keys);
  return {};
}

gb::result<void> count_keys(void* stream, std::span<int> keys) {
  return gb::fail(gb::errc::unsupported,
                  std::to_string(keys.size()) + (stream != nullptr ? " keys on a stream" : ""));
}

} // namespace

GPUBRIDGE_PLUGIN({"sort", gb::device_kind::cpu, sort_on_host},
                 {"sort", gb::device_kind::cuda, count_keys});
