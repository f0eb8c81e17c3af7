#pragma once

// What generated code leaves to the runtime, which does it one lane at a time.

#include <bit>
#include <cstring>
#include <optional>
#include <string>

#include "gpu/cpu/abi.hpp"

namespace gpubridge::gpu::cpu {

struct fault {
  unsigned lane = 0;
  /// What the thread did, as in "reached a trap".
  std::string deed;
};

class bounds_check;
class device_heap;
class launch_output;
class race_check;

/// What the blocks of one launch share.
struct launch_services {
  device_heap& heap;
  launch_output& output;
  /// Null unless the kernel checks bounds.
  const bounds_check* bounds;
};

struct service_call {
  const launch_services& launch;
  abi::block_state& block;
  abi::warp_state& warp;
  abi::request request;
  abi::lane_mask lanes;
  /// Null unless the kernel is checked and has shared memory.
  race_check* races;

  /// Element `index` of the operands and results.
  template <class T>
  T get(std::size_t index) const {
    T element;
    std::memcpy(&element, &block.values[index * sizeof(T)], sizeof(T));
    return element;
  }

  template <class T>
  void set(std::size_t index, T element) const {
    std::memcpy(&block.values[index * sizeof(T)], &element, sizeof(T));
  }

  template <class T = std::uint64_t>
  T argument(unsigned lane, unsigned index) const {
    return get<T>(index * abi::warp_size + lane);
  }

  void set_result(unsigned lane, std::uint64_t result) const { set(lane, result); }
};

/// Reads generic addresses on behalf of one lane. After a bad one, everything reads as zeros.
class lane_reader {
public:
  lane_reader(const service_call& call, unsigned lane) : call_(&call), lane_(lane) {}

  template <class T>
  T read(std::uint64_t address) {
    std::array<char, sizeof(T)> bytes{};
    for (auto& each : bytes) {
      each = read_byte(address++);
    }
    return std::bit_cast<T>(bytes);
  }

  /// Up to a zero byte.
  std::string read_text(std::uint64_t address, std::size_t max_bytes);
  const std::optional<fault>& problem() const { return problem_; }

private:
  char read_byte(std::uint64_t address);

  const service_call* call_;
  unsigned lane_;
  std::optional<fault> problem_;
};

inline unsigned first_lane(abi::lane_mask lanes) {
  return static_cast<unsigned>(std::countr_zero(lanes));
}

template <class Function>
void for_each_lane(abi::lane_mask lanes, Function visit) {
  for (; lanes != 0; lanes &= lanes - 1) {
    visit(first_lane(lanes));
  }
}

/// As in "read 4 bytes at the shared address 0x10".
std::string describe_access(abi::service what, abi::space where, std::uint64_t address,
                            unsigned size_bytes);

std::optional<fault> serve(const service_call& call);

std::optional<fault> serve_transfer(const service_call& call);
std::optional<fault> serve_bad_access(const service_call& call);
std::optional<fault> serve_atomic(const service_call& call);
std::optional<fault> serve_print(const service_call& call);
std::optional<fault> serve_matrix(const service_call& call);

/// The bits that an atomic or a reduction leaves, given the old ones and its operand's. `Bits` is
/// an unsigned integer of 16, 32 or 64 bits.
template <class Bits>
Bits combine_integers(const abi::request& how, Bits old, Bits operand) {
  using signed_bits = std::make_signed_t<Bits>;
  const bool is_less = how.kind == abi::number::signed_integer
                           ? static_cast<signed_bits>(operand) < static_cast<signed_bits>(old)
                           : operand < old;
  switch (how.action) {
  case abi::operation::add: return static_cast<Bits>(old + operand);
  case abi::operation::min: return is_less ? operand : old;
  case abi::operation::max: return is_less ? old : operand;
  case abi::operation::bit_and: return old & operand;
  case abi::operation::bit_or: return old | operand;
  case abi::operation::bit_xor: return old ^ operand;
  case abi::operation::increment: return static_cast<Bits>(old >= operand ? 0 : old + 1);
  case abi::operation::decrement:
    return static_cast<Bits>(old == 0 || old > operand ? operand : old - 1);
  default: return operand;
  }
}

} // namespace gpubridge::gpu::cpu
