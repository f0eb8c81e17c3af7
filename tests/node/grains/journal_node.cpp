// An application with one grain type, which records its history. JOURNAL_ALIAS gives the type a
// second name, JOURNAL_COUNTERS adds a counter by the name of each saving policy, and JOURNAL_BELLS
// a type with reminders.

#include <cstdlib>
#include <thread>

#include <gpubridge/gpubridge.hpp>

#include "tests/node/grains/history.hpp"
#include "tests/support/endless_source.hpp"

namespace gb = gpubridge;
using gb::test::record;

namespace {

struct journal {
  gb::task<void> on_activate(gb::grain_context& self) const {
    const auto cell =
        gb::unwrap(co_await self.queue().download(self.buffer<std::int64_t>("cell", 1)));
    record({"activate", self.key(), self.epoch(), count, cell.front()});
  }

  gb::task<std::int64_t> append(gb::grain_context& self, std::int64_t caller, std::int64_t number,
                                bool saves) {
    record({"start", self.key(), self.epoch(), caller, number});
    self.queue().fill(self.buffer<std::int64_t>("cell"), ++count);
    if (saves) {
      gb::unwrap(co_await self.save());
      record({"saved", self.key(), self.epoch(), count});
    }
    co_return count;
  }

  /// Gives it a buffer that is saved in a file.
  void grow(gb::grain_context& self) const { self.buffer<std::int64_t>("large", 10'000); }

  gb::future<void> fault(gb::grain_context& self) const {
    self.queue().launch(self.kernel<>({"__global__ void give_up() { __trap(); }"}, "give_up"), {});
    return self.queue().flush();
  }

  gb::future<void> hang(gb::grain_context& self) const {
    return self.cluster().compile(gb::test::endless_source).warm();
  }

  nlohmann::json echo(nlohmann::json value) const { return value; }

  std::string where(gb::grain_context& self) const {
    const auto device = self.queue().device();
    return device.info().name + " at " + device.info().node;
  }

  std::int64_t count = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(journal, count)
GPUBRIDGE_GRAIN(journal, "journal", append, grow, fault, hang, echo, where);

/// Its fields and its buffer go up together.
struct counter {
  void on_activate(gb::grain_context& self) { was_rolled_back = self.was_rolled_back(); }
  std::int64_t rollbacks() const { return was_rolled_back ? 1 : 0; }

  std::int64_t add(gb::grain_context& self) {
    self.queue().fill(self.buffer<std::int64_t>("cells", 8), ++total);
    return total;
  }

  std::int64_t add_slowly(gb::grain_context& self) {
    std::this_thread::sleep_for(std::chrono::milliseconds(10));
    return add(self);
  }

  /// -1 if they differ.
  gb::task<std::int64_t> count(gb::grain_context& self) const {
    const auto cells =
        gb::unwrap(co_await self.queue().download(self.buffer<std::int64_t>("cells", 8)));
    co_return cells.back() == total ? total : -1;
  }

  std::int64_t total = 0;
  bool was_rolled_back = false;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(counter, total)
GPUBRIDGE_GRAIN(counter, "counter", rollbacks, add, add_slowly, count);

struct bell {
  void set(gb::grain_context& self, int delay_ms) const {
    self.remind<&bell::ring>("ring", {.first = std::chrono::milliseconds(delay_ms)});
  }

  void ring(gb::grain_context& self) { record({"ring", self.key(), self.epoch(), ++rings}); }
  std::int64_t count() const { return rings; }

  std::int64_t rings = 0;
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(bell, rings)
GPUBRIDGE_GRAIN(bell, "bell", set, ring, count);

} // namespace

int main(int argc, char** argv) {
  std::vector types{gb::host<journal>()};
  if (const char* alias = std::getenv("JOURNAL_ALIAS")) {
    types.emplace_back(gb::host<journal>()).name = alias;
  }
  if (std::getenv("JOURNAL_COUNTERS") != nullptr) {
    using enum gb::saving;
    types.emplace_back(gb::host<counter>()).name = "checkpoints";
    types.emplace_back(gb::host<counter>({.saving = every_call})).name = "every_call";
    types.emplace_back(gb::host<counter>({.saving = on_request})).name = "on_request";
    types.emplace_back(gb::host<counter>({.saving = never})).name = "never";
  }
  if (std::getenv("JOURNAL_BELLS") != nullptr) {
    types.push_back(gb::host<bell>({.saving = gb::saving::every_call}));
  }
  return gb::node_main(argc, argv, std::move(types));
}
