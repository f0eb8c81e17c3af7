#pragma once

#include <numeric>

#include <gpubridge/swarm.hpp>

#include "benchmarks/harness.hpp"

namespace gpubridge::bench {

/// Where a message that has that many hops left goes from `key`.
constexpr std::uint64_t next_key(std::uint64_t key, std::uint32_t hops, std::uint32_t keys) {
  return ((((key * 2654435761U) + (hops * 40503ULL)) & UINT32_MAX) * keys) >> 32U;
}

/// All below `count`, in no order that a cache could gain from.
inline std::vector<std::uint64_t> shuffled_keys(std::uint32_t count) {
  std::vector<std::uint64_t> keys(count);
  for (std::uint64_t index = 0; index < count; ++index) {
    keys[index] = index * 2654435761U % count;
  }
  return keys;
}

/// A swarm whose actors count their messages. Each function returns when the sum of all the
/// counts has come back and is right.
class counters {
public:
  counters(const cluster& client, std::uint32_t count, const swarm_options& options = {})
      : all_(client.swarm("counters", source{R"(
        struct counter { long long total; };
        struct token { unsigned hops, keys; };
        __device__ void add(gpubridge::actor<counter>& self, int amount) { self.state.total += amount; }
        __device__ long long read(gpubridge::actor<counter>& self) { return self.state.total; }
        __device__ void pass(gpubridge::actor<counter>& self, token t) {
          ++self.state.total;
          if (t.hops != 0) {
            const unsigned mixed = self.key * 2654435761U + t.hops * 40503U;
            self.send<pass>(1ULL * mixed * t.keys >> 32, {t.hops - 1, t.keys});
          }
        }
        GPUBRIDGE_SWARM(counter, add, read, pass);)"},
                          options)),
        keys_(shuffled_keys(count)) {
    add_to_all(1);
  }

  const swarm& all() const { return all_; }

  void send_to_all() {
    add_.send(keys_, std::vector(keys_.size(), 1));
    expected_ += std::ssize(keys_);
  }

  void add_to_all(std::uint32_t rounds) {
    for (std::uint32_t pass = 0; pass < rounds; ++pass) {
      send_to_all();
    }
    check();
  }

  /// The same with a call for each message.
  void add_singly(std::uint32_t rounds) {
    for (std::uint32_t pass = 0; pass < rounds; ++pass) {
      for (const auto key : keys_) {
        add_.send(key, 1);
      }
    }
    expected_ += std::ssize(keys_) * rounds;
    check();
  }

  void pass_from_all(std::uint32_t hops) {
    using token = std::array<std::uint32_t, 2>;
    const token first{hops, static_cast<std::uint32_t>(keys_.size())};
    all_.handler<void(token)>("pass").send(keys_, std::vector(keys_.size(), first));
    expected_ += std::ssize(keys_) * (hops + 1);
    check();
  }

  void check() const {
    must(all_.flush().get());
    if (must(all_.reduce(reduce_op::sum, "x.total").get()).as<std::int64_t>() != expected_) {
      die("the swarm's counts are wrong");
    }
  }

private:
  swarm all_;
  swarm_handler<void(int)> add_ = all_.handler<void(int)>("add");
  std::vector<std::uint64_t> keys_;
  std::int64_t expected_ = 0;
};

} // namespace gpubridge::bench
