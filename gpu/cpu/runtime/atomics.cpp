#include <algorithm>
#include <cmath>
#include <utility>

#include "gpu/cpu/runtime/accesses.hpp"
#include "gpu/cpu/runtime/floats.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::number;
using abi::operation;
using abi::space;

/// One number, or two side by side.
[[gnu::noinline]] std::uint32_t combine_narrow(const abi::request& how, std::uint32_t old,
                                               std::uint32_t operand) {
  std::uint32_t found = 0;
  for (unsigned shift = 0; shift < how.element_bytes * 8U; shift += 16) {
    const auto a = narrow_value(how.kind, old >> shift);
    const auto b = narrow_value(how.kind, operand >> shift);
    const auto extreme = how.action == operation::min ? std::fmin(a, b) : std::fmax(a, b);
    found |= narrow_bits(how.kind, how.action == operation::add ? a + b : extreme) << shift;
  }
  return found;
}

/// PTX has floats in global memory flushed to zero.
template <class Real, class Bits>
Bits add_reals(space where, Bits old, Bits operand) {
  const auto flush = [&](Real x) {
    const bool tiny = sizeof x == 4 && where == space::global && std::fpclassify(x) == FP_SUBNORMAL;
    return tiny ? std::copysign(Real{0}, x) : x;
  };
  return std::bit_cast<Bits>(
      flush(flush(std::bit_cast<Real>(old)) + flush(std::bit_cast<Real>(operand))));
}

template <class Bits>
Bits combine(const service_call& call, unsigned lane, space where, Bits old) {
  const auto operand = call.get<Bits>(lane);
  if (call.request.action == operation::compare_exchange) {
    return old == operand ? call.argument<Bits>(lane, 1) : old;
  }
  if constexpr (sizeof(Bits) > 8) {
    return operand;
  } else {
    if constexpr (sizeof(Bits) > 2) {
      if (call.request.kind == number::floating) {
        return add_reals<std::conditional_t<sizeof(Bits) == 4, float, double>>(where, old, operand);
      }
    }
    if (call.request.kind > number::floating) {
      return static_cast<Bits>(combine_narrow(call.request, static_cast<std::uint32_t>(old),
                                              static_cast<std::uint32_t>(operand)));
    }
    return combine_integers(call.request, old, operand);
  }
}

/// For a word that no other thread of the host uses meanwhile.
template <class Bits>
void update_alone(const service_call& call, unsigned lane, space where, std::byte* memory) {
  auto& word = *reinterpret_cast<Bits*>(memory);
  call.set(lane, std::exchange(word, combine(call, lane, where, word)));
}

/// Unlike a loop around compare-and-swap, this takes a contended word only once.
template <class Bits>
void add_to_global(const service_call& call, std::atomic_ref<Bits> cell, abi::lane_mask lanes) {
  Bits total = 0;
  for_each_lane(lanes, [&](unsigned lane) { total += call.get<Bits>(lane); });
  auto old = cell.fetch_add(total);
  for_each_lane(lanes, [&](unsigned lane) {
    const auto own = call.get<Bits>(lane);
    call.set(lane, old);
    old += own;
  });
}

/// Applies these lanes' operands to one word of global memory in a single locked step.
template <class Bits>
void update_global(const service_call& call, std::byte* memory, abi::lane_mask lanes) {
  const std::atomic_ref cell(*reinterpret_cast<Bits*>(memory));
  if (call.request.action == operation::add && call.request.kind < number::floating) {
    add_to_global(call, cell, lanes);
    return;
  }
  abi::per_lane<Bits> seen;
  auto old = cell.load(std::memory_order_relaxed);
  Bits updated = 0;
  do {
    updated = old;
    for_each_lane(lanes, [&](unsigned lane) {
      seen[lane] = std::exchange(updated, combine(call, lane, space::global, updated));
    });
  } while (!cell.compare_exchange_weak(old, updated));
  for_each_lane(lanes, [&](unsigned lane) { call.set(lane, seen[lane]); });
}

template <class Bits>
[[gnu::flatten]] std::optional<fault> update(const service_call& call) {
  // Neighbouring lanes often name the same word, so they are gathered until one does not.
  std::byte* word = nullptr;
  abi::lane_mask gathered = 0;
  auto problem =
      for_each_target(call, sizeof(Bits), [&](unsigned lane, space where, std::byte* memory) {
        if (where == space::shared) {
          update_alone<Bits>(call, lane, where, memory);
          return;
        }
        if (gathered != 0 && memory != word) {
          update_global<Bits>(call, word, std::exchange(gathered, 0));
        }
        word = memory;
        gathered |= abi::lane_mask{1} << lane;
      });
  if (gathered != 0) {
    update_global<Bits>(call, word, gathered);
  }
  return problem;
}

std::optional<fault> update_wide(const service_call& call) {
  using bits = std::array<std::uint64_t, 2>;
  const std::lock_guard lock(wide_access_mutex());
  return for_each_target(call, sizeof(bits), [&](unsigned lane, space where, std::byte* memory) {
    update_alone<bits>(call, lane, where, memory);
  });
}

} // namespace

std::optional<fault> serve_atomic(const service_call& call) {
  constexpr std::array updates{update<std::uint16_t>, update<std::uint32_t>, update<std::uint64_t>,
                               update_wide};
  return updates[std::countr_zero(call.request.element_bytes) - 1](call);
}

} // namespace gpubridge::gpu::cpu
