#include "actors/transfer/nccl/nccl_calls.hpp"

#include <algorithm>
#include <functional>

#include <fmt/core.h>

#include "messages/exchange_plan.hpp"

namespace gpubridge::actors {

namespace {

using gpu::libraries::nccl_call;
using messages::combiner;
using messages::exchange_kind;
using verb = nccl_call::verb;

std::byte* start_of(const exchange_end& end, std::size_t range) {
  return static_cast<std::byte*>(end.memory[range]->native_pointer(end.part->ranges[range].offset));
}

verb verb_of(const messages::exchange_leg& leg) {
  return leg.is_outgoing ? verb::send : verb::receive;
}

} // namespace

std::string nccl_objection(const exchange_end& end) {
  const auto& part = *end.part;
  if (!messages::combines(part.kind)) {
    return "";
  }
  const auto type = part_of(part.type);
  const bool is_extreme = part.op == combiner::min || part.op == combiner::max;
  if (!gpu::libraries::is_nccl_type(type) || (type != part.type && part.op == combiner::product)) {
    return fmt::format("NCCL has no such arithmetic for {}", to_string(part.type));
  }
  if (is_floating(type) && is_extreme) {
    return "NCCL's min and max pass over a NaN";
  }
  if (!is_floating(type) && part.op == combiner::mean) {
    return "NCCL's mean of integers can overflow";
  }
  const auto is_misaligned = [&](const auto& range) { return range.offset % size_of(type) != 0; };
  return std::ranges::any_of(part.ranges, is_misaligned) ? "a buffer is not aligned for its type"
                                                         : "";
}

std::vector<nccl_call> nccl_calls_of(const exchange_end& end, void* source) {
  const auto& part = *end.part;
  const auto type = messages::combines(part.kind) ? part_of(part.type) : dtype::u8;
  std::vector<nccl_call> calls;
  const auto add = [&](verb does, const void* from, void* to, std::uint64_t size_bytes,
                       std::uint32_t peer) {
    if (size_bytes != 0) {
      calls.push_back({does, from, to, size_bytes / size_of(type), type, part.op, peer});
    }
  };
  for (std::size_t index = 0; const auto& leg : part.legs) {
    add(verb_of(leg), start_of(end, index), start_of(end, index), part.ranges[index].size_bytes,
        leg.peer);
    ++index;
  }
  if (part.kind == exchange_kind::gather || part.kind == exchange_kind::scatter) {
    return calls;
  }
  std::byte* const from = start_of(end, 0);
  std::byte* const to = start_of(end, 1);
  const auto size_bytes = part.ranges[0].size_bytes;
  const auto share_bytes = size_bytes / part.members;
  const auto& parts = part.part_bytes;
  const bool are_equal = std::ranges::adjacent_find(parts, std::not_equal_to()) == parts.end();
  const bool gathers = part.kind == exchange_kind::all_gather;
  switch (part.kind) {
  case exchange_kind::broadcast: add(verb::broadcast, from, to, size_bytes, part.root); break;
  case exchange_kind::reduce: add(verb::reduce, from, to, size_bytes, part.root); break;
  case exchange_kind::all_reduce: add(verb::all_reduce, from, to, size_bytes, 0); break;
  case exchange_kind::all_to_all:
    for (std::uint32_t peer = 0; peer < part.members; ++peer) {
      const auto offset = peer * share_bytes;
      const auto sent_bytes = peer == part.rank ? 0 : share_bytes;
      add(verb::send, static_cast<std::byte*>(source) + offset, nullptr, sent_bytes, peer);
      add(verb::receive, nullptr, to + offset, sent_bytes, peer);
    }
    break;
  default:
    if (are_equal) {
      gathers ? add(verb::all_gather, from + (part.rank * share_bytes), to, share_bytes, 0)
              : add(verb::reduce_scatter, from, to, share_bytes, 0);
      break;
    }
    for (std::uint64_t root = 0, offset = 0; root < part.members; offset += parts[root++]) {
      add(gathers ? verb::broadcast : verb::reduce, from + offset, gathers ? to + offset : to,
          parts[root], static_cast<std::uint32_t>(root));
    }
  }
  return calls;
}

} // namespace gpubridge::actors
