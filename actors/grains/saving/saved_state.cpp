#include "actors/grains/saving/saved_state.hpp"

#include <algorithm>

#include "cluster/store/values.hpp"
#include "messages/codec.hpp"
#include "os/sealed.hpp"
#include "os/sha256.hpp"

namespace gpubridge::actors {

namespace {

/// Only for a record with reminders, which a release that would drop them must refuse.
constexpr os::file_format reminding_format{"state", 3};
constexpr os::file_format record_format{"state", 2};
/// The same without the last members.
constexpr os::file_format first_format{"state", 1};
constexpr std::uint64_t usual_part_bytes = std::uint64_t{8} << 20U;
/// Their names must fit in the record.
constexpr std::uint64_t max_parts = 2048;

bool adds_up(const saved_buffer& each) {
  if (each.parts.empty()) {
    return each.content.size() == each.size_bytes;
  }
  return each.content.empty() && each.size_bytes != 0 && each.part_bytes != 0 &&
         each.parts.size() == ((each.size_bytes - 1) / each.part_bytes) + 1;
}

bool is_sound(const saved_reminder& each) {
  constexpr std::int64_t latest_ms = std::int64_t{1} << 43U; // Within the reach of the clocks.
  return std::min({each.due_ms, each.planned_ms, each.every_ms}) >= 0 &&
         std::max({each.due_ms, each.planned_ms, each.every_ms}) < latest_ms;
}

os::file_format format_of(std::string_view record) {
  if (record.starts_with("gpubridge state 1 ")) {
    return first_format;
  }
  return record.starts_with("gpubridge state 2 ") ? record_format : reminding_format;
}

} // namespace

std::vector<std::string> saved_state::all_parts() const {
  auto names = large_fields.parts;
  for (const auto& each : buffers) {
    names.insert(names.end(), each.parts.begin(), each.parts.end());
  }
  return names;
}

saved_buffer plan_parts(std::string name, dtype type, std::uint64_t size_bytes) {
  return {std::move(name), type, size_bytes,
          usual_part_bytes * ((size_bytes / (usual_part_bytes * max_parts)) + 1)};
}

std::uint64_t size_of_part(const saved_buffer& plan, std::size_t index) {
  return std::min(plan.part_bytes, plan.size_bytes - (index * plan.part_bytes));
}

std::string to_record(const saved_state& state) {
  return os::seal(state.reminders.empty() ? record_format : reminding_format,
                  messages::encode(state));
}

result<saved_state> from_record(std::string_view record) {
  const auto payload = os::unseal(format_of(record), record);
  if (!payload) {
    return fail(payload.error().code, "its record in the cluster store " + payload.error().message);
  }
  auto state = net::from_stored<saved_state>(*payload);
  if (!state || !adds_up(state->large_fields) || !state->large_fields.content.empty() ||
      !std::ranges::all_of(state->buffers, adds_up) ||
      !std::ranges::all_of(state->reminders, is_sound)) {
    return fail(errc::corrupt, "its record in the cluster store is malformed");
  }
  return state;
}

net::reminder_time first_reminder_in(std::string_view record) {
  if (!record.starts_with("gpubridge state 3 ")) {
    return net::no_reminder;
  }
  const auto state = from_record(record);
  if (!state) {
    return {};
  }
  auto first = net::no_reminder;
  for (const auto& each : state->reminders) {
    first = std::min(first, each.due());
  }
  return first;
}

digest digest_of(std::span<const std::byte> content) {
  digest half{};
  os::sha256_hex(content).copy(half.data(), half.size());
  return half;
}

digest digest_of(saved_state& state) {
  auto history = std::exchange(state.history, {});
  const auto whole = digest_of(messages::encode(state));
  state.history = std::move(history);
  return whole;
}

} // namespace gpubridge::actors
