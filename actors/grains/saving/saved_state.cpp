#include "actors/grains/saving/saved_state.hpp"

#include <algorithm>

#include "cluster/store/values.hpp"
#include "messages/codec.hpp"
#include "os/sealed.hpp"
#include "os/sha256.hpp"

namespace gpubridge::actors {

namespace {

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

std::string to_record(const saved_state& state) {
  return os::seal(record_format, messages::encode(state));
}

result<saved_state> from_record(std::string_view record) {
  const bool is_first = record.starts_with("gpubridge state 1 ");
  const auto payload = os::unseal(is_first ? first_format : record_format, record);
  if (!payload) {
    return fail(payload.error().code, "its record in the cluster store " + payload.error().message);
  }
  auto state = net::from_stored<saved_state>(*payload);
  if (!state || !adds_up(state->large_fields) || !state->large_fields.content.empty() ||
      !std::ranges::all_of(state->buffers, adds_up)) {
    return fail(errc::corrupt, "its record in the cluster store is malformed");
  }
  return state;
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
