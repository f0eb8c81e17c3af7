#pragma once

// The exact rules of memory. Generated code comes here with whatever it could not show to be safe.

#include <mutex>

#include "gpu/cpu/runtime/services.hpp"

namespace gpubridge::gpu::cpu {

/// The addresses of one space.
struct area {
  abi::space where;
  std::byte* start;
  std::uint64_t first_address;
  std::uint64_t size_bytes;

  static area of(const service_call& call, abi::space where) {
    const auto& block = call.block;
    switch (where) {
    case abi::space::shared: return {where, block.shared, 0, block.shared_bytes};
    case abi::space::local: return {where, call.warp.local, 0, block.local_bytes};
    case abi::space::parameter: return {where, block.arguments, 0, block.argument_bytes};
    default:
      const bool writes =
          call.request.what == abi::service::store || call.request.what == abi::service::atomic;
      return {abi::space::global, block.global, block.global_address,
              writes ? block.global_bytes : block.readable_global_bytes};
    }
  }

  static area of_generic(const service_call& call, std::uint64_t address) {
    using enum abi::space;
    for (const auto where : {shared, local, parameter}) {
      if (address >> 32U == abi::window(where) >> 32U) {
        return of(call, where);
      }
    }
    return of(call, global);
  }

  /// Without the window that makes it generic.
  std::uint64_t own_form(std::uint64_t address) const {
    return where == abi::space::global ? address : address & 0xffff'ffffU;
  }

  bool holds(std::uint64_t address, unsigned access_bytes) const {
    const auto offset = address - first_address;
    return offset < size_bytes && access_bytes <= size_bytes - offset;
  }

  /// Whether this kind of access can be made here at all.
  bool takes(abi::service what) const {
    return what == abi::service::load ||
           where <= (what == abi::service::atomic ? abi::space::shared : abi::space::local);
  }

  std::byte* host_address(std::uint64_t address, unsigned lane) const {
    const auto offset = address - first_address;
    if (where != abi::space::local) {
      return start + offset;
    }
    const auto within = offset % abi::local_word_bytes;
    return start + (offset - within) * abi::warp_size + lane * abi::local_word_bytes + within;
  }
};

/// What is wrong with one lane's load, store or atomic, if anything. The race check hears of it.
[[gnu::noinline]] std::optional<fault> judge_access(const service_call& call, unsigned lane,
                                                    const area& in, std::uint64_t address,
                                                    unsigned size_bytes);

/// Held for each access of 128 bits at once, which not every processor can make.
std::mutex& wide_access_mutex();

/// Calls `visit` with each lane, its space and its host address, up to the first lane whose access
/// is not allowed. `offset` is added to every address.
template <class Function>
std::optional<fault> for_each_target(const service_call& call, unsigned size_bytes, Function visit,
                                     std::uint64_t offset = 0) {
  // Copies, which the compiler need not read again after each store.
  const auto request = call.request;
  const auto linear = call.block.linear;
  const bool checks_bounds = call.launch.bounds != nullptr;
  auto in = area::of(call, request.where);
  for (auto lanes = call.lanes; lanes != 0; lanes &= lanes - 1) {
    const auto lane = first_lane(lanes);
    auto address =
        linear.base + (request.form == abi::addressing::each ? call.block.addresses[lane] : 0);
    if (request.form == abi::addressing::linear) {
      address += lane * linear.stride + (lane > linear.last_unwrapped ? linear.wrap_step : 0);
    }
    if (request.where == abi::space::generic) {
      in = area::of_generic(call, address);
    }
    address = in.own_form(address + offset);
    if (checks_bounds || !in.holds(address, size_bytes) || address % size_bytes != 0 ||
        !in.takes(request.what)) [[unlikely]] {
      if (auto problem = judge_access(call, lane, area(in), address, size_bytes)) {
        return problem;
      }
    }
    visit(lane, in.where, in.host_address(address, lane));
  }
  return std::nullopt;
}

} // namespace gpubridge::gpu::cpu
