// A million sensors in a swarm, each with a Kalman filter. Regions add up their sensors' readings,
// outliers go to a topic, and a grain's reminder closes each day. A CAF actor feeds it all.
//
//   sample_sensors node [FLAGS…]                  a node, with the flags of `gpubridge node`
//   sample_sensors feed ADDRESS [SENSORS [ROUNDS]]
//
// Kill any node but the first while it feeds, and it still counts each reading once.

#include <cmath>
#include <iostream>

#include <caf/all.hpp>

#include <gpubridge/caf/messages.hpp>
#include <gpubridge/gpubridge.hpp>

namespace gb = gpubridge;
namespace msg = gb::msg;
using namespace std::chrono_literals;

namespace {

constexpr std::uint64_t regions = 100;
constexpr std::uint64_t first_region = std::uint64_t{1} << 63U;

constexpr const char* handlers = R"(
constexpr unsigned long long regions = 100, first_region = 1ULL << 63;

struct site {
  // Of a sensor.
  float estimate = 0;
  float variance = 1e6f;
  // Of a region, since its last day was closed.
  long long readings = 0;
  long long millidegrees = 0;
  long long day = 0;
};
struct alert { unsigned long long sensor; float reading, expected; };
struct day_total { unsigned long long region; long long readings; double mean; };

using self_type = gpubridge::actor<site>;

__device__ void count(self_type& self, int millidegrees) {
  ++self.state.readings;
  self.state.millidegrees += millidegrees;
}

__device__ void measure(self_type& self, float reading) {
  constexpr float drift = 0.01f, noise = 0.25f;
  site& own = self.state;
  own.variance += drift;
  const float surprise = reading - own.estimate;
  if (surprise * surprise > 25 * (own.variance + noise)) {
    self.publish("alerts", alert{self.key, reading, own.estimate});
  } else {
    const float gain = own.variance / (own.variance + noise);
    own.estimate += gain * surprise;
    own.variance = gain * noise;
  }
  self.send<count>(first_region + self.key % regions, __float2int_rn(own.estimate * 1000));
}

// A reminder may run twice, so the day has a number.
__device__ void close_day(self_type& self, long long day) {
  site& own = self.state;
  if (day > own.day && own.readings != 0) {
    self.publish("days", day_total{self.key - first_region, own.readings,
                                   own.millidegrees / 1000.0 / own.readings});
    own = {0, 0, 0, 0, day};
  }
}

GPUBRIDGE_SWARM(site, measure, count, close_day);
)";

// A topic has each struct as the array of its members.
using alert = std::tuple<std::uint64_t, float, float>;
using day_total = std::tuple<std::uint64_t, std::int64_t, double>;

struct calendar {
  void begin(gb::grain_context& self) const {
    self.remind<&calendar::close_day>("daily", {.first = 0h, .every = 24h});
  }

  gb::task<void> close_day(gb::grain_context& self) {
    const auto sites = self.cluster().swarm("sensors");
    const auto close = sites.handler<void(std::int64_t)>("close_day");
    for (std::uint64_t region = 0; region < regions; ++region) {
      close.send(first_region + region, days + 1);
    }
    gb::unwrap(co_await sites.flush());
    ++days;
  }

  std::int64_t days = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(calendar, days)
GPUBRIDGE_GRAIN(calendar, "calendar", begin, close_day);

/// Around 20 degrees. One sensor in 100,000 has an outlier in the fourth round.
float reading_of(std::uint64_t sensor, std::uint64_t round) {
  const bool is_outlier = round == 3 && sensor % 100'000 == 7;
  return 20 + (0.3F * std::sin(static_cast<float>((sensor + (round * 7)) % 44))) +
         (is_outlier ? 30.0F : 0.0F);
}

template <class Message>
auto request(caf::event_based_actor* self, const caf::actor& receiver, Message content) {
#if CAF_MAJOR_VERSION >= 1
  return self->mail(std::move(content)).request(receiver, 10min);
#else
  return self->request(receiver, 10min, std::move(content));
#endif
}

void give_up(const caf::error& failed) {
  std::cerr << to_string(msg::to_error(failed)) << '\n';
  std::_Exit(1);
}

/// Sends the readings from `first` on, each batch once the swarm has had room for the one before.
void feed(caf::event_based_actor* self, const caf::actor& sites, std::uint64_t sensors,
          std::uint64_t rounds, std::uint64_t first) {
  if (first == sensors * rounds) {
    request(self, sites, msg::flush{}).then([](msg::done) {}, give_up);
    return;
  }
  if (first % sensors == 0) {
    std::cerr << "round " << (first / sensors) + 1 << '\n';
  }
  const auto end = std::min(first + 50'000, first - (first % sensors) + sensors);
  msg::tell batch{"measure"};
  std::vector<float> readings;
  for (auto next = first; next != end; ++next) {
    readings.push_back(reading_of(batch.keys.emplace_back(next % sensors), next / sensors));
  }
  batch.messages = msg::data::of(readings);
  request(self, sites, std::move(batch))
      .then([=](msg::done) { feed(self, sites, sensors, rounds, end); }, give_up);
}

struct config : caf::actor_system_config {
  config() {
#if CAF_MAJOR_VERSION >= 1
    caf::core::init_global_meta_objects();
#endif
    msg::register_types(*this);
  }
};

void run(const gb::cluster& cluster, std::uint64_t sensors, std::uint64_t rounds) {
  const auto alerts = cluster.subscribe<alert>("alerts", [](const gb::result<alert>& heard) {
    if (heard) {
      std::cout << "alert from the sensor " + std::to_string(get<0>(*heard)) + "\n";
    } else {
      std::cerr << heard.error().message << '\n';
    }
  });
  const auto days = cluster.subscribe<day_total>("days");
  gb::unwrap(alerts.ready().get());
  gb::unwrap(days.ready().get());

  const auto sites = cluster.swarm("sensors", gb::source{handlers});
  gb::unwrap(sites.ready().get());
  {
    config settings;
    caf::actor_system system(settings); // It ends once its actors have.
    system.spawn(feed, msg::spawn_swarm(system, sites), sensors, rounds, std::uint64_t{0});
  }
  const auto warm =
      gb::unwrap(sites.reduce(gb::sum, "key < first_region && x.estimate > 19").get());
  std::cout << to_string(warm) + " sensors are above 19 degrees\n";

  gb::unwrap(cluster.grain<calendar>("site").call<&calendar::begin>().get());
  std::int64_t readings = 0;
  double degrees = 0;
  for (std::uint64_t region = 0; region < std::min(regions, sensors); ++region) {
    const auto [number, count, mean] = gb::unwrap(days.next().get());
    readings += count;
    degrees += mean * static_cast<double>(count);
  }
  std::cout << "the day had " << readings << " readings, with a mean of "
            << std::lround(degrees / static_cast<double>(readings)) << " degrees\n";
}

} // namespace

int main(int argc, char** argv) {
  const std::vector<std::string> words(argv + 1, argv + argc);
  // A node starts this program again for each GPU, with other arguments.
  if (words.empty() || words[0] != "feed") {
    const int skipped = !words.empty() && words[0] == "node" ? 1 : 0;
    argv[skipped] = argv[0];
    return gb::node_main(argc - skipped, argv + skipped, {gb::host<calendar>()});
  }
  try {
    run(gb::connect(words.at(1)),
        words.size() > 2 ? std::max(std::stoull(words[2]), 1ULL) : 1'000'000,
        words.size() > 3 ? std::max(std::stoull(words[3]), 1ULL) : 10);
  } catch (const gb::bad_result& thrown) {
    std::cerr << thrown.what() << '\n';
    return 1;
  } catch (const std::logic_error&) {
    std::cerr << "usage: sample_sensors feed ADDRESS [SENSORS [ROUNDS]]\n";
    return 2;
  }
}
