// A swarm's kernels, launch by launch, against a sequential model.

#include <algorithm>
#include <map>
#include <regex>

#include "actors/swarms/device/abi.hpp"
#include "messages/swarm_hash.hpp"
#include "tests/gpu/conformance/programs/workbench.hpp"

namespace gpubridge::test {

std::string_view swarm_abi_text();
std::string_view swarm_hash_text();
std::string_view swarm_members_text();
std::string_view swarm_actor_text();
std::string_view swarm_runner_text();
std::string_view swarm_handler_kernels_text();
std::string_view swarm_table_kernels_text();

namespace {

namespace abi = swarm_abi;
using abi::record_status;
using abi::u32;
using abi::u64;

constexpr u32 keys = 3000;
constexpr u32 count = 20'000;
constexpr u32 partitions = 3;
constexpr u32 slot_count = 8192;

constexpr const char* handlers = R"(
struct state { unsigned long long history = 7; };
__device__ void note(gpubridge::actor<state>& self, unsigned long long value) {
  self.state.history = self.state.history * 31 + value;
  if (value % 5 == 0) self.send<note>(self.key, value);
  if (value % 97 == 0) self.erase();
  assert(value != ~0ULL);
}
GPUBRIDGE_SWARM(state, note);
)";

std::string whole_source() {
  std::string text;
  for (const std::string_view part :
       {swarm_abi_text(), swarm_hash_text(), swarm_members_text(), swarm_actor_text(),
        swarm_runner_text(), std::string_view(handlers), swarm_handler_kernels_text(),
        swarm_table_kernels_text()}) {
    text += part;
  }
  return std::regex_replace(text, std::regex("#include \".*|#pragma once"), "");
}

struct record {
  abi::record_head head;
  u64 value;
};

struct entry {
  u64 key;
  u64 history;
};

struct table : workbench {
  table() : workbench(whole_source()) {}

  template <class... Arguments>
  void launch_over(std::string_view kernel, u32 threads, const Arguments&... arguments) {
    launch(kernel, {blocks_for(threads, 128)}, {128}, arguments...);
  }

  /// Gives the records afterwards.
  std::vector<record> run_round(std::vector<record> given, u32 region_records) {
    sizes.count = static_cast<u32>(given.size());
    sizes.region_records = region_records;
    outbox = allocate(sizeof(record) * region_records * (partitions + 1));
    auto values = download(counters);
    std::fill(values.begin() + abi::has_changed, values.end(), 0);
    counters = upload(values);
    const auto records = put(std::move(given));
    const auto next = zeros(sizes.count);
    const auto chains = zeros(std::size_t{2} * sizes.count);
    launch_over("link", sizes.count, sizes, records, entries, slots, next, chains);
    launch_over("order", sizes.count, sizes, records, entries, stamps, slots, next, chains,
                counters);
    launch_over("gpubridge_run", sizes.count, sizes, records, next, chains, entries, stamps, outbox,
                u64{0}, counters);
    return download<record>(records);
  }

  /// By their keys, in their order.
  void add_sent(std::map<u64, std::vector<u64>>& to) {
    const auto all = download<record>(outbox);
    for (std::size_t index = 0; index < std::size_t{partitions} * sizes.region_records; ++index) {
      if (const auto& each = all[index]; each.head.status == record_status::waiting) {
        REQUIRE(messages::swarm::partition_of(each.head.key, partitions) ==
                index / sizes.region_records);
        to[each.head.key].push_back(each.value);
      }
    }
  }

  std::vector<entry> collect() {
    auto all = sizes;
    all.count = download(counters)[abi::entries_made];
    const auto found = allocate(sizeof(entry) * keys);
    const auto tallies = zeros(abi::first_region);
    launch_over("collect", blocks_for(all.count, abi::collect_span), all, entries, stamps, found,
                allocate(sizeof(u64) * keys), tallies);
    auto living = download<entry>(found);
    living.resize(download(tallies)[abi::states_collected]);
    return living;
  }

  std::map<u64, u64> histories() {
    std::map<u64, u64> found;
    for (const auto& each : collect()) {
      REQUIRE(found.emplace(each.key, each.history).second);
    }
    REQUIRE(found.size() == download(counters)[abi::actors_alive]);
    return found;
  }

  abi::plan sizes{0, 0, 2, 3, slot_count - 1, partitions, 0, 1, 0, 10};
  memory_ptr entries = allocate(sizeof(entry) * keys);
  memory_ptr stamps = zeros(keys);
  memory_ptr slots = allocate(sizeof(abi::slot) * slot_count);
  memory_ptr counters = zeros(abi::first_region + partitions + 1);
  memory_ptr outbox;
};

/// Half of its messages go to one key.
struct model {
  std::vector<record> next_records() {
    std::vector<record> made;
    for (const auto word : random_words(count, 2 * keys)) {
      const u64 key = word < keys ? word * 0x1'0000'0001ULL : 0;
      made.push_back({{key, 0, abi::record_kind::send, record_status::waiting, 0}, ++value});
      auto& history = histories.try_emplace(key, 7).first->second;
      history = (history * 31) + value;
      if (value % 5 == 0) {
        sent[key].push_back(value);
      }
      if (value % 97 == 0) {
        histories.erase(key);
      }
    }
    return made;
  }

  u64 value = 0;
  std::map<u64, u64> histories;
  std::map<u64, std::vector<u64>> sent;
};

bool is_waiting(const record& each) {
  return each.head.status == record_status::waiting;
}

TEST_SUITE_BEGIN("swarms");

TEST_CASE("a round runs each key's messages in their order, however often the outbox fills") {
  table on;
  model expected;
  std::map<u64, std::vector<u64>> sent;
  for (const u32 region_records : {count, 500U}) {
    auto records = expected.next_records();
    unsigned rounds = 0;
    for (; std::ranges::any_of(records, is_waiting); ++rounds) {
      records = on.run_round(records, region_records);
      on.add_sent(sent);
    }
    CHECK((rounds == 1) == (region_records == count));
    const bool is_equal = on.histories() == expected.histories && sent == expected.sent;
    CHECK(is_equal);
  }
}

TEST_CASE("a handler that fails ends its thread alone, and leaves no trace") {
  table on;
  const auto note = [](u64 key, u64 value) {
    return record{{key, 0, abi::record_kind::send, record_status::waiting, 0}, value};
  };
  const auto left = on.run_round({note(1, 1), note(1, ~0ULL), note(1, 2), note(2, 3)}, 64);
  CHECK(left[0].head.status == record_status::none);
  CHECK(left[1].head.status == record_status::running);
  CHECK(is_waiting(left[2]));
  CHECK(on.histories() == std::map<u64, u64>{{1, (7 * 31) + 1}, {2, (7 * 31) + 3}});
  std::map<u64, std::vector<u64>> sent;
  on.add_sent(sent);
  CHECK(sent.empty());
}

TEST_CASE("a table that is restored from what was collected goes on alike") {
  table on;
  model expected;
  on.run_round(expected.next_records(), count);
  const auto saved = on.collect();
  on.entries = on.allocate(sizeof(entry) * keys);
  on.slots = on.allocate(sizeof(abi::slot) * slot_count);
  on.counters = on.zeros(abi::first_region + partitions + 1);
  on.sizes.count = static_cast<u32>(saved.size());
  on.launch_over("restore", on.sizes.count, on.sizes, on.put(saved), on.entries, on.stamps,
                 on.slots, on.counters);
  on.launch_over("enter", on.sizes.count, on.sizes, on.entries, on.slots);
  on.run_round(expected.next_records(), count);
  const bool is_equal = on.histories() == expected.histories;
  CHECK(is_equal);
}

TEST_SUITE_END();

} // namespace
} // namespace gpubridge::test
