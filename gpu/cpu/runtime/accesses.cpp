#include "gpu/cpu/runtime/accesses.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "gpu/cpu/runtime/bounds_check.hpp"
#include "gpu/cpu/runtime/race_check.hpp"

namespace gpubridge::gpu::cpu {
namespace {

using abi::service;
using abi::space;

std::string_view name_of(space where) {
  constexpr std::string_view names[] = {"generic", "global", "shared", "local", "parameter"};
  return names[static_cast<std::size_t>(where)];
}

std::optional<std::string> find_flaw(const service_call& call, const area& in,
                                     std::uint64_t address, unsigned size_bytes) {
  const bool is_widened = call.block.is_widened;
  if (in.where == space::global && call.launch.bounds != nullptr && !is_widened) {
    if (auto flaw = call.launch.bounds->judge(address, size_bytes, call.block.origins)) {
      return flaw;
    }
  }
  // Shared memory has room up to the end of its last word.
  if (!in.holds(address, is_widened && in.where == space::shared ? 1 : size_bytes)) {
    return in.where == space::global ? "is outside the device's memory"
                                     : fmt::format("is outside the {} bytes of {} memory",
                                                   in.size_bytes, name_of(in.where));
  }
  if (address % abi::required_alignment(in.where, size_bytes) != 0) {
    return "is misaligned";
  }
  if (!in.takes(call.request.what)) {
    return call.request.what == service::atomic ? "atomics cannot reach" : "is read-only";
  }
  return std::nullopt;
}

/// The size is a constant so that each copy is one instruction, and so is never torn.
template <unsigned Size>
[[gnu::flatten]] std::optional<fault> transfer(const service_call& call) {
  const unsigned spacing = call.request.form == abi::addressing::single ? 0 : Size;
  const bool loads = call.request.what == service::load;
  auto* const values = call.block.values.data();
  const auto move = [loads](std::byte* memory, std::byte* held, std::size_t size_bytes) {
    std::memcpy(loads ? held : memory, loads ? memory : held, size_bytes);
  };
  return for_each_target(call, Size, [=](unsigned lane, space where, std::byte* memory) {
    auto* const held = values + lane * spacing;
    if (where != space::local) {
      move(memory, held, Size);
      return;
    }
    for (unsigned done = 0; done < Size; done += abi::local_word_bytes) {
      move(memory + done * abi::warp_size, held + done, std::min(Size, abi::local_word_bytes));
    }
  });
}

} // namespace

std::string describe_access(service what, space where, std::uint64_t address, unsigned size_bytes) {
  constexpr std::string_view verbs[] = {"read", "wrote", "atomically changed"};
  return fmt::format("{} {} byte{} at the {} address {:#x}", verbs[static_cast<std::size_t>(what)],
                     size_bytes, size_bytes == 1 ? "" : "s", name_of(where), address);
}

std::optional<fault> judge_access(const service_call& call, unsigned lane, const area& in,
                                  std::uint64_t address, unsigned size_bytes) {
  if (const auto flaw = find_flaw(call, in, address, size_bytes)) {
    return fault{lane, describe_access(call.request.what, in.where, address, size_bytes) +
                           ", which " + *flaw};
  }
  if (call.races == nullptr || in.where > space::shared) {
    return std::nullopt;
  }
  return call.races->note(call, lane, in.where, in.host_address(address, lane), size_bytes);
}

std::mutex& wide_access_mutex() {
  static std::mutex mutex;
  return mutex;
}

std::optional<fault> serve_transfer(const service_call& call) {
  constexpr std::array transfers{transfer<1>,
                                 transfer<2>,
                                 transfer<4>,
                                 transfer<8>,
                                 transfer<16>,
                                 transfer<32>,
                                 transfer<abi::max_access_bytes>};
  const unsigned element_bytes = call.request.element_bytes;
  const auto lock =
      element_bytes > 8 ? std::unique_lock(wide_access_mutex()) : std::unique_lock<std::mutex>();
  return transfers[std::countr_zero(element_bytes * call.request.elements)](call);
}

std::optional<fault> serve_bad_access(const service_call& call) {
  auto tried = call;
  tried.request.what = call.request.what == service::bad_load ? service::load : service::store;
  const auto try_at = [&](std::uint64_t offset) {
    return for_each_target(
        tried, call.request.element_bytes * call.request.elements,
        [](unsigned, space, std::byte*) {}, offset);
  };
  const auto problem = try_at(0);
  return problem
             ? problem
             : try_at(call.get<std::uint32_t>(0))
                   .value_or(fault{first_lane(call.lanes), "made an access that is out of bounds"});
}

char lane_reader::read_byte(std::uint64_t address) {
  const auto in = area::of_generic(*call_, address);
  if (!problem_) {
    auto reading = *call_;
    reading.request.what = service::load;
    reading.block.origins = 0;
    reading.block.is_widened = false;
    reading.block.how_strong = abi::strength::plain;
    problem_ = judge_access(reading, lane_, in, in.own_form(address), 1);
  }
  return problem_ ? '\0' : static_cast<char>(*in.host_address(in.own_form(address), lane_));
}

std::string lane_reader::read_text(std::uint64_t address, std::size_t max_bytes) {
  std::string text;
  for (char next = 0; text.size() < max_bytes && (next = read_byte(address++)) != 0;) {
    text += next;
  }
  return text;
}

} // namespace gpubridge::gpu::cpu
