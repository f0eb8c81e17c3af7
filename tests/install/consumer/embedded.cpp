// A CAF application with a node in it. One of its actors prints the sum of 1 to 1,000.

#include <iostream>
#include <numeric>

#include <caf/actor_system.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/config.hpp>
#include <caf/event_based_actor.hpp>
#if CAF_MAJOR_VERSION >= 1
#include <caf/init_global_meta_objects.hpp>
#endif

#include <gpubridge/caf/then.hpp>
#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;

// Not CAF_MAIN, which in CAF 0.17 drops the exit status.
int main() {
#if CAF_MAJOR_VERSION >= 1
  caf::core::init_global_meta_objects();
#endif
  caf::actor_system_config config;
  caf::actor_system system(config);
  std::vector<int> values(1000);
  std::iota(values.begin(), values.end(), 1);
  const auto cluster = gb::embedded({.devices = {"cpu"}});
  const auto array = cluster.scatter(values);
  int status = 1;
  const auto add_up = [&](caf::event_based_actor* self, const gb::sharded<int>& numbers) {
    numbers.reduce(gb::sum).then(self, [&](const gb::result<std::int64_t>& sum) {
      if (sum) {
        std::cout << *sum << '\n';
        status = 0;
      } else {
        std::cerr << to_string(sum.error()) << '\n';
      }
    });
  };
  system.spawn(add_up, array);
  system.await_all_actors_done();
  return status;
}
