#pragma once

// Many small items through kernels. A kernel here is `code(in, out, count, arguments...)`, and runs
// with a thread for each item. Its further arguments are values and replicated arrays.

#include <chrono>
#include <functional>
#include <variant>
#include <vector>

#include <gpubridge/cluster.hpp>

namespace gpubridge {

/// How items are cut and dealt.
struct batch_options {
  /// The most that go to a device together.
  std::size_t items = 65'536;
  /// Whether a batch may run again on another device, when its own is lost.
  bool is_repeatable = false;
  device_filter devices{};
};

/// When a batch leaves, and how many may be under way. A count of 0 fails the stream with
/// `errc::invalid_argument`.
struct stream_options {
  batch_options batch{.items = 4096};
  /// How long an item waits for its batch to fill.
  std::chrono::milliseconds max_age{10};
  /// With this many between the producer and the end of the sink, the producer waits.
  std::size_t batches_in_flight = 8;
};

namespace detail {

struct kernel_stage {
  any_kernel code;
  element in;
  element out;
  std::vector<shard_argument> arguments;
};

struct reduce_stage {
  element in;
  reduce_op op = reduce_op::sum;
  bytes (*pack)(const scalar&) = nullptr;
};

using host_stage = std::function<bytes(const bytes&)>;
using stage = std::variant<kernel_stage, reduce_stage, host_stage>;

future<bytes> run_batch(const cluster& nodes, kernel_stage work, shared_bytes items,
                        const batch_options& options);

} // namespace detail

/// Deals `items` to the devices, each of which gets more as it finishes, and gives the results in
/// order, or the first failure.
template <device_value In, device_value Out, class... Parameters>
future<std::vector<Out>>
batch(const cluster& nodes, const kernel<const In*, Out*, std::size_t, Parameters...>& code,
      std::vector<In> items, const batch_options& options = {},
      const std::type_identity_t<detail::shard_argument_for<Parameters>>&... arguments) {
  return detail::run_batch(
             nodes,
             {code, detail::element_of<In>(), detail::element_of<Out>(), {arguments.given...}},
             shared_bytes(std::move(items)), options)
      .transform(detail::values_in<Out>);
}

/// The producer's end of a pipeline. The first failure of any stage ends it for good. Dropping its
/// last handle flushes it, except while an exception passes. A thread that runs actors does not
/// wait for that, so there the stages must own what they use.
class any_stream : public detail::handle<client::stream_state> {
public:
  any_stream(const cluster& nodes, detail::element in, std::vector<detail::stage> stages,
             const stream_options& options);

  /// Of the items that it takes.
  dtype type() const;

  /// When the stream is full, a plain thread waits. On one that runs actors the items are refused
  /// with `errc::overloaded`, unless it waited for `credit`.
  result<void> push_bytes(std::span<const std::byte> items) const;

  /// Ready when there is room for another push.
  future<void> credit() const;

  /// Sends off the batch that is filling. Ready when the sink has had all items so far.
  future<void> flush() const;
};

/// A stream whose items the C++ compiler checks. `push` copies them, and is otherwise as
/// `push_bytes`.
template <device_value In>
class stream : public any_stream {
public:
  using any_stream::any_stream;

  result<void> push(const In& item) const { return push(std::span(&item, 1)); }
  result<void> push(std::span<const In> items) const { return push_bytes(std::as_bytes(items)); }
};

/// Stages that turn batches of `In` into batches of `Out`. Several batches are under way at once,
/// so uploads, kernels and downloads overlap, and data stays on its device from one kernel to the
/// next. Each member gives a new pipeline, and nothing runs until `into`.
template <device_value In, device_value Out = In>
class pipeline {
public:
  explicit pipeline(cluster nodes, stream_options options = {})
      : cluster_(std::move(nodes)), options_(std::move(options)) {}

  /// An item for each, made on a device.
  template <device_value Next, class... Parameters>
  pipeline<In, Next>
  launch(const kernel<const Out*, Next*, std::size_t, Parameters...>& code,
         const std::type_identity_t<detail::shard_argument_for<Parameters>>&... arguments) const {
    return with<Next>(detail::kernel_stage{
        code, detail::element_of<Out>(), detail::element_of<Next>(), {arguments.given...}});
  }

  /// One value for each batch.
  template <reduce_op Op>
  pipeline<In, reduce_result<Op, Out>> reduce(reduce_tag<Op> /*op*/) const {
    using value = reduce_result<Op, Out>;
    return with<value>(detail::reduce_stage{detail::element_of<Out>(), Op, [](const scalar& found) {
                                              return detail::bytes_of(found.as<value>());
                                            }});
  }

  /// `function(std::vector<Out>)` gives a vector of any length. It runs on the stream's own thread,
  /// for one batch after the other, and may block or throw.
  template <class Function,
            class Next = typename std::invoke_result_t<Function&, std::vector<Out>>::value_type>
  pipeline<In, Next> on_host(Function function) const {
    return with<Next>(
        detail::host_stage([function = std::move(function)](const bytes& items) mutable {
          const auto made = function(detail::values_in<Out>(items));
          const auto raw = std::as_bytes(std::span(made));
          return bytes(raw.begin(), raw.end());
        }));
  }

  /// Starts it. `sink(std::vector<Out>)` is the last stage on the host.
  template <class Sink>
  stream<In> into(Sink sink) const {
    auto stages = stages_;
    stages.emplace_back(detail::host_stage([sink = std::move(sink)](const bytes& items) mutable {
      sink(detail::values_in<Out>(items));
      return bytes();
    }));
    return {cluster_, detail::element_of<In>(), std::move(stages), options_};
  }

private:
  template <device_value, device_value>
  friend class pipeline;

  template <class Next>
  pipeline<In, Next> with(detail::stage next) const {
    pipeline<In, Next> longer(cluster_, options_);
    longer.stages_ = stages_;
    longer.stages_.push_back(std::move(next));
    return longer;
  }

  cluster cluster_;
  stream_options options_;
  std::vector<detail::stage> stages_;
};

} // namespace gpubridge
