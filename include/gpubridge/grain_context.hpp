#pragma once

#include <chrono>
#include <cstdint>
#include <functional>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include <gpubridge/cluster.hpp>
#include <gpubridge/detail/as_task.hpp>
#include <gpubridge/shared_data.hpp>

namespace gpubridge {

namespace detail {

template <class Member>
struct owner_of;

template <class Member, class Owner>
struct owner_of<Member Owner::*> {
  using type = Owner;
};

/// Defined by <gpubridge/grain.hpp>.
template <class Grain, auto Method>
struct method_of;

} // namespace detail

/// When a reminder is due.
struct reminder_schedule {
  /// From now.
  std::chrono::milliseconds first{};
  /// From each time that it is due to the next; 0 for only once.
  std::chrono::milliseconds every{};
};

/// A reminder that is set.
struct reminder_info {
  std::string name;
  std::string method;
  /// Of its next run.
  std::chrono::system_clock::time_point due;
  std::chrono::milliseconds every{};
  /// How many of its runs in a row have failed.
  unsigned failures = 0;
};

/// What a grain has of the runtime. A method, hook or factory gets it by taking a `grain_context&`
/// first. It lasts as long as the grain's object, and only that grain's own code may use it.
/// In an interleaved method, those functions that would change the grain throw `bad_result`.
class grain_context {
public:
  grain_context() = default;
  grain_context(const grain_context&) = delete;
  grain_context& operator=(const grain_context&) = delete;
  virtual ~grain_context() = default;

  /// Empty for a stateless worker.
  virtual const std::string& key() const = 0;

  /// Greater for each later activation of this grain, so that another system can fence its writes.
  virtual std::uint64_t epoch() const = 0;

  /// Whether this object follows one that ended without its last save, as in a crash. Whatever
  /// that one changed after its last checkpoint is undone.
  virtual bool was_rolled_back() const = 0;

  /// A client of the grain's own cluster, through which it is a caller of its own to other grains.
  virtual const gpubridge::cluster& cluster() const = 0;

  /// The grain's queue, on the device where it was placed. Ask for it in each call: one that failed
  /// is replaced.
  virtual gpubridge::queue queue() = 0;

  /// Compiled once for all the grains on this device, which share its `__device__` variables.
  template <class... Parameters>
  gpubridge::kernel<Parameters...> kernel(const source& code, const std::string& entry) {
    return gpubridge::kernel<Parameters...>(shared_kernel(code, entry));
  }

  /// The same for a `GPUBRIDGE_KERNEL`.
  template <class... Parameters>
  gpubridge::kernel<Parameters...> kernel(const captured_kernel<void(Parameters...)>& code) {
    return kernel<Parameters...>(code.as_source({}), code.name());
  }

  /// The buffer that is saved under `name`; if there is none yet, a new one of `count` zeros.
  /// Throws `bad_result` if it holds another type, or fewer than `count`.
  template <device_value T>
  gpubridge::buffer<T> buffer(const std::string& name, std::size_t count) {
    auto known = kept(name, dtype_of<T>, sizeof(T), count);
    if (!known) {
      keep(name, known.emplace(queue().allocate<T>(count)));
    }
    return gpubridge::buffer<T>(std::move(*known));
  }

  /// The same, but it makes none. If there is none, it gives an empty one that is not saved and
  /// that no kernel may be given.
  template <device_value T>
  gpubridge::buffer<T> buffer(const std::string& name) {
    auto known = kept(name, dtype_of<T>, sizeof(T), 0);
    if (!known) {
      note_missing(name, known.emplace(queue().allocate<T>(0)));
    }
    return gpubridge::buffer<T>(std::move(*known));
  }

  /// This device's copy of the cluster's `shared_data` of that name. A call gets the same version
  /// each time that it asks. It waits only if the device has no copy, or one before `at_least`.
  template <device_value T>
  future<versioned<gpubridge::buffer<T>>> shared(const std::string& name,
                                                 std::uint64_t at_least = 0) {
    return shared_copy(name, at_least, dtype_of<T>, sizeof(T))
        .transform([](versioned<any_buffer> found) {
          return versioned<gpubridge::buffer<T>>{gpubridge::buffer<T>(std::move(found.values)),
                                                 found.version};
        });
  }

  /// Saves `memory` under `name` from now on. Throws `bad_result` if it is on another device.
  virtual void keep(const std::string& name, const any_buffer& memory) = 0;

  /// Leaves `name` out of the saves from now on. Handles to its memory stay valid.
  virtual void forget(const std::string& name) = 0;

  /// Commits the fields and the named buffers now. A call whose last save failed fails with
  /// that cause, whatever its method returns.
  virtual task<void> save() = 0;

  /// Removes what is saved, and deactivates the grain after this call without saving.
  virtual task<void> erase() = 0;

  /// Saves and deactivates after this call.
  virtual void deactivate() = 0;

  /// Runs `action()`, which may be a task, between calls. It replaces the timer of that name.
  /// Timers are not saved and do not keep the grain active; a failure is logged.
  template <class Action>
  void after(const std::string& timer, std::chrono::milliseconds delay, Action action) {
    set_timer(timer, delay, false, as_step(std::move(action)));
  }

  /// The same again and again, with `pause` from the end of one run to the next.
  template <class Action>
  void every(const std::string& timer, std::chrono::milliseconds pause, Action action) {
    set_timer(timer, pause, true, as_step(std::move(action)));
  }

  /// Does nothing if there is none of that name.
  virtual void cancel_timer(const std::string& timer) = 0;

  /// The node's wall clock, which reminders follow. In a simulated cluster it is virtual.
  virtual std::chrono::system_clock::time_point now() const = 0;

  /// Has `Method(arguments...)` called when it is due, wherever the grain is by then and whether or
  /// not it is active. The reminder is saved with the fields, and replaces that of the same name;
  /// in `on_activate` it keeps that one's next time. A run that fails is tried again.
  ///
  /// Name `Grain` if the method is inherited. Throws `bad_result` beyond a limit, and in a grain
  /// that saves nothing.
  template <auto Method, class Grain = typename detail::owner_of<decltype(Method)>::type,
            class... Arguments>
  void remind(const std::string& reminder, reminder_schedule when, const Arguments&... arguments) {
    using method = detail::method_of<Grain, Method>;
    set_reminder(reminder, when, method::name(), unwrap(method::pack(arguments...)));
  }

  /// Does nothing if there is none of that name.
  virtual void cancel_reminder(const std::string& reminder) = 0;

  /// The next one first.
  virtual std::vector<reminder_info> reminders() const = 0;

  /// Runs the task `action()` in the background, once this call has ended. Calls run while it
  /// waits, and it goes on only between them. It replaces the task of that name.
  ///
  /// It keeps the grain from being idle, but is not saved: when the grain leaves, it is destroyed
  /// where it waits. A failure is logged.
  template <class Action>
  void spawn(const std::string& name, Action action) {
    start_task(name, as_step(std::move(action)));
  }

  /// Destroys it where it waits. Does nothing if there is none of that name.
  virtual void cancel_task(const std::string& name) = 0;

  /// Whether one of that name has been spawned, and has not ended.
  virtual bool has_task(const std::string& name) const = 0;

  /// Short for `cluster().publish(topic, message)`.
  template <class T>
  void publish(const std::string& topic, const T& message) const {
    cluster().publish(topic, message);
  }

  /// Has `Method`, which takes one `result<T>`, called with each later message of the topic, and
  /// with `errc::missed` for each gap. Once the future is ready, that is saved, and lasts until
  /// `unsubscribe`. A grain has one method for each topic.
  template <auto Method, class Grain = typename detail::owner_of<decltype(Method)>::type>
  future<void> subscribe(const std::string& topic) {
    return subscribe_method(topic, detail::method_of<Grain, Method>::name_as_listener());
  }

  /// Messages that are on their way still arrive.
  virtual future<void> unsubscribe(const std::string& topic) = 0;

protected:
  using step = std::function<task<void>()>;

private:
  template <class Action>
  static step as_step(Action action) {
    return [action = std::move(action)]() mutable { return detail::as_task(std::ref(action)); };
  }

  virtual any_kernel shared_kernel(const source& code, const std::string& entry) = 0;
  virtual std::optional<any_buffer> kept(const std::string& name, dtype type,
                                         std::size_t element_bytes, std::size_t count) const = 0;
  virtual future<versioned<any_buffer>> shared_copy(const std::string& name, std::uint64_t at_least,
                                                    dtype type, std::size_t element_bytes) = 0;
  virtual void note_missing(const std::string& name, const any_buffer& empty) const = 0;
  virtual void set_timer(const std::string& timer, std::chrono::milliseconds delay, bool repeats,
                         step action) = 0;
  virtual void set_reminder(const std::string& reminder, reminder_schedule when,
                            const std::string& method, bytes arguments) = 0;
  virtual void start_task(const std::string& name, step action) = 0;
  virtual future<void> subscribe_method(const std::string& topic, const std::string& method) = 0;
};

} // namespace gpubridge
