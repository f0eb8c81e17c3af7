#pragma once

// A device, the compiler, a grain, a stream or a swarm as an ordinary actor of the application's
// own CAF system. docs/messages.md has the rules, and typed.hpp has typed handles.

#include <algorithm>
#include <cstdint>
#include <cstring>
#include <functional>
#include <string>
#include <type_traits>
#include <vector>

#include <caf/actor.hpp>
#include <caf/actor_system_config.hpp>
#include <caf/config.hpp>
#include <caf/error.hpp>
#include <caf/type_id.hpp>

#include <gpubridge/cluster.hpp>
#include <gpubridge/stream.hpp>
#include <gpubridge/swarm.hpp>

namespace gpubridge::msg {

/// A request of any other version is refused with `errc::protocol`.
inline constexpr std::uint32_t protocol_version = 1;

// Replies.

/// Success with no value.
struct done {};

/// Valid for the actor that asked, until it sends `release` or ends.
struct kernel_handle {
  std::uint64_t id = 0;
  kernel_info info{};
};

/// The same.
struct buffer_handle {
  std::uint64_t id = 0;
  dtype type = dtype::opaque;
  std::uint64_t size_bytes = 0;
};

/// Values as their bits, since CAF's own serializer alters some floats.
struct data {
  dtype type = dtype::opaque;
  bytes bits{};

  template <device_value T>
  static data of(const std::vector<T>& values) {
    const auto raw = std::as_bytes(std::span(values));
    return {dtype_of<T>, {raw.begin(), raw.end()}};
  }

  template <device_value T>
  std::vector<T> as() const {
    std::vector<T> values(bits.size() / sizeof(T));
    std::copy_n(bits.begin(), values.size() * sizeof(T),
                std::as_writable_bytes(std::span(values)).begin());
    return values;
  }
};

/// What one actor sends another to give it a buffer.
struct claim {
  shared_buffer buffer{};
};

/// The compiler's answer.
struct built {
  compiled_code code{};
  cache_level cache = cache_level::miss;
};

/// A grain's answer, for `from_cbor`.
struct answer {
  bytes value{};
};

/// The context of each `caf::error` that a device gives; see `to_error`.
struct failure {
  error cause{};
};

// Requests. `version` is the sender's, and a device refuses any but its own.

/// Gives a `kernel_handle`.
struct compile {
  source code{};
  std::string entry{};
  std::uint32_t version = protocol_version;
};

/// Gives a `buffer_handle` of zeros.
struct allocate {
  dtype type = dtype::opaque;
  std::uint64_t count = 0;
  std::uint32_t version = protocol_version;
};

/// Gives a `buffer_handle`.
struct upload {
  data values{};
  std::uint32_t version = protocol_version;
};

/// Gives `done`.
struct write {
  buffer_handle to{};
  std::uint64_t offset_bytes = 0;
  data values{};
  std::uint32_t version = protocol_version;
};

/// A buffer, or a value.
struct argument {
  argument() = default;
  argument(const buffer_handle& memory) : buffer(memory.id) {}

  template <device_value T>
  argument(const T& scalar) : value{dtype_of<T>, bytes(sizeof(T))} {
    std::memcpy(value.bits.data(), &scalar, sizeof(T));
  }

  std::uint64_t buffer = 0;
  data value{};
};

/// Gives `done` once the kernel has run.
struct launch {
  kernel_handle kernel{};
  launch_shape shape{};
  std::vector<argument> arguments{};
  std::uint32_t version = protocol_version;
};

/// Gives `data`: as many of `max_bytes` as the buffer has from the offset on.
struct download {
  buffer_handle from{};
  std::uint64_t offset_bytes = 0;
  std::uint64_t max_bytes = UINT64_MAX;
  std::uint32_t version = protocol_version;
};

/// Gives a `claim`.
struct share {
  buffer_handle buffer{};
  std::chrono::milliseconds keep_for = std::chrono::minutes(1);
  std::uint32_t version = protocol_version;
};

/// Gives a `buffer_handle`, once the buffer is ready.
struct adopt {
  claim given{};
  std::uint32_t version = protocol_version;
};

/// Frees the buffer or the kernel with this id, and gives `done`.
struct release {
  std::uint64_t id = 0;
  std::uint32_t version = protocol_version;
};

/// Cancels the sender's queue, which may have failed, opens another, and gives `done`.
struct new_queue {
  std::uint32_t version = protocol_version;
};

/// To the compiler; gives `built`. Devices then find that code in the cluster's cache.
struct build {
  source code{};
  build_request what{};
  std::uint32_t version = protocol_version;
};

/// To a grain; gives an `answer`. The arguments come from `cbor_arguments`.
struct call {
  std::string method{};
  bytes arguments{};
  std::uint32_t version = protocol_version;
};

/// To a stream, or from one to its subscriber; gives `done` when the receiver has room for more.
struct items {
  data values{};
  std::uint32_t version = protocol_version;
};

/// To a swarm, with one message for each key, or none at all. It gives `done` once they are on
/// their way, which waits while the swarm has no room.
struct tell {
  std::string handler{};
  std::vector<std::uint64_t> keys{};
  data messages{};
  std::uint32_t version = protocol_version;
};

/// The same, but it gives the answers as `data`. Their type comes from `value_type_of`.
struct ask {
  std::string handler{};
  std::vector<std::uint64_t> keys{};
  data messages{};
  value_type answer{};
  std::uint32_t version = protocol_version;
};

/// As `tell`, to every actor.
struct broadcast {
  std::string handler{};
  data message{};
  std::uint32_t version = protocol_version;
};

/// To a swarm; gives `done` as `swarm::flush` is ready. It also fails if a request has been refused
/// since the one before.
struct flush {
  std::uint32_t version = protocol_version;
};

/// Call it before each actor system that carries these messages starts.
void register_types(caf::actor_system_config& config);

/// An actor for the best device that matches. It ends with its last handle, or by an exit message.
caf::actor spawn_device(caf::actor_system& system, const cluster& nodes,
                        const device_filter& filter = {});

/// An actor for the cluster's compiler pool. It ends as that of a device does.
caf::actor spawn_compiler(caf::actor_system& system, const cluster& nodes);

/// An actor for a grain, wherever that is. It ends as that of a device does.
caf::actor spawn_grain(caf::actor_system& system, const any_grain& grain);

/// An actor that feeds a stream with the `items` that it is sent. Empty ones flush it.
caf::actor spawn_feed(caf::actor_system& system, const any_stream& target);

/// An actor that sends to a swarm through that handle. It ends as that of a device does.
caf::actor spawn_swarm(caf::actor_system& system, const swarm& target);

namespace detail {

/// A function that requests `items` of `receiver`, and blocks until it answers `done`.
std::function<result<void>(data)> sender_to(caf::actor receiver);

} // namespace detail

/// A sink for `pipeline::into`. The stream waits for the answer to each batch, and fails with an
/// error.
inline auto subscriber(caf::actor receiver) {
  return [send = detail::sender_to(std::move(receiver))](const auto& values) {
    unwrap(send(data::of(values)));
  };
}

/// A device's own error, or CAF's in its terms.
error to_error(const caf::error& failed);

namespace detail {

/// Each message crosses CAF's wire as one string, in gpubridge's encoding.
template <class Message>
struct wire_form {
  static std::string pack(const Message& from);
  /// A request that cannot be read keeps a `version` that its receiver refuses.
  static void unpack(const std::string& packed, Message& into);
};

} // namespace detail

} // namespace gpubridge::msg

// The ids 7401 to 7463 are kept for these.
// clang-format off
#define GPUBRIDGE_DETAIL_MESSAGES(X) \
  X(done) X(kernel_handle) X(buffer_handle) X(data) X(claim) X(failure) X(compile) X(allocate) \
  X(upload) X(write) X(launch) X(download) X(share) X(adopt) X(release) X(new_queue) X(answer) \
  X(call) X(items) X(build) X(built) X(tell) X(ask) X(broadcast) X(flush)
// clang-format on

#define GPUBRIDGE_ADD_TYPE_ID(name) CAF_ADD_TYPE_ID(gpubridge_messages, (gpubridge::msg::name))
CAF_BEGIN_TYPE_ID_BLOCK(gpubridge_messages, 7401)
GPUBRIDGE_DETAIL_MESSAGES(GPUBRIDGE_ADD_TYPE_ID)
CAF_END_TYPE_ID_BLOCK(gpubridge_messages)
#undef GPUBRIDGE_ADD_TYPE_ID

namespace gpubridge::msg {

namespace detail {

template <class T>
concept message = caf::type_id<T>::value >= caf::id_block::gpubridge_messages::begin &&
                  caf::type_id<T>::value < caf::id_block::gpubridge_messages::end;

} // namespace detail

// The seam's one public part: the application's compiler has to see it.
#if CAF_MAJOR_VERSION >= 1

template <class Inspector, detail::message Message>
bool inspect(Inspector& f, Message& value) {
  auto packed = Inspector::is_loading ? std::string() : detail::wire_form<Message>::pack(value);
  const bool sound = f.apply(packed);
  if constexpr (Inspector::is_loading) {
    detail::wire_form<Message>::unpack(packed, value);
  }
  return sound;
}

#else

template <class Inspector, detail::message Message>
typename Inspector::result_type inspect(Inspector& f, Message& value) {
  if constexpr (Inspector::reads_state) {
    auto packed = detail::wire_form<Message>::pack(value);
    return f(packed);
  } else {
    std::string packed;
    auto verdict = f(packed);
    detail::wire_form<Message>::unpack(packed, value);
    return verdict;
  }
}

#endif

} // namespace gpubridge::msg
