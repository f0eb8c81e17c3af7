// An application with one grain struct, for the tests of where saves go.
//
//   saving_node FLAGS...        its main is node_main
//   saving_node embedded HOW    adds 1 to a grain of an embedded node, prints the sum, and ends by
//                               "return", by "exit", with a "static" handle, or with the node in
//                               "memory"; "twice" first prints what a second node says

#include <iostream>
#include <thread>

#include <gpubridge/gpubridge.hpp>

#include "client/async/promise.hpp"
#include "cluster/runtime/timers.hpp"

namespace gb = gpubridge;

namespace {

/// Too many for a record in the store.
constexpr std::size_t cell_count = 1 << 19;

struct subject {
  gb::task<void> on_deactivate(gb::grain_context& /*self*/) const {
    const gb::client::promise<void> over;
    gb::net::start_timer(delay, [over] { over({}); });
    auto waiting = over.get_future(std::chrono::hours(1));
    gb::unwrap(co_await waiting);
  }

  /// To the field and to each cell.
  std::int64_t add(gb::grain_context& self, int amount) {
    count += amount;
    self.queue().fill(self.buffer<int>("cells", cell_count), static_cast<int>(count));
    return count;
  }

  std::int64_t add_to_field(int amount) { return count += amount; }
  void pad(std::size_t size_bytes) {
    text.assign(size_bytes, static_cast<char>('a' + ++count % 26));
  }

  gb::task<int> last_cell(gb::grain_context& self) const {
    co_return gb::unwrap(co_await self.queue().download(self.buffer<int>("cells"))).back();
  }

  gb::task<void> save(gb::grain_context& self) const { return self.save(); }
  gb::task<void> erase(gb::grain_context& self) const { return self.erase(); }

  /// Has the grain "k" add to its field, and save if that is a change.
  gb::task<std::int64_t> pass_on(gb::grain_context& self, int amount) const {
    const auto back = self.cluster().grain("subject", "k");
    auto adding = back.call_by_name("add_to_field", *gb::cbor_arguments(amount));
    const auto sum = gb::unwrap(co_await adding);
    if (amount != 0) {
      auto saving = back.call_by_name("save", *gb::cbor_arguments());
      gb::unwrap(co_await saving);
    }
    co_return gb::unwrap(gb::from_cbor<std::int64_t>(sum));
  }

  void delay_stopping(int milliseconds) { delay = std::chrono::milliseconds(milliseconds); }

  void stall() {
    ++count;
    std::cout << "stalled\n" << std::flush;
    std::this_thread::sleep_for(std::chrono::hours(1));
  }

  std::int64_t count = 0;
  std::string text{};
  std::chrono::milliseconds delay{};
};
NLOHMANN_DEFINE_TYPE_NON_INTRUSIVE(subject, count, text)
GPUBRIDGE_GRAIN(subject, "subject", add, add_to_field, pad, last_cell, save, erase, pass_on,
                delay_stopping, stall);

/// So that only a save or a drain writes.
std::vector<gb::grain_type> types() {
  std::vector all{gb::host<subject>({.saving = gb::saving::on_request}),
                  gb::host<subject>({.saving = gb::saving::never}),
                  gb::host<subject>({.workers = 1})};
  all[1].name = "cache";
  all[2].name = "worker";
  return all;
}

std::optional<gb::cluster> kept;

int run_embedded(std::string_view how) {
  const gb::embedded_options wanted{
      .devices = {"cpu"}, .grains = types(), .in_memory = how == "memory"};
  const auto cluster = gb::embedded(wanted);
  if (how == "twice") {
    const auto second = gb::embedded(wanted).ready().get();
    std::cout << (second ? "it started" : second.error().message) << '\n';
  }
  const auto grain = cluster.grain<subject>("k");
  gb::unwrap(grain.call<&subject::add>(1).get());
  std::cout << gb::unwrap(grain.call<&subject::last_cell>().get()) << '\n';
  if (how == "static") {
    kept = cluster;
  } else if (how == "memory") {
    gb::unwrap(grain.call<&subject::save>().get());
  }
  if (how == "exit" || how == "memory") {
    std::exit(EXIT_SUCCESS);
  }
  return EXIT_SUCCESS;
}

} // namespace

int main(int argc, char** argv) {
  if (argc == 3 && std::string_view(argv[1]) == "embedded") {
    return run_embedded(argv[2]);
  }
  const bool is_plain = std::getenv("WITHOUT_GRAINS") != nullptr;
  return gb::node_main(argc, argv, is_plain ? std::vector<gb::grain_type>() : types());
}
