#pragma once

#include <cstdint>
#include <string>

#include <gpubridge/grain.hpp>
#include <gpubridge/testing.hpp>

#include "tests/support/check.hpp"

namespace gpubridge::test {

/// A count in its fields, and the same in a buffer that is saved in a file.
struct meter {
  void on_deactivate() const { ++deactivations; }

  std::int64_t add(grain_context& self) {
    self.queue().fill(self.buffer<std::int64_t>("cells", 4096), ++count);
    return count;
  }

  task<std::int64_t> add_and_save(grain_context& self) {
    add(self);
    unwrap(co_await self.save());
    co_return count;
  }

  task<std::int64_t> cell(grain_context& self) const {
    co_return unwrap(co_await self.queue().download(self.buffer<std::int64_t>("cells", 4096)))
        .back();
  }

  std::string where(grain_context& self) const {
    const auto own = self.queue().device();
    return own.info().node;
  }

  std::string key(grain_context& self) const { return self.key(); }

  void call_again(grain_context& self) {
    ++count;
    self.cluster().grain<meter>(self.key()).send<&meter::call_again>();
  }

  void tick_every(grain_context& self, int minutes) {
    self.every("tick", std::chrono::minutes(minutes), [this] { ++count; });
  }

  std::int64_t count = 0;
  static inline int deactivations = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(meter, count)
GPUBRIDGE_GRAIN(meter, "meter", add, add_and_save, cell, where, key, call_again, tick_every);

/// A meter whose first activation is on `node`.
inline grain_ref<meter> meter_on(testing::cluster& lab, const cluster& client, std::size_t node) {
  for (int key = 0;; ++key) {
    REQUIRE(key < 100);
    auto grain = client.grain<meter>(std::to_string(key));
    if (must(grain.call<&meter::where>().get()) == lab.address(node)) {
      return grain;
    }
  }
}

inline device device_on(const testing::cluster& lab, const cluster& client, std::size_t node) {
  return client.device({.node = lab.address(node)});
}

} // namespace gpubridge::test
