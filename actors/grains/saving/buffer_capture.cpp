#include "actors/grains/saving/buffer_capture.hpp"

#include <algorithm>

#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

namespace {

namespace hosting = client::hosting;

/// A file costs two waits for the disk. A record costs room in the store, which may be etcd.
constexpr std::uint64_t max_small_bytes = 16 << 10;
constexpr std::uint64_t max_small_total_bytes = 64 << 10;

/// Says of each buffer in turn whether it goes into the record.
class record_room {
public:
  bool take(std::uint64_t size_bytes) {
    const bool fits = size_bytes <= std::min(max_small_bytes, left_bytes_);
    left_bytes_ -= fits ? size_bytes : 0;
    return fits;
  }

private:
  std::uint64_t left_bytes_ = max_small_total_bytes;
};

/// Memory for a copy of each source, or none at all unless that leaves as much again free.
task<std::vector<any_buffer>> allocate_copies(const grain_snapshot& of, device where) {
  std::vector<any_buffer> copies;
  const auto memory = unwrap(co_await where.memory());
  const auto allowed = memory.quota_bytes - std::min(memory.own_bytes, memory.quota_bytes);
  if (2 * of.moved_bytes >
      std::min(memory.free_bytes, memory.quota_bytes != 0 ? allowed : UINT64_MAX)) {
    co_return copies;
  }
  const auto commands = where.queue();
  for (const auto& each : of.buffers) {
    if (each.source) {
      copies.push_back(commands.allocate(dtype::u8, each.size_bytes));
      unwrap(co_await copies.back().ready());
    }
  }
  co_return copies;
}

/// Queues nothing yet.
void list_buffers(grain_snapshot& into, const named_buffers& buffers, std::uint64_t launches,
                  const grain_state* last) {
  record_room room;
  into.buffers.reserve(buffers.all().size());
  for (const auto& [name, each] : buffers.all()) {
    const auto size_bytes = each.memory.size_bytes();
    auto& next = into.buffers.emplace_back(
        captured_buffer{name, each.memory.type(), size_bytes, each.version(launches)});
    if (room.take(size_bytes)) {
      next.content = std::make_shared<bytes>(size_bytes);
    } else if (last == nullptr || each.is_exposed() || !last->has_in_files(name, next.version)) {
      next.source.emplace(each.memory);
      into.holds_grain = true;
    }
    into.moved_bytes += next.content || next.source ? size_bytes : 0;
  }
}

future<void> read_with_other_grains(const grain_snapshot& of, const named_buffers& buffers,
                                    shared_reader& reader) {
  std::vector<shared_reader::read> reads;
  for (auto named = buffers.all().begin(); const auto& each : of.buffers) {
    if (const auto& memory = named++->second.memory; each.size_bytes != 0) {
      reads.push_back({memory, each.content});
    }
  }
  return reader.run(std::move(reads));
}

} // namespace

bool has_large_buffers(const named_buffers& buffers) {
  record_room room;
  return !std::ranges::all_of(buffers.all(), [&](const auto& named) {
    return room.take(named.second.memory.size_bytes());
  });
}

task<void> capture_buffers(grain_snapshot& into, const named_buffers& buffers,
                           grain_queue& commands, const grain_state& last, save_purpose purpose) {
  if (!into.is_fresh) {
    list_buffers(into, buffers, commands.launches(),
                 purpose <= save_purpose::answer ? &last : nullptr);
  }
  if (into.moved_bytes == 0 && commands.is_idle()) {
    co_return;
  }
  if (purpose >= save_purpose::departure && !into.holds_grain && commands.is_idle()) {
    auto reading = read_with_other_grains(into, buffers, *commands.home_device().reader);
    // The grain's own queue tells whether a failure is this grain's.
    if (const auto outcome = co_await reading; outcome) {
      co_return;
    }
  }
  const auto own = commands.get();
  std::vector<any_buffer> copies;
  if (into.holds_grain && purpose == save_purpose::checkpoint) {
    auto allocated = co_await allocate_copies(into, own.device());
    copies = std::move(allocated).value_or(std::vector<any_buffer>());
    into.holds_grain = copies.empty();
  }
  auto copy = copies.begin();
  auto named = buffers.all().begin();
  for (auto& each : into.buffers) {
    const auto& memory = named++->second.memory;
    if (each.content && each.size_bytes != 0) {
      hosting::enqueue_read(own, memory, each.content);
    } else if (each.source) {
      if (copy != copies.end()) {
        hosting::enqueue_copy(own, memory, each.source.emplace(*copy++));
      }
      // Any read makes the device check that the buffer has not been overrun.
      hosting::enqueue_read(own, memory, std::make_shared<bytes>(1));
    }
  }
  into.taken = commands.passed();
}

} // namespace gpubridge::actors
