#pragma once

// A grain whose state can be audited, for the tests of what an operator does.

#include <map>

#include <gpubridge/grain.hpp>
#include <gpubridge/grain_admin.hpp>
#include <gpubridge/promise.hpp>
#include <gpubridge/topic.hpp>

#include "tests/node/simulation/upheaval.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test::operating {

using namespace std::chrono_literals;
namespace fs = std::filesystem;

/// Too many for the record.
inline constexpr std::size_t cell_count = 4096;

/// What the grains have done, which no crash undoes.
struct deeds {
  std::map<std::string, int> activations;
  int deactivations = 0;
  int rings = 0;
};

/// A count in its fields, and the same in each of its buffers.
struct vault {
  void on_activate(grain_context& self) {
    ++log->activations[self.key()];
    was_rolled_back = self.was_rolled_back();
  }
  void on_deactivate() const { ++log->deactivations; }

  std::int64_t add(grain_context& self) {
    ++count;
    for (std::int64_t index = 0; index < buffers; ++index) {
      self.queue().fill(cells(self, index), (count * 100) + index);
    }
    return count;
  }

  void widen(grain_context& self, int wanted) {
    buffers = wanted;
    add(self);
  }

  /// -1 unless all agree.
  task<std::int64_t> audit(grain_context& self) const {
    for (std::int64_t index = 0; index < buffers; ++index) {
      const auto values = unwrap(co_await self.queue().download(cells(self, index)));
      if (values.back() != (count * 100) + index) {
        co_return -1;
      }
    }
    co_return count;
  }

  void set_note(std::string text) { note = std::move(text); }
  std::string get_note() const { return note; }
  bool went_back() const { return was_rolled_back; }
  void remind(grain_context& self) { self.remind<&vault::ring>("bell", {20s, 20s}); }
  void ring() const { ++log->rings; }
  future<void> listen(grain_context& self) { return self.subscribe<&vault::hear>("news"); }
  void hear(grain_context& self, const result<int>& message) {
    if (message) {
      add(self);
    }
  }
  future<void> wait_long() const { return gpubridge::sleep(1h); }

  static buffer<std::int64_t> cells(grain_context& self, std::int64_t index) {
    return self.buffer<std::int64_t>("cells " + std::to_string(index), cell_count);
  }

  deeds* log = nullptr;
  std::int64_t count = 0;
  std::int64_t buffers = 0;
  std::string note{};
  bool was_rolled_back = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(vault, count, buffers, note)
GPUBRIDGE_GRAIN(vault, "vault", add, widen, audit, set_note, get_note, went_back, remind, ring,
                listen, hear, wait_long);

struct vaults {
  testing::options shape(saving policy = saving::checkpoints) {
    auto type = host<vault>({.idle_time = 3s, .saving = policy}, [this] { return vault{&log}; });
    auto other = type;
    other.name = "vault2";
    return {.seed = 1, .grains = {type, other}};
  }

  template <auto Method, class... Arguments>
  static auto call(const cluster& client, const std::string& key, const Arguments&... arguments) {
    return must(client.grain<vault>(key).template call<Method>(arguments...).get());
  }

  static std::vector<grain_summary> all_of(const grain_admin& admin, grain_query query = {}) {
    std::vector<grain_summary> all;
    do {
      auto page = must(admin.list(query).get());
      CHECK(page.grains.size() <= query.limit);
      all.insert(all.end(), page.grains.begin(), page.grains.end());
      query.after = page.next;
    } while (!query.after.empty());
    return all;
  }

  /// Has a fault strike within `work`, which takes about `length` without one.
  static void under_a_fault(testing::cluster& lab, std::chrono::microseconds length,
                            std::function<void()> work) {
    auto done = lab.spawn(std::move(work));
    lab.advance(std::chrono::microseconds(lab.random(length.count())));
    upheave(lab);
    must(done.get());
  }

  deeds log;
  scratch_dir scratch;
  const fs::path folder = scratch.path() / "backup";
};

/// Adds to a grain without a pause, while it lives.
class busy_caller {
public:
  busy_caller(testing::cluster& lab, const std::string& key)
      : ended_(lab.spawn([this, &lab, grain = lab.connect(1).grain<vault>(key)] {
          while (!is_stopping_) {
            if (const auto count = grain.call<&vault::add>().get()) {
              answered = *count;
            }
            ++calls;
            lab.advance(pause);
          }
        })) {}
  busy_caller(const busy_caller&) = delete;
  busy_caller& operator=(const busy_caller&) = delete;
  ~busy_caller() {
    is_stopping_ = true;
    CHECK(ended_.get());
  }

  std::int64_t answered = 0;
  std::int64_t calls = 0;
  std::chrono::milliseconds pause{};

private:
  bool is_stopping_ = false;
  future<void> ended_;
};

} // namespace gpubridge::test::operating
