#pragma once

// What stands between the interpreter and the runtime's threads.
//
// No thread of the runtime ever takes the GIL, so none can deadlock with a Python thread, or touch
// an interpreter that has ended or was forked. They signal, and Python's own threads do the rest:
// they convert results, and let go of the arrays that the runtime has borrowed.

#include <chrono>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <string_view>

#include <nanobind/nanobind.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "client/async/admission.hpp"
#include "client/session/handle_access.hpp"

namespace gpubridge::python {

namespace nb = nanobind;

/// Lets go of the GIL while it lives. If a signal handler raises while its thread waits, the wait
/// ends, and the destructor throws that exception.
class gil_release final {
public:
  gil_release();
  gil_release(const gil_release&) = delete;
  gil_release& operator=(const gil_release&) = delete;
  ~gil_release() noexcept(false);

  bool is_interrupted() { return signals_.is_interrupted(); }

private:
  struct signal_check final : client::interruptible {
    bool is_interrupted() override;

    PyThreadState* thread = nullptr;
    bool has_raised = false;
  };

  signal_check signals_;
};

template <class Work>
auto without_gil(const Work& work) {
  const gil_release released;
  return work();
}

/// Python gets a subclass of `gpubridge.Error`.
[[noreturn]] void raise(errc code, std::string message);

/// The exception, not raised.
nb::object exception_for(const error& cause);

/// What is not UTF-8 is replaced.
nb::str text_of(std::string_view text);

std::chrono::milliseconds duration_of(double seconds);

/// Keeps `object` until the last copy goes, on any thread. `when_released` then runs there.
std::shared_ptr<void> hold(nb::object object, std::function<void()> when_released = {});

/// The bytes of a contiguous object, such as an array.
struct host_memory {
  enum class use : std::uint8_t { read, write };

  host_memory(nb::handle object, use wanted);

  /// Stops the object from being freed or resized.
  nb::object view;
  std::span<std::byte> range;
};

/// A NumPy array of bytes that takes them over.
nb::object array_of(bytes raw);

/// A future of any type. Its result is converted once, and can be taken any number of times.
class pending {
public:
  template <class T, class Convert>
  pending(future<T> answer, const Convert& convert)
      : core_(client::handle_access::core(answer).lock()),
        take_([kept = std::make_shared<future<T>>(std::move(answer)),
               convert = std::decay_t<Convert>(convert)]() -> nb::object {
          if constexpr (std::is_void_v<T>) {
            unwrap(kept->get());
            return convert();
          } else {
            return convert(unwrap(kept->get()));
          }
        }) {}

  template <class T>
  explicit pending(future<T> answer)
      : pending(std::move(answer), [](T value) { return nb::cast(std::move(value)); }) {}

  explicit pending(future<void> answer);

  detail::future_core& core() const { return *core_; }

  /// False if `seconds` pass first.
  bool wait(std::optional<double> seconds);
  /// It must be settled.
  nb::object take();

private:
  struct signal;

  std::shared_ptr<detail::future_core> core_;
  /// Holds the future, and so its cluster.
  std::function<nb::object()> take_;
  std::shared_ptr<signal> settled_;
  nb::object value_;
  std::optional<error> failure_;
};

/// Starts work without the GIL, since that may wait for room.
template <class Start, class... Convert>
pending start(const Start& work, const Convert&... convert) {
  return pending(without_gil(work), convert...);
}

/// Host data for the runtime to send, and a future that is ready when it has let go of the data.
std::pair<shared_bytes, pending> lend(nb::handle data, std::chrono::milliseconds timeout);

/// The same cluster, whose end, which may wait, does not hold the GIL.
cluster closing_without_gil(const cluster& opened);

void bind_interpreter(nb::module_& module);
void bind_arguments(nb::module_& module);
void bind_cluster(nb::module_& module);
void bind_queues(nb::module_& module);
void bind_collectives(nb::module_& module);
void bind_tensors(nb::module_& module);
void bind_arrays(nb::module_& module);
void bind_grains(nb::module_& module);
void bind_swarms(nb::module_& module);
void bind_embedded(nb::module_& module);

} // namespace gpubridge::python
