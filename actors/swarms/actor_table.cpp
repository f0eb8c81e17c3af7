#include "actors/swarms/actor_table.hpp"

#include <bit>
#include <cstring>

#include <fmt/core.h>

#include "client/hosting/hosting.hpp"

namespace gpubridge::actors::swarms {

namespace {

namespace hosting = client::hosting;

constexpr std::uint64_t max_entries = 1U << 30U;
constexpr std::uint32_t least_entries = 64;
constexpr std::uint32_t slice_bytes = 2 << 20;
constexpr std::uint32_t key_bytes = sizeof(std::uint64_t);
constexpr std::uint32_t block_threads = 128;

template <class... Arguments>
void launch(const queue& commands, const any_kernel& kernel, std::uint32_t threads,
            const Arguments&... arguments) {
  if (threads != 0) {
    const auto block = std::min(threads, block_threads);
    commands.launch_with(kernel, {.grid = {(threads + block - 1) / block}, .block = {block}},
                         std::array<argument, sizeof...(Arguments)>{argument(arguments)...});
  }
}

any_buffer allocate(const queue& commands, std::uint64_t size_bytes) {
  return commands.allocate(dtype::opaque, size_bytes);
}

/// A larger buffer with the first `used_bytes` of `memory`.
any_buffer grown(const queue& commands, const any_buffer& memory, std::uint64_t used_bytes,
                 std::uint64_t size_bytes) {
  auto larger = allocate(commands, size_bytes);
  if (used_bytes != 0) {
    commands.copy(memory.slice_bytes(0, used_bytes), larger);
  }
  return larger;
}

task<void> append(const queue& commands, any_buffer from, std::size_t size_bytes,
                  std::shared_ptr<bytes> to) {
  if (size_bytes != 0) {
    to->resize(to->size() + size_bytes);
    auto reading = commands.read(from, std::span(*to).last(size_bytes), to);
    unwrap(co_await reading);
  }
}

/// Waits for the queue.
task<std::optional<abi::failure_report>> failure_in(const queue& commands, any_buffer report,
                                                    std::chrono::milliseconds patience) {
  auto reading = commands.download(buffer<abi::failure_report>(report)).within(patience);
  const auto found = unwrap(co_await reading);
  co_return found[0].counters[abi::is_unfinished] != 0 ? std::optional(found[0]) : std::nullopt;
}

std::string_view cause_in(const abi::failure_report& report) {
  return {std::data(report.cause),
          std::min<std::size_t>(report.sizes.text_bytes, abi::max_text_bytes)};
}

} // namespace

const any_buffer& scratch_buffer::at_least(const queue& commands, std::uint64_t size_bytes) {
  if (memory_.is_null() || memory_.size_bytes() < size_bytes) {
    memory_ = allocate(commands, std::bit_ceil(std::max<std::uint64_t>(size_bytes, 1024)));
  }
  return memory_;
}

actor_table::actor_table(queue commands, program kernels, std::uint32_t entry_bytes,
                         std::uint32_t partitions)
    : commands_(std::move(commands)), kernels_(std::move(kernels)), link_(kernels_.entry("link")),
      order_(kernels_.entry("order")), collect_(kernels_.entry("collect")),
      entry_bytes_(entry_bytes), counter_count_(abi::first_region + partitions + 1),
      counters_(allocate(commands_, counter_count_ * sizeof(std::uint32_t))) {
  clear();
}

std::uint64_t actor_table::size_bytes() const {
  return entries_.size_bytes() + stamps_.size_bytes() + slots_.size_bytes() + next_.size_bytes() +
         chains_.size_bytes();
}

task<void> actor_table::warm() const {
  std::vector<future<compiled_kernel>> all;
  for (const auto* const kernel : {&link_, &order_, &collect_}) {
    all.push_back(kernel->warm(commands_.device()));
  }
  auto warming = when_all(std::move(all));
  unwrap(co_await warming);
}

void actor_table::clear() {
  entries_ = stamps_ = slots_ = nullptr;
  capacity_ = slot_count_ = entry_count_ = actor_count_ = 0;
  reserve(least_entries);
}

void actor_table::reserve(std::uint32_t more) {
  const auto needed = std::uint64_t{entry_count_} + more;
  if (needed > max_entries) {
    throw bad_result({errc::limit_exceeded,
                      fmt::format("a partition is at its limit of {} actors", max_entries)});
  }
  if (needed > capacity_) {
    // So that a large state wastes no more than a small one.
    const auto spare = needed * std::min(entry_bytes_, 64U) / entry_bytes_ / 8;
    capacity_ = static_cast<std::uint32_t>(needed + std::max(spare, needed / 32));
    entries_ = grown(commands_, entries_, std::uint64_t{entry_count_} * entry_bytes_,
                     std::uint64_t{capacity_} * entry_bytes_);
    stamps_ = grown(commands_, stamps_, entry_count_ * sizeof(std::uint32_t),
                    capacity_ * sizeof(std::uint32_t));
  }
  if (const auto least_slots = needed * 10 / 7; least_slots > slot_count_) {
    slot_count_ = static_cast<std::uint32_t>(std::bit_ceil(least_slots));
    slots_ = nullptr;
    slots_ = allocate(commands_, slot_count_ * sizeof(abi::slot));
    launch(commands_, kernels_.entry("enter"), entry_count_, plan_for(0, entry_count_), entries_,
           slots_);
  }
}

abi::plan actor_table::plan_for(std::uint32_t first, std::uint32_t count) const {
  abi::plan sizes{};
  sizes.first = first;
  sizes.count = count;
  sizes.entry_words = entry_bytes_ / key_bytes;
  sizes.slot_mask = slot_count_ - 1;
  return sizes;
}

void actor_table::reset_counters() const {
  std::vector<std::uint32_t> values(counter_count_);
  values[abi::entries_made] = entry_count_;
  values[abi::actors_alive] = actor_count_;
  commands_.write(counters_, shared_bytes(std::move(values)));
}

void actor_table::start_round(abi::plan sizes, const any_kernel& run, const any_buffer& records,
                              const any_buffer& outbox, const any_buffer& answers) {
  reserve(sizes.count);
  sizes.entry_words = entry_bytes_ / key_bytes;
  sizes.slot_mask = slot_count_ - 1;
  const auto& next = next_.at_least(commands_, sizes.count * sizeof(std::uint32_t));
  const auto& chains = chains_.at_least(commands_, sizes.count * sizeof(abi::chain));
  reset_counters();
  launch(commands_, link_, sizes.count, sizes, records, entries_, slots_, next, chains);
  launch(commands_, order_, sizes.count, sizes, records, entries_, stamps_, slots_, next, chains,
         counters_);
  launch(commands_, run, sizes.count, sizes, records, next, chains, entries_, stamps_, outbox,
         answers, counters_);
}

task<std::vector<std::uint32_t>> actor_table::counted(std::chrono::milliseconds patience) {
  auto reading = commands_.download(buffer<std::uint32_t>(counters_)).within(patience);
  auto values = unwrap(co_await reading);
  entry_count_ = values[abi::entries_made];
  actor_count_ = values[abi::actors_alive];
  if (entry_count_ > capacity_ || actor_count_ > entry_count_) {
    co_return fail(errc::corrupt, "a handler has written over its partition's table");
  }
  co_return values;
}

void actor_table::spread(abi::plan sizes, shared_bytes model, const any_buffer& records) const {
  sizes.entry_words = entry_bytes_ / key_bytes;
  const auto on_device = allocate(commands_, model.size());
  commands_.write(on_device, std::move(model));
  launch(commands_, kernels_.entry("spread"), sizes.count, sizes, on_device, entries_, stamps_,
         records);
}

task<bytes> actor_table::state_of(std::uint64_t key) const {
  const buffer<std::byte> found(allocate(commands_, entry_bytes_));
  launch(commands_, kernels_.entry("peek"), 1, plan_for(0, 1), key, entries_, stamps_, slots_,
         found.reinterpret(dtype::opaque));
  co_return co_await commands_.download(found);
}

std::uint32_t actor_table::entries_a_slice(std::uint32_t size_bytes) const {
  return slice_bytes / std::max(size_bytes, entry_bytes_);
}

task<std::uint32_t> actor_table::count_changes(std::uint32_t since) {
  auto sizes = plan_for(0, entry_count_);
  sizes.saved_stamp = since;
  reset_counters();
  launch(commands_, collect_, (sizes.count + abi::collect_span - 1) / abi::collect_span, sizes,
         entries_, stamps_, nullptr, nullptr, counters_);
  const auto values = unwrap(co_await counted());
  co_return values[abi::states_collected] + values[abi::keys_collected];
}

task<table_content> actor_table::collect(std::uint32_t since, bool with_erased) {
  const auto expected = unwrap(co_await count_changes(since));
  const auto room = std::max(std::min(expected, entries_a_slice(entry_bytes_)), 1U);
  const auto step = expected <= room ? entry_count_ : room;
  const auto states_here = allocate(commands_, std::uint64_t{room} * entry_bytes_);
  const auto keys_here = allocate(commands_, std::uint64_t{room} * key_bytes);
  const auto states = std::make_shared<bytes>();
  const auto keys = std::make_shared<bytes>();
  states->reserve(std::uint64_t{expected} * entry_bytes_);
  for (std::uint32_t first = 0; expected != 0 && first < entry_count_; first += step) {
    auto sizes = plan_for(first, std::min(step, entry_count_ - first));
    sizes.saved_stamp = since;
    reset_counters();
    launch(commands_, collect_, (sizes.count + abi::collect_span - 1) / abi::collect_span, sizes,
           entries_, stamps_, states_here, keys_here, counters_);
    const auto values = unwrap(co_await counted());
    unwrap(co_await append(commands_, states_here,
                           std::size_t{values[abi::states_collected]} * entry_bytes_, states));
    unwrap(co_await append(commands_, keys_here,
                           with_erased ? std::size_t{values[abi::keys_collected]} * key_bytes : 0,
                           keys));
  }
  table_content content{static_cast<std::uint32_t>(states->size() / entry_bytes_),
                        static_cast<std::uint32_t>(keys->size() / key_bytes)};
  states->insert(states->end(), keys->begin(), keys->end());
  content.data = shared_bytes(states, *states);
  co_return content;
}

task<void> actor_table::restore(table_content content, std::uint32_t stamp,
                                const any_kernel* migration, std::uint32_t former_bytes) {
  const std::size_t stored_bytes = migration != nullptr ? former_bytes : entry_bytes_;
  if (content.data.size() !=
      (content.states * stored_bytes) + (std::size_t{content.erased} * key_bytes)) {
    throw bad_result({errc::corrupt, "a saved piece has the wrong size"});
  }
  if (entry_count_ == 0) { // At once, and with no memory to spare.
    reserve(content.states);
  }
  const auto step = entries_a_slice(static_cast<std::uint32_t>(stored_bytes));
  scratch_buffer stored;
  scratch_buffer migrated;
  for (std::uint32_t first = 0; first < content.states; first += step) {
    const auto count = std::min(step, content.states - first);
    reserve(count);
    auto from = stored.at_least(commands_, count * stored_bytes);
    commands_.write(from, content.data.slice(first * stored_bytes, count * stored_bytes));
    if (migration != nullptr) {
      const auto& to = migrated.at_least(commands_, std::uint64_t{count} * entry_bytes_);
      const auto report = allocate(commands_, sizeof(abi::failure_report));
      launch(commands_, *migration, count, count, from, to, report);
      const auto failure = unwrap(co_await failure_in(commands_, report, max_patience));
      if (failure) {
        std::uint64_t key = 0;
        std::memcpy(&key,
                    &content.data.span()[(first + (failure->head.key % count)) * stored_bytes],
                    sizeof key);
        throw bad_result(
            {errc::kernel_fault,
             fmt::format("the migration of the actor {} has failed: {}", key, cause_in(*failure))});
      }
      from = to;
    }
    auto sizes = plan_for(0, count);
    sizes.stamp = stamp;
    reset_counters();
    launch(commands_, kernels_.entry("restore"), count, sizes, from, entries_, stamps_, slots_,
           counters_);
    const auto before = entry_count_;
    unwrap(co_await counted());
    launch(commands_, kernels_.entry("enter"), entry_count_ - before,
           plan_for(before, entry_count_ - before), entries_, slots_);
  }
  for (std::uint32_t first = 0; first < content.erased; first += step) {
    auto sizes = plan_for(0, std::min(step, content.erased - first));
    sizes.stamp = stamp;
    const auto keys =
        content.data.slice((content.states * stored_bytes) + (std::size_t{first} * key_bytes),
                           std::size_t{sizes.count} * key_bytes);
    commands_.write(stored.at_least(commands_, keys.size()), keys);
    reset_counters();
    launch(commands_, kernels_.entry("erase"), sizes.count, sizes, stored.get(), entries_, stamps_,
           slots_, counters_);
    unwrap(co_await counted());
  }
}

task<protocol::projection> actor_table::project(any_kernel kernel, query_type value, bool with_keys,
                                                std::chrono::milliseconds patience) const {
  protocol::projection claims;
  if (actor_count_ == 0) {
    co_return claims;
  }
  // On a queue of its own, since a failure here costs the table nothing.
  const auto aside = commands_.device().queue();
  aside.wait(commands_.barrier());
  const auto values = allocate(aside, std::uint64_t{actor_count_} * value.size_bytes);
  const auto keys = with_keys ? allocate(aside, std::uint64_t{actor_count_} * key_bytes) : nullptr;
  const auto position =
      actor_count_ != entry_count_ ? allocate(aside, sizeof(std::uint32_t)) : nullptr;
  const auto report = allocate(aside, sizeof(abi::failure_report));
  launch(aside, kernel, entry_count_, entry_count_, entries_, stamps_, values, keys, position,
         report);
  const auto failure = unwrap(co_await failure_in(aside, report, patience));
  if (failure) {
    co_return fail(errc::kernel_fault,
                   fmt::format("the expression has failed: {}", cause_in(*failure)));
  }
  claims.values = aside.share(hosting::retyped(values, value.type));
  if (with_keys) {
    claims.keys = aside.share(hosting::retyped(keys, dtype::u64));
  }
  co_return claims;
}

} // namespace gpubridge::actors::swarms
