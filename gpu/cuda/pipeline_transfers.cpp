// How a `pipeline` moves data between the host and the device.
//
// A large transfer goes directly if its host memory is pinned, and else through staging slots. That
// is decided for each piece, so a transfer does not wait while its memory is being pinned.

#include <algorithm>
#include <utility>

#include "gpu/cuda/pipeline.hpp"
#include "gpu/memory/margins.hpp"

namespace gpubridge::gpu::cuda {
namespace {

/// Up to this size, one copy of a buffer with its guards is quicker than three.
constexpr std::uint64_t max_whole_read_bytes = std::uint64_t{16} << 10U;
constexpr std::size_t max_slots_held = 4;
constexpr std::size_t staging_alignment = 256;

/// A smaller transfer is not worth pinning for.
constexpr std::size_t min_direct_bytes = std::size_t{64} << 10U;
constexpr std::size_t max_direct_piece_bytes = std::size_t{16} << 20U;

/// A large piece counts as several calls, so that their limit also bounds what a cancel waits for.
std::size_t calls_for(std::size_t direct_bytes) {
  return 1 + ((direct_bytes - 1) / (std::size_t{512} << 10U));
}

host_pins::verdict find_route(staging_area& staging, std::span<const std::byte> host) {
  return host.size() >= min_direct_bytes ? staging.pins().ask(host) : host_pins::verdict{};
}

/// A transfer counts by the way that its last piece took.
void note_route(context& gpu, const host_pins::verdict& route) {
  if (route.is_pinned) {
    gpu.paths().note_use(messages::fast_path::pinned_memory);
  } else if (!route.refusal.empty()) {
    gpu.paths().note_fallback(messages::fast_path::pinned_memory, route.refusal);
  }
}

bool has_open_wait(std::span<const operation> issued) {
  return std::ranges::any_of(issued, [](const operation& each) {
    const auto* wait = std::get_if<wait_operation>(&each);
    return wait != nullptr && !wait->point->is_reached();
  });
}

} // namespace

std::span<std::byte> pipeline::stage(segment& next, std::size_t wanted_bytes) {
  if (next.slot == nullptr) {
    next.slot = slots_held_ < max_slots_held ? staging_.take(launches_in_flight_ > 0) : nullptr;
    if (next.slot == nullptr) {
      return {};
    }
    ++slots_held_;
  }
  const std::span room(next.slot + next.slot_used_bytes,
                       std::min(wanted_bytes, staging_area::slot_bytes - next.slot_used_bytes));
  next.slot_used_bytes +=
      (room.size() + staging_alignment - 1) / staging_alignment * staging_alignment;
  return room;
}

pipeline::step pipeline::advance_transfer(std::size_t piece_bytes, std::size_t total_bytes) {
  transferred_bytes_ += piece_bytes;
  if (transferred_bytes_ < total_bytes) {
    return step::needs_new_segment;
  }
  transferred_bytes_ = 0;
  return step::done;
}

result<pipeline::step> pipeline::add(segment& next, const write_operation& write) {
  const auto rest = write.data.span().subspan(transferred_bytes_);
  const CUdeviceptr destination = write.to->address() + write.offset + transferred_bytes_;
  const auto route = find_route(staging_, write.data.span());
  const auto advance = [&](std::size_t piece_bytes) {
    if (piece_bytes == rest.size()) {
      note_route(gpu_, route);
    }
    return advance_transfer(piece_bytes, write.data.size());
  };
  if (route.is_pinned) {
    // It would overtake them.
    if (!next.uploads.empty()) {
      return step::needs_new_segment;
    }
    const auto piece = rest.first(std::min(rest.size(), max_direct_piece_bytes));
    return send(destination, piece).map([&] {
      next.calls += calls_for(piece.size());
      return advance(piece.size());
    });
  }
  const bool is_inline =
      next.uploads.empty() && next.slot_used_bytes + rest.size() <= host_copier::max_inline_bytes;
  // What has been issued gets its event first, and so does not wait for the copier.
  if (!is_inline && next.uploads.empty() && next.calls > 0) {
    return step::needs_new_segment;
  }
  const auto room = stage(next, rest.size());
  if (room.empty()) {
    return step::needs_new_segment;
  }
  if (is_inline) {
    gpu_.copy_unless_lost(room.data(), rest);
    if (const auto sent = send(destination, room); !sent) {
      return fail(sent.error());
    }
  } else {
    next.uploads.push_back({{rest.first(room.size()), room.data()}, destination});
  }
  ++next.calls;
  return advance(room.size());
}

result<void> pipeline::send(CUdeviceptr to, std::span<const std::byte> staged) {
  return gpu_.check(gpu_.api().cuMemcpyHtoDAsync(to, staged.data(), staged.size(), stream_),
                    "copy from the host");
}

result<void> pipeline::fetch(segment& next, std::span<std::byte> room, CUdeviceptr from) {
  return gpu_
      .check(gpu_.api().cuMemcpyDtoHAsync(room.data(), from, room.size(), stream_),
             "copy to the host")
      .map([&] { ++next.calls; });
}

result<pipeline::step> pipeline::add(segment& next, const read_operation& read) {
  const bool is_guarded = read.from->is_guarded();
  if (is_guarded && read.from->size_bytes() <= max_whole_read_bytes) {
    return read_with_guards(next, read);
  }
  const auto rest = read.destination.subspan(transferred_bytes_);
  const CUdeviceptr source = read.from->address() + read.offset + transferred_bytes_;
  const auto route = find_route(staging_, read.destination);
  const auto advance = [&](std::size_t piece_bytes) {
    if (piece_bytes == rest.size()) {
      note_route(gpu_, route);
      owed_check_ = is_guarded ? read.from.get() : nullptr;
    }
    return advance_transfer(piece_bytes, read.destination.size());
  };
  if (route.is_pinned) {
    // The driver cannot take the copy back. So nothing ahead of it may take long, fail the queue,
    // or have the same memory still to fill.
    const auto piece = rest.first(std::min(rest.size(), max_direct_piece_bytes));
    const auto holds_it_up = [&](const segment& ahead) {
      return ahead.launches > 0 || !ahead.checks.empty() || !ahead.readings.empty() ||
             (ahead.completes && has_open_wait(*ahead.completes)) ||
             std::ranges::any_of(ahead.deliveries,
                                 [&](const host_copy& each) { return each.writes_to(piece); });
    };
    const bool is_first = in_flight_.empty() && next.calls == 0;
    if (!is_first && (holds_it_up(next) || std::ranges::any_of(in_flight_, holds_it_up) ||
                      has_open_wait(std::span(*batch_).first(next_operation_)))) {
      return step::needs_new_segment;
    }
    return staging_.reads().start(stream_, piece, source, read.destination_owner).map([&] {
      next.calls += calls_for(piece.size());
      return advance(piece.size());
    });
  }
  const auto room = stage(next, rest.size());
  if (room.empty()) {
    return step::needs_new_segment;
  }
  return fetch(next, room, source).map([&] {
    next.deliveries.push_back({room, rest.data()});
    return advance(room.size());
  });
}

result<pipeline::step> pipeline::read_with_guards(segment& next, const read_operation& read) {
  const std::uint64_t size_bytes = read.from->size_bytes();
  const auto room = stage(next, size_bytes + 2 * guard_bytes);
  if (room.size() < size_bytes + 2 * guard_bytes) {
    return step::needs_new_segment;
  }
  return fetch(next, room, read.from->address() - guard_bytes).map([&] {
    next.checks.push_back({room.data(), room.last(guard_bytes).data(), size_bytes});
    next.deliveries.push_back({room.subspan(guard_bytes + read.offset, read.destination.size()),
                               read.destination.data()});
    return step::done;
  });
}

/// The guards are read after the data, so that damage in between is seen too.
result<pipeline::step> pipeline::add_owed_check(segment& next) {
  const auto room = stage(next, 2 * guard_bytes);
  if (room.size() < 2 * guard_bytes) {
    return step::needs_new_segment;
  }
  const memory& source = *std::exchange(owed_check_, nullptr);
  const auto before = room.first(guard_bytes);
  const auto after = room.last(guard_bytes);
  return fetch(next, before, source.address() - guard_bytes)
      .and_then([&] { return fetch(next, after, source.address() + source.size_bytes()); })
      .map([&] {
        next.checks.push_back({before.data(), after.data(), source.size_bytes()});
        return step::done;
      });
}

} // namespace gpubridge::gpu::cuda
