#include "python/binding/interpreter.hpp"

#include <cerrno>
#include <cmath>
#include <condition_variable>
#include <mutex>

#include <sys/eventfd.h>
#include <unistd.h>

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include "os/fork.hpp"
#include "os/spin.hpp"

namespace gpubridge::python {

namespace {

using namespace nb::literals;

/// An interpreter that is exiting ends a daemon thread that asks for the GIL, by unwinding it. That
/// would abort the process from within C++, so the thread sleeps until the end instead.
void take_gil(PyThreadState* thread) {
  try {
    PyEval_RestoreThread(thread);
  } catch (...) {
    while (true) {
      ::pause();
    }
  }
}

/// The objects that the runtime has let go of, until a Python thread does so too.
class released_objects {
public:
  static released_objects& own() { return os::per_process<released_objects>(); }

  void add(PyObject* object) {
    const std::scoped_lock lock(mutex_);
    objects_.push_back(object);
    if (!has_any_.exchange(true) && !is_exiting_) {
      // If the interpreter refuses, the next wait frees them.
      Py_AddPendingCall(
          [](void*) {
            own().free();
            return 0;
          },
          nullptr);
    }
  }

  /// With the GIL.
  void free() {
    if (!has_any_) {
      return;
    }
    std::unique_lock lock(mutex_);
    const auto objects = std::exchange(objects_, {});
    has_any_ = false;
    lock.unlock();
    for (auto* const each : objects) {
      Py_DECREF(each);
    }
  }

  void note_exit() {
    const std::scoped_lock lock(mutex_);
    is_exiting_ = true;
  }

private:
  std::mutex mutex_;
  std::vector<PyObject*> objects_;
  std::atomic<bool> has_any_ = false;
  bool is_exiting_ = false;
};

/// Tells an event loop which futures have settled, through a descriptor that it watches.
class notifier {
public:
  notifier() {
    if (state_->descriptor < 0) {
      raise(errc::io, "cannot make an eventfd: " + std::generic_category().message(errno));
    }
  }

  int descriptor() const { return state_->descriptor; }

  void watch(const pending& future, std::uint64_t token) const {
    future.core().when_settled([weak = std::weak_ptr(state_), token] {
      if (const auto state = weak.lock()) {
        const std::scoped_lock lock(state->mutex);
        state->tokens.push_back(token);
        ::eventfd_write(state->descriptor, 1);
      }
    });
  }

  std::vector<std::uint64_t> take() const {
    const std::scoped_lock lock(state_->mutex);
    eventfd_t count = 0;
    ::eventfd_read(state_->descriptor, &count);
    return std::exchange(state_->tokens, {});
  }

private:
  struct shared_state {
    ~shared_state() { ::close(descriptor); }

    std::mutex mutex;
    std::vector<std::uint64_t> tokens;
    const int descriptor = ::eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK);
  };

  std::shared_ptr<shared_state> state_ = std::make_shared<shared_state>();
};

void translate(const std::exception_ptr& thrown, void* /*payload*/) {
  try {
    std::rethrow_exception(thrown);
  } catch (const bad_result& failure) {
    try {
      const auto exception = exception_for(failure.cause());
      PyErr_SetObject(exception.type().ptr(), exception.ptr());
    } catch (nb::python_error& other) {
      other.restore();
    }
  }
}

} // namespace

gil_release::gil_release() {
  released_objects::own().free();
  signals_.thread = PyEval_SaveThread();
}

gil_release::~gil_release() noexcept(false) {
  take_gil(signals_.thread);
  if (signals_.has_raised && std::uncaught_exceptions() == 0) {
    throw nb::python_error();
  }
}

bool gil_release::signal_check::is_interrupted() {
  if (!has_raised) {
    take_gil(thread);
    has_raised = PyErr_CheckSignals() != 0;
    thread = PyEval_SaveThread();
  }
  return has_raised;
}

void raise(errc code, std::string message) {
  throw bad_result({code, std::move(message), {}});
}

nb::object exception_for(const error& cause) {
  return nb::module_::import_("gpubridge._errors")
      .attr("from_code")(text_of(to_string(cause.code)), text_of(cause.message),
                         text_of(cause.origin), cause.work == outcome::unknown);
}

nb::str text_of(std::string_view text) {
  auto* const decoded =
      PyUnicode_DecodeUTF8(text.data(), static_cast<Py_ssize_t>(text.size()), "replace");
  if (decoded == nullptr) {
    throw nb::python_error();
  }
  return nb::steal<nb::str>(decoded);
}

std::chrono::milliseconds duration_of(double seconds) {
  if (std::isnan(seconds) || seconds < 0) {
    raise(errc::invalid_argument, fmt::format("a time cannot be {} seconds", seconds));
  }
  const auto longest = static_cast<double>(net::longest_delay.count());
  return std::chrono::milliseconds(std::llround(std::ceil(std::min(seconds * 1000, longest))));
}

std::shared_ptr<void> hold(nb::object object, std::function<void()> when_released) {
  return {object.release().ptr(), [notify = std::move(when_released)](PyObject* held) {
            released_objects::own().add(held);
            if (notify) {
              notify();
            }
          }};
}

host_memory::host_memory(nb::handle object, use wanted)
    : view(nb::steal(PyMemoryView_FromObject(object.ptr()))) {
  if (!view.is_valid()) {
    throw nb::python_error();
  }
  const auto* const buffer = PyMemoryView_GET_BUFFER(view.ptr());
  if (PyBuffer_IsContiguous(buffer, 'C') == 0) {
    raise(errc::invalid_argument, "the array is not contiguous");
  }
  if (wanted == use::write && buffer->readonly != 0) {
    raise(errc::invalid_argument, "the array is read-only");
  }
  range = {static_cast<std::byte*>(buffer->buf), static_cast<std::size_t>(buffer->len)};
}

nb::object array_of(bytes raw) {
  raw.reserve(1); // NumPy takes a null pointer as a request to allocate.
  auto* const kept = new bytes(std::move(raw));
  const nb::capsule owner(kept, [](void* same) noexcept { delete static_cast<bytes*>(same); });
  return nb::cast(nb::ndarray<nb::numpy, std::uint8_t>(kept->data(), {kept->size()}, owner));
}

struct pending::signal {
  std::mutex mutex;
  std::condition_variable raised;
  std::atomic<bool> is_connected = false;
};

pending::pending(future<void> answer) : pending(std::move(answer), [] { return nb::none(); }) {}

bool pending::wait(std::optional<double> seconds) {
  using clock = std::chrono::steady_clock;
  const auto is_settled = [this] { return core_->is_settled(); };
  const auto patience = seconds ? duration_of(*seconds) : net::longest_delay;
  if (is_settled() || patience.count() == 0) {
    return is_settled();
  }
  if (!settled_) {
    settled_ = std::make_shared<signal>();
  }
  gil_release released;
  if (os::spin_until(is_settled)) {
    return true;
  }
  if (!settled_->is_connected.exchange(true)) {
    core_->when_settled([settled = settled_] {
      const std::scoped_lock lock(settled->mutex);
      settled->raised.notify_all();
    });
  }
  for (const auto deadline = clock::now() + patience; clock::now() < deadline;) {
    std::unique_lock lock(settled_->mutex);
    const auto next = std::min(deadline, clock::now() + client::interruptible::interval);
    if (settled_->raised.wait_until(lock, next, is_settled)) {
      return true;
    }
    lock.unlock();
    if (released.is_interrupted()) {
      break;
    }
  }
  return false;
}

nb::object pending::take() {
  if (!value_.is_valid() && !failure_) {
    try {
      value_ = take_();
    } catch (const bad_result& thrown) {
      failure_ = thrown.cause();
    }
    released_objects::own().free();
  }
  if (!value_.is_valid()) {
    throw bad_result(*failure_);
  }
  return value_;
}

std::pair<shared_bytes, pending> lend(nb::handle data, std::chrono::milliseconds timeout) {
  const host_memory memory(data, host_memory::use::read);
  const auto sent = std::make_shared<detail::future_state<void>>();
  return {shared_bytes(hold(memory.view, [sent] { sent->settle({}); }), memory.range),
          pending(future<void>(sent).within(timeout))};
}

cluster closing_without_gil(const cluster& opened) {
  const auto& own = client::handle_access::anchor(opened);
  const auto close = [kept = own](const void*) mutable {
    // PyGILState_Check says yes to every thread once the interpreter has gone.
    const bool has_gil = PyGILState_GetThisThreadState() != nullptr && PyGILState_Check() != 0;
    auto* const thread = has_gil ? PyEval_SaveThread() : nullptr;
    kept.reset();
    if (has_gil) {
      take_gil(thread);
    }
  };
  return client::handle_access::with_anchor(opened, detail::anchor(own.get(), close));
}

void bind_interpreter(nb::module_& module) {
  // A daemon thread's handles outlive the interpreter.
  nb::set_leak_warnings(false);
  nb::register_exception_translator(translate);
  nb::module_::import_("atexit").attr("register")(
      nb::cpp_function([] { released_objects::own().note_exit(); }));

  nb::class_<pending>(module, "Future")
      .def("done", [](const pending& self) { return self.core().is_settled(); })
      .def("wait", &pending::wait, "seconds"_a.none())
      .def("take", &pending::take)
      .def("cancel", [](const pending& self) { without_gil([&] { self.core().cancel(); }); })
      .def("expire_after", [](const pending& self, double seconds) {
        self.core().expire_after(duration_of(seconds));
      });

  nb::class_<notifier>(module, "Notifier")
      .def(nb::init<>())
      .def("fileno", &notifier::descriptor)
      .def("watch", &notifier::watch)
      .def("take", &notifier::take);
}

} // namespace gpubridge::python

NB_MODULE(_core, module) {
  using namespace gpubridge::python;
  bind_interpreter(module);
  bind_arguments(module);
  bind_queues(module);
  bind_cluster(module);
  bind_collectives(module);
  bind_tensors(module);
  bind_arrays(module);
  bind_grains(module);
  bind_swarms(module);
  bind_embedded(module);
}
