#include "benchmarks/swarms/caf_actors.hpp"

#include <latch>
#include <optional>
#include <thread>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/send.hpp>

#include "benchmarks/swarms/counters.hpp"
#include "cluster/runtime/seam/caf_version.hpp"

namespace gpubridge::bench {

namespace {

/// With work stealing, CAF 0.17 walks a whole queue for each theft, which here takes minutes.
struct tuned : caf::actor_system_config {
  tuned() { net::seam::configure(*this, std::thread::hardware_concurrency()); }
};

template <class... Values>
void post(const caf::actor& receiver, Values... values) {
#if CAF_MAJOR_VERSION >= 1
  caf::anon_mail(values...).send(receiver);
#else
  caf::anon_send(receiver, values...);
#endif
}

struct shared_state {
  std::vector<caf::actor> actors;
  /// Each actor has one.
  std::vector<std::int64_t> totals;
  /// Counts one message for each key.
  std::optional<std::latch> left;
};

struct counter_actor final : caf::event_based_actor {
  counter_actor(caf::actor_config& config, shared_state* all, std::uint32_t own_key)
      : event_based_actor(config), shared(*all), key(own_key) {}

  caf::behavior make_behavior() override {
    return {[this](std::int32_t amount, bool is_last) {
              shared.totals[key] += amount;
              if (is_last) {
                shared.left->count_down();
              }
            },
            [this](std::uint32_t hops) {
              ++shared.totals[key];
              if (hops == 0) {
                shared.left->count_down();
              } else {
                const auto keys = static_cast<std::uint32_t>(shared.actors.size());
                post(shared.actors[next_key(key, hops, keys)], hops - 1);
              }
            }};
  }

  shared_state& shared;
  std::uint32_t key;
};

} // namespace

struct caf_actors::parts {
  template <class Send>
  void run(std::int64_t messages_a_key, Send send) {
    shared.left.emplace(std::ssize(keys));
    send();
    shared.left->wait();
    expected += messages_a_key * std::ssize(keys);
    if (std::accumulate(shared.totals.begin(), shared.totals.end(), std::int64_t{0}) != expected) {
      die("the CAF actors' counts are wrong");
    }
  }

  tuned config;
  caf::actor_system system{config};
  shared_state shared;
  std::vector<std::uint64_t> keys;
  std::int64_t expected = 0;
};

caf_actors::caf_actors(std::uint32_t count) : parts_(std::make_unique<parts>()) {
  parts_->keys = shuffled_keys(count);
  parts_->shared.totals.resize(count);
  for (std::uint32_t key = 0; key < count; ++key) {
    parts_->shared.actors.push_back(parts_->system.spawn<counter_actor>(&parts_->shared, key));
  }
}

caf_actors::~caf_actors() {
  parts_->shared.actors.clear();
}

void caf_actors::add_to_all(std::uint32_t rounds) const {
  parts_->run(rounds, [&] {
    for (std::uint32_t pass = 1; pass <= rounds; ++pass) {
      for (const auto key : parts_->keys) {
        post(parts_->shared.actors[key], std::int32_t{1}, pass == rounds);
      }
    }
  });
}

void caf_actors::pass_from_all(std::uint32_t hops) const {
  parts_->run(hops + 1, [&] {
    for (const auto key : parts_->keys) {
      post(parts_->shared.actors[key], hops);
    }
  });
}

} // namespace gpubridge::bench
