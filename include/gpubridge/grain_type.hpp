#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/placement.hpp>
#include <gpubridge/task.hpp>

namespace gpubridge {

class grain_context;

/// When the changes to a grain's fields and named buffers are committed.
enum class saving : std::uint8_t {
  /// By itself, between calls: within a second, or as soon as a tenth of the node's time allows.
  checkpoints,
  /// Before the call that made them is answered.
  every_call,
  /// By `grain_context::save`, on idleness and on a drain.
  on_request,
  /// Never: the type is a cache.
  never,
};

/// How the grains of one type run. Give every node that hosts the type the same.
struct grain_options {
  grain_needs needs{};
  /// Empty for `placement::best`, or `placement::prefer_local` for stateless workers.
  placement_policy placement{};
  /// How long without a call before the grain is saved and deactivated.
  std::chrono::milliseconds idle_time = std::chrono::minutes(15);
  /// Anything but 0 makes the type a stateless worker, with up to this many activations on each
  /// device. They take calls side by side whatever the key, and save nothing.
  unsigned workers = 0;
  gpubridge::saving saving = gpubridge::saving::checkpoints;
};

namespace detail {

struct invocation {
  shared_bytes arguments;
  unsigned max_depth = 0;
  /// Left empty by a method that fails as a whole.
  std::optional<result<bytes>> answer{};
};

struct grain_method {
  std::string name;
  /// Whether `run` takes more than one call.
  bool takes_span = false;
  task<void> (*run)(void* object, grain_context& self, std::span<invocation> calls) = nullptr;
  bool is_const = false;
  /// It runs beside the grain's turns.
  bool is_interleaved = false;
};

/// A grain's struct with its type erased. Any of these may throw; what the struct lacks is null.
struct grain_behaviour {
  std::function<std::shared_ptr<void>(grain_context&)> create;
  std::vector<grain_method> methods;
  task<void> (*on_activate)(void* object, grain_context& self) = nullptr;
  task<void> (*on_deactivate)(void* object, grain_context& self) = nullptr;
  /// Restoring gives the saved fields that the struct lacks, if any, and saving puts them back.
  result<bytes> (*save_fields)(const void* object, std::span<const std::byte> unknown) = nullptr;
  result<bytes> (*restore_fields)(void* object, std::span<const std::byte> saved) = nullptr;
  /// The struct has data members, but neither converts to JSON nor says that it saves none.
  bool would_lose_fields = false;
};

} // namespace detail

/// What a node needs to run grains of one type. `host` in <gpubridge/grain.hpp> makes it.
struct grain_type {
  std::string name;
  grain_options options;
  detail::grain_behaviour behaviour;
};

} // namespace gpubridge
