#pragma once

// What a node's actors may do with a client's handles, beyond the public API. They are clients of
// the devices, and include nothing of the client but this folder and its futures.

#include <functional>
#include <memory>
#include <string>

#include <gpubridge/cluster.hpp>

#include "client/hosting/buffer_use.hpp"
#include "client/hosting/queue_observer.hpp"
#include "client/hosting/work_tally.hpp"
#include "messages/protocol.hpp"

namespace gpubridge::client::hosting {

// The cluster.

device device_at(const cluster& client, std::uint64_t incarnation, std::uint32_t index);
/// The same client, whose calls to grains are those of another caller: they have their own order,
/// flushes and `errc::rolled_back`. Handles with the same `caller` are one caller.
cluster as_caller(const cluster& client, std::size_t caller);
/// The same for a grain: its calls bear its name, and buffers come to its device.
cluster as_grain(const cluster& client, std::size_t caller, std::string name, const device& home);
/// The calls of such a client that have not ended.
std::uint64_t open_calls_of(const cluster& grain);
/// Asks one node, and follows no answer.
future<messages::grain_location> locate_at(const cluster& client, const node_info& member,
                                           messages::locate_grain wanted);
/// For callers that take over from each other, and whose calls must keep one order. Each calls this
/// before its first call, which then ends all earlier tickets; and it takes a ticket only if
/// `is_current()` afterwards, which any thread may ask. Calling this again replaces that function.
void succeed_other_callers(const any_grain& callee, std::function<bool()> is_current);
/// The store's latest revision in any answer that the client has had from a grain, or 0.
std::int64_t revision_heard_of(const cluster& client);
/// Its calls to grains that have not ended, and its dropped streams that still have items.
std::uint64_t open_work(const cluster& client);
std::uint64_t calls_begun(const cluster& client);
/// Sets those two of its `work_tally`.
void set_stopping(const cluster& client, bool is_finishing, bool awaits_store);
/// Its calls and streams that have been cut off since this was last asked.
work_tally::losses take_losses(const cluster& client);
/// Fails all its work, though it still has handles.
void close(const cluster& client);

// Kernels.

/// Compiles it for that device, without loading it.
future<kernel_info> describe(const any_kernel& code, const device& where);

// Buffers.

/// Shared by all the slices of a buffer.
std::shared_ptr<buffer_use> use_of(const any_buffer& memory);
/// Null for a value.
std::shared_ptr<buffer_use> use_of(const argument& given);
/// Which buffer it is a slice of, and where.
messages::buffer_range range_of(const any_buffer& memory);
bool is_on(const any_buffer& memory, const device& where);
/// Fails for one that holds addresses, which would outlive their buffers. It takes none afterwards.
result<void> keep_savable(const any_buffer& memory);
/// The bytes of a whole buffer, as elements of `type`.
any_buffer retyped(const any_buffer& whole, dtype type);
/// Before it is handed out: launching with it, writing to it and `keep_savable` fail with `cause`.
void mark_as_missing(const any_buffer& memory, error cause);
/// Whether its allocation has succeeded. Nothing is logged if it has not.
future<bool> is_allocated(const any_buffer& made);

/// A claim on a buffer that neither side will change, so it is not exposed by that.
shared_buffer lend_unchanging(const any_buffer& memory);
/// That buffer as a read-only one on `home`. It is copied only if it is on another device.
future<any_buffer> borrow_unchanging(const cluster& client, const shared_buffer& claim,
                                     const device& home);

// Commands that do not count in a `buffer_use`, as those of a save and a restore must not.

void enqueue_read(const queue& commands, const any_buffer& from, const std::shared_ptr<bytes>& to);
void enqueue_write(const queue& commands, const any_buffer& to, shared_bytes data);
void enqueue_copy(const queue& commands, const any_buffer& from, const any_buffer& to);

// Queues.

/// A failure is in sight once the queue's owner has been given it.
enum class queue_health : std::uint8_t { idle, working, crowded, failed_in_sight, failed_unseen };

queue_health health_of(const queue& commands);
/// Before the queue is used.
void observe(const queue& commands, std::weak_ptr<queue_observer> observer);
/// Likewise. `on_change` hears, under a lock, when the device has begun and ended its work.
void watch_work(const queue& commands, std::function<void(bool is_busy)> on_change);
bool is_only_handle(const queue& commands);
/// Like a flush, but it brings no failure into sight.
future<void> passed(const queue& commands);
void bring_failure_into_sight(const queue& commands);

} // namespace gpubridge::client::hosting
