#include "gpu/cpu/runtime/services.hpp"

#include <chrono>
#include <cmath>

#include <fmt/core.h>

#include "gpu/cpu/runtime/device_heap.hpp"
#include "gpu/cpu/runtime/floats.hpp"
#include "gpu/cpu/runtime/race_check.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::operation;

fault describe_assertion(const service_call& call) {
  constexpr std::size_t max_bytes = 1000;
  const auto lane = first_lane(call.lanes);
  const auto text = [&](unsigned i) {
    return lane_reader(call, lane).read_text(call.argument(lane, i), max_bytes);
  };
  return {lane, fmt::format("failed the assertion '{}' at {}:{}", text(0), text(1),
                            call.argument(lane, 2))};
}

fault describe_absent_lane(const service_call& call) {
  const auto source = [&](unsigned lane) { return call.argument<std::uint32_t>(lane, 0); };
  abi::lane_mask strays = 0;
  for_each_lane(call.lanes, [&](unsigned lane) {
    strays |= (~call.argument<abi::lane_mask>(lane, 1) >> source(lane) & 1U) << lane;
  });
  const auto lane = first_lane(strays);
  return {lane, fmt::format("shuffled from lane {}, which is absent or not in the shuffle's mask",
                            source(lane))};
}

std::optional<fault> serve_heap(const service_call& call) {
  std::optional<fault> problem;
  for_each_lane(call.lanes, [&](unsigned lane) {
    const auto given = call.argument(lane, 0);
    if (call.request.what == abi::service::allocate) {
      call.set_result(lane, call.launch.heap.allocate(given));
    } else if (given != 0 && !problem && !call.launch.heap.release(given)) {
      problem = {lane, fmt::format("freed the address {:#x}, which malloc did not give or which "
                                   "was freed before",
                                   given)};
    }
  });
  return problem;
}

void serve_collective(const service_call& call) {
  const auto brought = call.get<abi::per_lane<std::uint64_t>>(0);
  for_each_lane(call.lanes, [&](unsigned lane) {
    const auto own = abi::lane_mask{1} << lane;
    const bool matches = call.request.what == abi::service::match;
    auto answer = matches ? own : static_cast<std::uint32_t>(brought[lane]);
    for_each_lane(
        static_cast<abi::lane_mask>(call.block.addresses[lane]) & ~own, [&](unsigned other) {
          if (!matches) {
            answer =
                combine_integers(call.request, answer, static_cast<std::uint32_t>(brought[other]));
          } else if (brought[other] == brought[lane]) {
            answer |= abi::lane_mask{1} << other;
          }
        });
    call.set<std::uint64_t>(lane, answer);
  });
}

template <class Real>
Real evaluate(const service_call& call, unsigned lane) {
  const auto x = [&](unsigned i) { return call.argument<Real>(lane, i); };
  switch (call.request.action) {
  case operation::add: return x(0) + x(1);
  case operation::multiply: return x(0) * x(1);
  case operation::multiply_add: return std::fma(x(0), x(1), x(2));
  case operation::divide: return x(0) / x(1);
  case operation::square_root: return std::sqrt(x(0));
  case operation::sin: return std::sin(x(0));
  default: return std::cos(x(0));
  }
}

void serve_computation(const service_call& call) {
  const rounding_scope rounding(call.request.mode);
  for_each_lane(call.lanes, [&](unsigned lane) {
    if (call.request.element_bytes == sizeof(float)) {
      call.set(lane, evaluate<float>(call, lane));
    } else {
      call.set(lane, evaluate<double>(call, lane));
    }
  });
}

} // namespace

std::optional<fault> serve(const service_call& call) {
  switch (call.request.what) {
  case abi::service::load:
  case abi::service::store: return serve_transfer(call);
  case abi::service::atomic: return serve_atomic(call);
  case abi::service::bad_load:
  case abi::service::bad_store: return serve_bad_access(call);
  case abi::service::trap: return fault{first_lane(call.lanes), "reached a trap"};
  case abi::service::stack_overflow:
    return fault{first_lane(call.lanes),
                 fmt::format("overflowed its stack of {} bytes", abi::stack_bytes)};
  case abi::service::bad_call:
    return fault{first_lane(call.lanes),
                 "went to an address that is no function with these parameters"};
  case abi::service::failed_assertion: return describe_assertion(call);
  case abi::service::print: return serve_print(call);
  case abi::service::allocate:
  case abi::service::release: return serve_heap(call);
  case abi::service::match:
  case abi::service::reduce: serve_collective(call); break;
  case abi::service::note_meeting:
    if (call.races != nullptr) {
      call.races->meet(call.warp, call.lanes, call.get<abi::per_lane<abi::lane_mask>>(0));
    }
    break;
  case abi::service::compute: serve_computation(call); break;
  case abi::service::matrix: return serve_matrix(call);
  case abi::service::absent_lane: return describe_absent_lane(call);
  case abi::service::clock:
    call.set(0,
             std::chrono::nanoseconds(std::chrono::steady_clock::now().time_since_epoch()).count());
    break;
  }
  return std::nullopt;
}

} // namespace gpubridge::gpu::cpu
