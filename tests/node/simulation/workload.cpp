#include "tests/node/simulation/workload.hpp"

#include <algorithm>
#include <array>
#include <deque>
#include <set>

#include <fmt/core.h>

#include "tests/node/simulation/grain_jobs.hpp"

namespace gpubridge::test {

namespace {

using namespace std::chrono_literals;

constexpr unsigned faults_between_repairs = 8;
/// The longest that a job may need to succeed again: a call's patience, a lost client's, and more.
constexpr auto recovery_time = 120s;

class workload {
public:
  explicit workload(const workload_plan& plan)
      : plan_(plan),
        lab_({.nodes = plan.nodes, .seed = plan.seed, .grains = simulated_grains(history_)}) {}

  workload_report run() {
    const auto connect = [this](std::uint64_t any) { return lab_.connect(any % lab_.size()); };
    for (auto& job : device_jobs({connect, true}, lab_.seed())) {
      job.pause *= 4;
      start(std::move(job), false);
    }
    for (auto& job : grain_jobs({lab_, history_, callers_, plan_.is_gentle})) {
      start(std::move(job), true);
    }
    repair();
    for (unsigned count = 1; count <= plan_.faults && report_.violations.empty(); ++count) {
      strike();
      lab_.advance(any_span(plan_.is_gentle ? 1s : 8s));
      if (count % faults_between_repairs == 0 || count == plan_.faults) {
        repair();
      }
    }
    is_over_ = true;
    for (auto& each : threads_) {
      unwrap(each.get());
    }
    std::ranges::copy(violations_in(history_), std::back_inserter(report_.violations));
    report_.fingerprint = lab_.fingerprint();
    report_.virtual_time = lab_.now();
    report_.history_lines = history_.size();
    return report_;
  }

private:
  struct progress {
    std::string name;
    std::chrono::nanoseconds last_success_began{};
  };

  struct fault {
    const char* name;
    bool is_gentle;
    void (*strike)(workload& self, std::size_t node);
  };

  /// From a thousandth of `most`, with each doubling as likely as another.
  std::chrono::microseconds any_span(std::chrono::microseconds most) {
    const auto half = most / (2 << lab_.random(10));
    return half + std::chrono::microseconds(lab_.random(half.count()));
  }

  void violate(const std::string& what) {
    report_.violations.push_back(fmt::format("at {} ms, {}", lab_.now() / 1ms, what));
  }

  void narrate(const std::string& what) const {
    if (plan_.narrates) {
      fmt::print(stderr, "at {} ms, {}\n", lab_.now() / 1ms, what);
    }
  }

  bool may_fail(const error& cause, bool calls_grains) const {
    if (!calls_grains) {
      return is_from_a_fault(cause.code);
    }
    constexpr std::array also{errc::rolled_back, errc::io, errc::superseded};
    return plan_.is_gentle
               ? is_loss(cause.code) && cause.work == outcome::not_run
               : is_from_a_fault(cause.code) || std::ranges::count(also, cause.code) != 0;
  }

  void start(repeated_job job, bool calls_grains) {
    auto& own = progress_.emplace_back(job.name);
    threads_.push_back(lab_.spawn([this, &own, calls_grains, job = std::move(job)] {
      for (; !is_over_; lab_.advance(job.pause / 2 + any_span(job.pause))) {
        const auto began = lab_.now();
        result<void> outcome;
        try {
          outcome = job.attempt();
        } catch (const bad_result& thrown) {
          outcome = fail(thrown.cause());
        }
        const std::string code(outcome ? "right" : to_string(outcome.error().code));
        ++report_.outcomes[job.name][code];
        if (outcome) {
          own.last_success_began = began;
          continue;
        }
        const auto what = fmt::format("{}: {}: {}", job.name, code, to_string(outcome.error()));
        may_fail(outcome.error(), calls_grains) ? narrate(what) : violate(what);
      }
    }));
  }

  /// On a thread of its own, so that other faults strike meanwhile. A node can fail to save, or to
  /// join, only where other faults are in its way.
  void restart_in_background(std::size_t node) {
    restarts_.push_back(lab_.spawn([this, node] {
      if (const auto restarted = lab_.restart(node); !restarted && plan_.is_gentle) {
        violate("a clean restart failed: " + to_string(restarted.error()));
      }
    }));
    if (plan_.is_gentle) {
      unwrap(std::exchange(restarts_, {}).front().get());
    }
  }

  /// In turn from that one on, or together. Where it must be gentle, all start again at once.
  void stop_all(std::size_t first) {
    const bool is_in_turn = lab_.random(2) == 0;
    std::vector<future<void>> stops;
    for (std::size_t count = 0; count < lab_.size(); ++count) {
      auto stopped = lab_.spawn([this, node = (first + count) % lab_.size()] {
        if (const auto outcome = lab_.stop(node); !outcome && plan_.is_gentle) {
          violate("a clean stop failed: " + to_string(outcome.error()));
        }
      });
      is_in_turn ? unwrap(stopped.get()) : stops.push_back(std::move(stopped));
    }
    unwrap(when_all(std::move(stops)).get());
    for (std::size_t node = 0; node < lab_.size() && plan_.is_gentle; ++node) {
      restart_in_background(node);
    }
  }

  /// It dies with work in flight, on a device and on a grain that others do not count on.
  void kill_a_client(std::size_t node) {
    const auto client = lab_.connect(node);
    const auto queue = client.device().queue();
    const auto values = queue.download(queue.upload(std::vector<int>(100'000)));
    const auto call = client.grain("counter", "bystander 0").call_by_name("add", {std::byte{0x80}});
    lab_.advance(any_span(20ms));
    lab_.kill(client);
  }

  void strike() {
    static constexpr std::array<fault, 18> faults{{
        {"restart", true,
         [](workload& self, std::size_t node) { self.restart_in_background(node); }},
        {"stop all", true, [](workload& self, std::size_t node) { self.stop_all(node); }},
        {"kill a client", true, [](workload& self, std::size_t node) { self.kill_a_client(node); }},
        {"short pause", true,
         [](workload& self, std::size_t node) {
           self.lab_.pause(node);
           self.lab_.advance(self.any_span(2s));
           self.lab_.resume(node);
         }},
        {"short cut", true,
         [](workload& self, std::size_t node) {
           self.lab_.partition({node});
           self.lab_.advance(self.any_span(2s));
           self.lab_.heal();
         }},
        {"kill", false, [](workload& self, std::size_t node) { self.lab_.kill(node); }},
        {"kill in a write", false,
         [](workload& self, std::size_t node) { self.lab_.kill(node, self.lab_.random(12)); }},
        {"power cut", false, [](workload& self, std::size_t node) { self.lab_.power_cut(node); }},
        {"power cut in a write", false,
         [](workload& self, std::size_t node) { self.lab_.power_cut(node, self.lab_.random(12)); }},
        {"pause", false, [](workload& self, std::size_t node) { self.lab_.pause(node); }},
        {"stall past the lease", false,
         [](workload& self, std::size_t node) {
           self.lab_.pause(node);
           self.lab_.advance(3s + self.any_span(4s));
           self.lab_.resume(node);
         }},
        {"cut before a checkpoint", false,
         [](workload& self, std::size_t node) {
           if (!keeps_stale_saves_out(self.lab_, node)) {
             self.violate("a superseded activation saved");
           }
         }},
        {"partition", false,
         [](workload& self, std::size_t node) {
           self.lab_.partition({node, self.lab_.random(self.lab_.size())});
         }},
        {"cut past the lease", false,
         [](workload& self, std::size_t node) {
           self.lab_.partition({node});
           self.lab_.advance(3s + self.any_span(8s));
           self.lab_.heal();
         }},
        {"cut a client off", false,
         [](workload& self, std::size_t node) {
           self.lab_.partition(self.callers_[self.lab_.random(self.callers_.size())],
                               {node, self.lab_.random(self.lab_.size())});
         }},
        {"lose a device", false,
         [](workload& self, std::size_t node) {
           self.lab_.lose_device(node);
           self.lost_devices_.insert(node);
         }},
        {"fill a disk", false, [](workload& self, std::size_t node) { self.lab_.fill_disk(node); }},
        {"kill and start again", false,
         [](workload& self, std::size_t node) {
           self.lab_.kill(node);
           self.restart_in_background(node);
         }},
    }};
    const auto& next = faults.at(lab_.random(
        plan_.is_gentle ? std::ranges::count(faults, true, &fault::is_gentle) : faults.size()));
    const auto node = lab_.random(lab_.size());
    narrate(fmt::format("node {}: {}", node, next.name));
    ++report_.faults[next.name];
    next.strike(*this, node);
  }

  void repair() {
    narrate("all is mended");
    lab_.heal();
    for (std::size_t node = 0; node < lab_.size(); ++node) {
      lab_.resume(node);
      lab_.free_disk(node);
    }
    for (auto& each : std::exchange(restarts_, {})) {
      unwrap(each.get());
    }
    const auto repaired_at = lab_.now();
    const auto is_stuck = [&](const progress& job) {
      return job.last_success_began <= repaired_at;
    };
    std::string obstacle;
    // A node that is to die in a write may do so only now.
    for (bool is_whole = false; !is_whole || std::ranges::any_of(progress_, is_stuck);
         lab_.advance(100ms)) {
      is_whole = true;
      for (std::size_t node = 0; node < lab_.size(); ++node) {
        if (lost_devices_.erase(node) != 0 || !lab_.is_running(node)) {
          if (const auto restarted = lab_.restart(node); !restarted && is_whole) {
            obstacle = "; " + to_string(restarted.error());
          }
          is_whole = false;
        }
      }
      if (lab_.now() > repaired_at + recovery_time) {
        const auto stuck = std::ranges::find_if(progress_, is_stuck);
        violate(fmt::format("{} does not recover{}",
                            stuck != progress_.end() ? stuck->name : "a node", obstacle));
        return;
      }
    }
  }

  const workload_plan plan_;
  workload_report report_;
  std::vector<history_line> history_;
  std::deque<progress> progress_;
  std::set<std::size_t> lost_devices_;
  bool is_over_ = false;
  testing::cluster lab_;
  std::deque<cluster> callers_;
  std::vector<future<void>> threads_;
  std::vector<future<void>> restarts_;
};

} // namespace

workload_report run_workload(const workload_plan& plan) {
  return workload(plan).run();
}

} // namespace gpubridge::test
