#include "client/arrays/partition.hpp"

#include <algorithm>
#include <map>
#include <numeric>

#include <fmt/core.h>

#include "client/arrays/reduction/partial.hpp"
#include "client/session/device_state.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::client {

namespace {

/// So that a tile starts on a 16-byte boundary within any shard, whatever the elements.
constexpr std::uint64_t fine_unit_rows = 16;
/// With fewer, shards that end with a tile would be too uneven.
constexpr std::uint64_t coarse_units_a_device = 8;

std::uint64_t weight_of(const device_info& device) {
  return std::max(device.compute_units, 1U);
}

std::uint64_t divide_up(std::uint64_t amount, std::uint64_t unit) {
  return (amount / unit) + (amount % unit != 0 ? 1 : 0);
}

} // namespace

result<std::vector<std::uint64_t>> deal_rows(std::span<const device_info> devices,
                                             std::uint64_t rows, std::uint64_t row_bytes,
                                             std::uint64_t unit) {
  const auto room_of = [&](std::size_t index) {
    return devices[index].memory_bytes / std::max<std::uint64_t>(row_bytes, 1) / unit;
  };
  // Those that fill up first go first, and leave the others more.
  std::vector<std::size_t> order(devices.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::sort(order, {}, [&](std::size_t index) {
    return std::pair(room_of(index) / weight_of(devices[index]), index);
  });
  std::uint64_t weight_left = 0;
  std::uint64_t memory_bytes = 0;
  for (const auto& each : devices) {
    weight_left += weight_of(each);
    memory_bytes += each.memory_bytes;
  }
  std::vector<std::uint64_t> dealt(devices.size());
  auto units_left = divide_up(rows, unit);
  for (const auto index : order) {
    const auto weight = weight_of(devices[index]);
    const auto fair = (units_left / weight_left * weight) +
                      divide_up(units_left % weight_left * weight, weight_left);
    dealt[index] = std::min(fair, room_of(index));
    units_left -= dealt[index];
    weight_left -= weight;
  }
  if (units_left != 0) {
    return fail(errc::out_of_memory,
                fmt::format("{} rows of {} bytes do not fit the {} bytes of {} devices", rows,
                            row_bytes, memory_bytes, devices.size()));
  }
  for (auto& count : dealt) {
    count = std::min(count * unit, rows);
    rows -= count;
  }
  return dealt;
}

result<std::shared_ptr<partition>> partition::plan(const cluster& owner, const sharding& how,
                                                   std::uint64_t rows, std::size_t element_bytes,
                                                   bool favours_spread) {
  const auto devices = device_choice(owner, how.devices).current();
  if (auto cause = handle_access::state(devices.front())->node->closed_by();
      cause && devices.front().info().name.empty()) {
    return fail(std::move(*cause));
  }
  std::vector<device_info> facts;
  facts.reserve(devices.size());
  for (const auto& each : devices) {
    facts.push_back(each.info());
  }
  const auto row_bytes = saturating_product(how.row_length, element_bytes);
  const auto coarse = std::max(tile_bytes / std::gcd(tile_bytes, row_bytes), fine_unit_rows);
  const bool is_fine = (favours_spread || how.row_length > 1) &&
                       rows / coarse < coarse_units_a_device * devices.size();
  return deal_rows(facts, rows, row_bytes, is_fine ? fine_unit_rows : coarse)
      .map([&](const std::vector<std::uint64_t>& dealt) {
        std::vector<slot> slots;
        for (std::uint64_t first = 0, index = 0; index < dealt.size(); first += dealt[index++]) {
          if (dealt[index] != 0 || (rows == 0 && index == 0)) {
            slots.push_back({first, dealt[index], devices[index]});
          }
        }
        return of(owner, how.devices, std::move(slots));
      });
}

std::shared_ptr<partition> partition::of(const cluster& owner, const device_filter& devices,
                                         std::vector<slot> slots) {
  static std::mutex guard;
  static std::multimap<std::uint64_t, std::weak_ptr<partition>> by_rows;
  static std::size_t tidy_at = 0;
  std::vector<std::shared_ptr<partition>> others; // Destroyed outside the lock.
  const std::scoped_lock lock(guard);
  const auto rows = slots.back().first_row + slots.back().rows;
  for (auto [each, end] = by_rows.equal_range(rows); each != end; ++each) {
    if (const auto& other = others.emplace_back(each->second.lock());
        other && other->is_like(devices, slots)) {
      return other;
    }
  }
  if (by_rows.size() >= tidy_at) {
    std::erase_if(by_rows, [](const auto& each) { return each.second.expired(); });
    tidy_at = 2 * (by_rows.size() + 8);
  }
  auto made = std::make_shared<partition>(owner, devices, std::move(slots));
  by_rows.emplace(rows, made);
  return made;
}

bool partition::is_like(const device_filter& devices, std::span<const slot> slots) {
  const auto fields = [](const device_filter& of) {
    return std::tie(of.name, of.node, of.min_memory_bytes, of.speaks);
  };
  const std::scoped_lock lock(mutex_);
  return fields(devices) == fields(filter_) &&
         std::ranges::equal(slots_, slots, [](const slot& own, const slot& other) {
           return own.moves == 0 && own.rows == other.rows &&
                  handle_access::state(own.where) == handle_access::state(other.where);
         });
}

std::shared_ptr<partition> partition::failed(const cluster& owner, std::uint64_t rows,
                                             const error& cause) {
  return std::make_shared<partition>(
      owner, device_filter{},
      std::vector<slot>{{0, rows, device({device_state::failed(cause), nullptr})}});
}

partition::slot partition::at(std::size_t index) {
  const std::scoped_lock lock(mutex_);
  auto& wanted = slots_[index];
  if (const auto cause = handle_access::state(wanted.where)->node->closed_by();
      cause && is_loss(cause->code) && !wanted.where.info().name.empty()) {
    move(wanted, *cause);
  }
  return wanted;
}

bool partition::move_after(std::size_t index, const slot& used, const error& cause) {
  const std::scoped_lock lock(mutex_);
  if (slots_[index].moves == used.moves && is_loss(cause.code) && !used.where.info().name.empty()) {
    move(slots_[index], cause);
  }
  return slots_[index].moves != used.moves;
}

void partition::move(slot& lost, const error& cause) {
  choice_.mark_lost(lost.where, cause);
  lost.where = std::ranges::min(choice_.current(), {}, [this](const device& each) {
    std::uint64_t rows = 0;
    for (const auto& other : slots_) {
      rows += device_choice::is_same(other.where, each) ? other.rows : 0;
    }
    return rows / weight_of(each.info());
  });
  ++lost.moves;
  lost.cause = cause;
}

} // namespace gpubridge::client
