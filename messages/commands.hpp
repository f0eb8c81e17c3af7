#pragma once

// What a client tells a device grain, and what the grain says of a queue.
//
// The client picks every id, so no command waits for an answer. Ids count only within one
// connection: nobody can name another client's memory, and what a connection made ends with it.

#include <chrono>
#include <compare>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <variant>
#include <vector>

#include <gpubridge/bytes.hpp>
#include <gpubridge/dtype.hpp>
#include <gpubridge/launch.hpp>
#include <gpubridge/shared_buffer.hpp>

#include "messages/arrays.hpp"
#include "messages/compile_job.hpp"

namespace gpubridge::messages {

using request_id = std::uint64_t;
/// Names a buffer, a program, a kernel, a command list or a queue. Never 0.
using resource_id = std::uint64_t;
/// Unlike a resource's, it means the same on every connection, and so cannot be guessed. Never 0.
using event_id = std::uint64_t;

/// The most data in one message that crosses a socket, so that other traffic gets between.
inline constexpr std::uint64_t chunk_bytes = std::uint64_t{256} << 10U;
/// A chunk with all that its message adds.
inline constexpr std::uint64_t chunk_frame_bytes = chunk_bytes + 256;

struct buffer_range {
  resource_id buffer = 0;
  std::uint64_t offset = 0;
  std::uint64_t size_bytes = 0;
};

enum class argument_form : std::uint8_t {
  plain,
  null,         ///< Eight bytes of zeros, which only a pointer takes.
  has_pointers, ///< A buffer of pointers, or a value with pointers in it.
};

struct launch_argument {
  dtype type = dtype::opaque;
  /// A buffer, or, with the id 0, the next `size_bytes` of the launch's values.
  buffer_range range;
  /// What an opaque type consists of, or what a buffer of pointers leads to.
  dtype scalar = dtype::opaque;
  argument_form form = argument_form::plain;
  /// A parameter that may write to it does not take it.
  bool is_read_only = false;
};

/// A place among a step's values, which the node fills with the address of `target`.
struct pointer_use {
  std::uint64_t offset = 0;
  buffer_range target;
};

/// A launch's argument that the node encodes. It travels as a struct with one pointer, at its
/// start.
struct tensor_use {
  /// Indices into the launch's `arguments` and `pointers`.
  std::uint32_t argument = 0;
  std::uint32_t pointer = 0;
  dtype type = dtype::opaque;
  tensor_layout layout;
};

struct write_step {
  buffer_range to;
  shared_bytes data;
};

struct read_step {
  buffer_range from;
  /// Reads the 8 bytes of the device's clock instead of a buffer.
  bool clock = false;
  /// Within one process, where the device puts the data instead of sending it.
  std::span<std::byte> destination{};
  std::shared_ptr<void> destination_owner{};

  static constexpr std::size_t sent_members = 2;
};

struct copy_step {
  buffer_range from;
  buffer_range to;
};

struct launch_step {
  resource_id kernel = 0;
  launch_shape shape;
  std::vector<launch_argument> arguments;
  bytes values;
  std::vector<pointer_use> pointers{};
  /// In the order of their arguments.
  std::vector<tensor_use> tensors{};
};

/// Somebody waits for the steps so far: report them without waiting for later ones. Progress
/// does not count marks.
struct mark_step {};

struct fill_step {
  buffer_range to;
  bytes pattern;
};

/// Counts as one step, however long its list.
struct replay_step {
  resource_id list = 0;
  bytes scalars;
};

struct native_step {
  std::vector<buffer_range> buffers;
  std::function<result<void>(void*, std::span<void* const>)> work{};

  static constexpr std::size_t sent_members = 1;
};

/// Runs a native function of the node's. Its arguments are laid out like a launch's.
struct call_step {
  std::string function;
  std::vector<launch_argument> arguments;
  bytes values;
};

/// Writes values with addresses in them to a variable, or to a table that holds their buffers.
struct assign_step {
  buffer_range to;
  bytes values;
  std::vector<pointer_use> pointers;
  /// For a variable, the types of the buffers that `pointers` lead to.
  std::vector<launch_argument> target_types{};
};

/// Fills a buffer from an array file. Its checksum comes back like the data of a read.
struct load_step {
  buffer_range to;
  std::string path;
  /// As in `file_facts`. Empty where the checksum alone decides.
  std::string fingerprint;
  std::uint64_t first_row = 0;
  /// What an earlier load of these rows gave.
  std::optional<std::uint64_t> checksum{};
  file_format format{};
  /// Where the client puts the checksum.
  std::shared_ptr<std::uint64_t> found_checksum{};

  static constexpr std::size_t sent_members = 6;
};

/// A part in the writing of a file by several devices. One queue begins a hidden draft, each writes
/// its share, and one commits it. The draft is removed when any of those queues closes.
struct save_step {
  enum class phase : std::uint8_t { begin, write, commit };

  phase does = phase::write;
  std::string path;
  /// The same for all the steps of one file, and not to be guessed.
  std::uint64_t draft = 0;
  /// To begin, the size of the file. To write, the place of `from` in it.
  std::uint64_t offset = 0;
  /// To begin, the file's first bytes. With none, the queue only takes on the draft's removal.
  std::string header{};
  /// To write, the data, and 8 bytes that get the checksum which a load of it will have.
  buffer_range from{};
  buffer_range checksum{};
};

/// A device in one run of a node.
struct device_address {
  std::string node;
  std::uint64_t incarnation = 0;
  std::uint32_t device = 0;
};

/// Reaches an event. An event exists on its device from its first mention until `drop_event`.
struct signal_step {
  event_id event = 0;
};

/// Which failures of an event fail a queue that waits for it.
enum class wait_rule : std::uint8_t { any_failure, unknown_outcome, no_failure };

inline bool fails_waiter(wait_rule rule, const result<void>& reached) {
  return !reached && rule != wait_rule::no_failure &&
         (rule == wait_rule::any_failure || reached.error().work == outcome::unknown);
}

struct wait_step {
  event_id event = 0;
  wait_rule rule = wait_rule::any_failure;
  /// Where the event is, unless it is on this device.
  std::optional<device_address> source{};
};

struct exchange_part;

/// One member's step in an exchange; see exchange.hpp.
struct exchange_step {
  /// The same for all its members, and not to be guessed. Within a list it is the loop's.
  std::uint64_t id = 0;
  std::shared_ptr<const exchange_part> part;
};

/// One member's step in a loop over a list. Counts as one step.
struct repeat_step {
  resource_id list = 0;
  /// A new resource, for `query_rounds`.
  resource_id counter = 0;
  std::uint64_t at_most = 0;
  /// It ends each round.
  exchange_step vote;
};

using queue_step = std::variant<write_step, read_step, copy_step, launch_step, mark_step, fill_step,
                                replay_step, native_step, assign_step, load_step, signal_step,
                                wait_step, exchange_step, repeat_step, call_step, save_step>;

/// Whether it involves other queues. Such steps have windows and limits of their own, so that those
/// that wait leave room for the work that they wait for.
inline bool is_joint(const queue_step& step) {
  return std::holds_alternative<signal_step>(step) || std::holds_alternative<wait_step>(step) ||
         std::holds_alternative<exchange_step>(step) || std::holds_alternative<repeat_step>(step);
}

/// The values of a launch, a call or an assignment, a fill's pattern or a replay's scalars; null
/// for other steps.
template <class Step>
auto* values_of(Step& step) {
  auto* launch = std::get_if<launch_step>(&step);
  auto* fill = std::get_if<fill_step>(&step);
  auto* replay = std::get_if<replay_step>(&step);
  if (launch != nullptr) {
    return &launch->values;
  }
  if (auto* call = std::get_if<call_step>(&step)) {
    return &call->values;
  }
  if (auto* assign = std::get_if<assign_step>(&step)) {
    return &assign->values;
  }
  if (fill != nullptr) {
    return &fill->pattern;
  }
  return replay != nullptr ? &replay->scalars : nullptr;
}

struct enqueue {
  resource_id queue = 0;
  queue_step step;
};

struct open_queue {
  resource_id queue = 0;
  /// It is for one end of a copy that another queue has been given.
  bool is_helper = false;
};

struct abort_queue {
  resource_id queue = 0;
  error cause;
};

/// How deep tables may lead to tables.
inline constexpr unsigned max_table_depth = 32;

struct allocate {
  resource_id buffer = 0;
  std::uint64_t size_bytes = 0;
  /// For a table, the buffers that it leads to. They live as long as it does.
  std::vector<resource_id> holds{};
  /// As `gpu::memory::expect_overwrite`.
  bool is_overwritten = false;
};

struct define_program {
  resource_id program = 0;
  std::shared_ptr<const compile_job> job;
  /// Unless 0, the client may have a second job, from its nvcc. The reply is `done` once the first
  /// has compiled or the program has gone. It is a `compile_failure` if the first does not compile
  /// or is null, and all that needs the program then waits for `revise_program`.
  request_id report_to = 0;
};

struct revise_program {
  resource_id program = 0;
  /// Null to fail the program with `failure`.
  std::shared_ptr<const compile_job> job;
  std::shared_ptr<const error> failure{};
};

struct define_kernel {
  resource_id kernel = 0;
  resource_id program = 0;
  std::string entry;
  /// The program is a second build of its source, made for this one template instance. Its
  /// variables would not be the ones that the user writes, so it must have none.
  bool separate_build = false;
};

struct define_variable {
  resource_id buffer = 0;
  resource_id program = 0;
  std::string name;
  /// The type that the client takes it for.
  launch_argument view{};
};

/// Gives up a resource. Steps that were sent before still have it.
struct release {
  resource_id resource = 0;
};

/// Asks for a reply once a buffer exists, or a program or a kernel is loaded.
struct await_resource {
  request_id request = 0;
  resource_id resource = 0;
  /// Keeps a kernel loaded, and asks for its native handle. Only a client in the process may.
  bool pin = false;

  static constexpr std::size_t sent_members = 2;
};

/// A part of a replay's scalars, and its place among the `values_of` a step.
struct slot_use {
  std::uint32_t from_offset = 0;
  std::uint32_t to_offset = 0;
  std::uint32_t size_bytes = 0;
};

struct recorded_step {
  /// A launch, a call, a copy, a fill or, in the list of a loop, an exchange.
  queue_step step;
  std::vector<slot_use> slots;
};

struct define_list {
  resource_id list = 0;
  std::vector<recorded_step> steps;
};

/// Unlike an id, it means the same on every connection.
struct share_token {
  std::uint64_t high = 0;
  std::uint64_t low = 0;

  friend auto operator<=>(const share_token&, const share_token&) = default;
};

inline share_token token_of(const shared_buffer& claim) {
  return {claim.token[0], claim.token[1]};
}

struct offer_share {
  share_token token;
  resource_id buffer = 0;
  std::chrono::milliseconds keep_for{};
  /// The end of the work that fills it, on this device.
  event_id filled = 0;
};

/// For an event that no step reaches: its queue has failed at the client, or is another client's.
struct settle_event {
  event_id event = 0;
  std::optional<error> failure{};
};

struct drop_event {
  event_id event = 0;
};

struct adopt_share {
  resource_id buffer = 0;
  share_token token;
};

/// As `gpu::device::borrow`. Only a client in the node's process can give the memory.
struct borrow_memory {
  resource_id buffer = 0;
  std::uint64_t size_bytes = 0;
  void* pointer = nullptr;
  std::shared_ptr<void> owner{};

  static constexpr std::size_t sent_members = 2;
};

/// Answered with `memory_statistics`.
struct query_memory {
  request_id request = 0;
};

/// Answered with `round_count`.
struct query_rounds {
  request_id request = 0;
  resource_id counter = 0;
};

using command = std::variant<enqueue, open_queue, abort_queue, allocate, define_program,
                             define_kernel, define_variable, release, await_resource, define_list,
                             offer_share, settle_event, adopt_share, query_memory, revise_program,
                             drop_event, query_rounds, borrow_memory>;

struct device_command {
  /// An index into the node's devices.
  std::uint32_t device = 0;
  command body;
};

/// The data of a queue's next read, sent before the progress that covers it.
struct read_data {
  resource_id queue = 0;
  shared_bytes data;
};

struct queue_progress {
  resource_id queue = 0;
  /// The steps that have succeeded since the queue was opened.
  std::uint64_t completed = 0;
  /// Where set, no later step will.
  std::optional<error> failure{};
  /// What its kernels have printed since the last report.
  std::string output{};
  /// With a failure, the steps that need nothing more of other queues, nor others of them.
  std::uint64_t passed = 0;
};

/// The rounds of a loop that one member knows all members to have completed.
struct round_count {
  std::uint64_t rounds = 0;
};

} // namespace gpubridge::messages
