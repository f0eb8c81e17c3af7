#include <array>
#include <atomic>
#include <future>
#include <mutex>
#include <string_view>
#include <thread>
#include <unordered_map>
#include <unordered_set>

#include <pthread.h>
#include <sys/epoll.h>
#include <sys/socket.h>

#include <caf/actor_system.hpp>
#include <caf/event_based_actor.hpp>
#include <caf/io/broker.hpp>
#include <caf/logger.hpp>
#include <caf/thread_hook.hpp>

#include "cluster/runtime/exception_guard.hpp"
#include "cluster/runtime/runtime.hpp"
#include "cluster/runtime/seam/caf_version.hpp"
#include "cluster/runtime/seam/thread_sanitizer.hpp"
#include "os/fork.hpp"
#include "os/spin.hpp"

namespace gpubridge::net {

namespace {

/// CAF clears a buffer of this size before each read. Links read the rest of a long frame
/// themselves.
constexpr std::size_t read_bytes = std::size_t{16} << 10U;

/// Starting a system or an actor makes it the thread's "current" one, which would take the
/// application's own system away from a thread that calls us.
template <class Function>
void on_own_thread(Function function) {
  std::thread([&] {
    const tsan::scope inside(tsan::code::caf);
    function();
  }).join();
}

/// CAF's threads run its own code, except where they call ours.
template <class... Details>
class sanitizer_hook final : public caf::thread_hook {
public:
  void init(caf::actor_system& /*system*/) override {}
  void thread_started(Details... /*details*/) override { tsan::switch_to(tsan::code::caf); }
  void thread_terminates() override { tsan::switch_to(tsan::code::ours); }
};

/// A task follows its post, and the actor's earlier tasks.
void send_task(caf::actor receiver, std::function<void()> task) {
  tsan::release(caf::actor_cast<caf::actor_control_block*>(receiver));
  const tsan::scope inside(tsan::code::caf);
  // The handle may be the last, and then frees the actor.
  seam::send(std::exchange(receiver, {}), {std::move(task)});
}

auto task_handler(caf::local_actor& self) {
  return [order = self.ctrl()](seam::task& work) {
    auto task = std::exchange(work.run, {});
    const tsan::scope inside(tsan::code::ours);
    tsan::acquire(order);
    run_guarded("an actor's task", std::exchange(task, {}));
    tsan::release(order);
  };
}

class caf_mailbox final : public mailbox {
public:
  /// `quit` runs as the actor's last task.
  /// `unstarted`, unless null, counts its tasks.
  caf_mailbox(caf::actor handle, std::function<void()> quit, std::atomic<int>* unstarted = nullptr)
      : handle_(std::move(handle)), quit_(std::move(quit)), unstarted_(unstarted) {}

  void post(std::function<void()> task) override {
    // Held while sending, so that no task follows the last and none outlives the system.
    const std::scoped_lock lock(mutex_);
    if (handle_) {
      if (unstarted_ != nullptr) {
        ++*unstarted_;
      }
      send_task(handle_, std::move(task));
    }
  }

  void close() override {
    auto ended = std::make_shared<std::promise<void>>();
    {
      const std::scoped_lock lock(mutex_);
      if (!handle_) {
        return;
      }
      send_task(std::exchange(handle_, {}), [quit = quit_, ended] {
        quit();
        ended->set_value();
      });
    }
    ended->get_future().wait();
  }

private:
  std::mutex mutex_;
  caf::actor handle_;
  std::function<void()> quit_;
  std::atomic<int>* unstarted_;
};

class task_actor final : public caf::event_based_actor {
public:
  using event_based_actor::event_based_actor;

  caf::behavior make_behavior() override { return {task_handler(*this)}; }
};

/// Carries raw bytes, not BASP: nothing that a peer sends reaches CAF's deserializer, and no
/// peer can address an actor.
class caf_broker final : public caf::io::broker, public socket_broker {
public:
  using broker::broker;

  caf::behavior make_behavior() override {
    return {
        [this, run = task_handler(*this)](seam::task& work) {
          --unstarted_tasks;
          run(work);
          linger();
        },
        [this](const caf::io::new_connection_msg& event) {
          const tsan::scope inside(tsan::code::ours);
          serve(event.handle,
                [&] { attach_handler(event.handle, accept_(socket_of(event.handle))); });
        },
        [this](const caf::io::new_data_msg& event) {
          const tsan::scope inside(tsan::code::ours);
          if (const auto handler = handler_of(event.handle)) {
            serve(event.handle, [&] { handler->on_data(std::as_bytes(std::span(event.buf))); });
          }
          linger();
        },
        [this](const caf::io::data_transferred_msg& event) {
          const tsan::scope inside(tsan::code::ours);
          if (const auto handler = handler_of(event.handle); handler && event.remaining == 0) {
            full_sockets_.erase(socket_of(event.handle));
            serve(event.handle, [&] { handler->on_drained(); });
          }
        },
        [this](const caf::io::connection_closed_msg& event) {
          const tsan::scope inside(tsan::code::ours);
          full_sockets_.erase(socket_of(event.handle));
          ::epoll_ctl(readable_.get(), EPOLL_CTL_DEL, socket_of(event.handle), nullptr);
          if (auto entry = handlers_.extract(socket_of(event.handle))) {
            run_guarded("the end of a connection", [&] { entry.mapped()->on_socket_closed(); });
          }
        },
        [](const caf::io::acceptor_closed_msg&) {},
    };
  }

  void adopt(os::unique_fd socket, std::shared_ptr<socket_handler> handler) override {
    attach_handler(add_scribe(socket.release()), std::move(handler));
  }

  void accept_on(os::unique_fd listener, acceptor accept) override {
    accept_ = std::move(accept);
    listener_guard_.emplace(listener.get());
    add_doorman(listener.release());
  }

  void write(int socket, std::span<const std::byte> data) override {
    const auto connection = caf::io::connection_handle::from_int(socket);
    full_sockets_.insert(socket);
    broker::write(connection, data.size(), data.data());
    flush(connection);
  }

  void stop() {
    // CAF would wait for each peer to take what is unsent, which a frozen one never does.
    for (const auto& [socket, handler] : std::exchange(handlers_, {})) {
      ::shutdown(socket, SHUT_RDWR);
      handler->on_socket_closed();
    }
    accept_ = [](int) { return nullptr; };
    // In a later pass of the event loop: CAF leaks a socket that joins and leaves it in the same
    // one.
    backend().post([this, self = caf::actor_cast<caf::actor>(ctrl())] {
      seam::send(self, {[this] { quit(); }});
    });
  }

  std::atomic<int> unstarted_tasks = 0;

private:
  /// Returns to CAF's event loop, which would put the thread to sleep, only once that has work.
  void linger() {
    const tsan::scope inside(tsan::code::ours);
    if (full_sockets_.empty() && !handlers_.empty()) {
      os::spin_until([this] {
        epoll_event ready{};
        return unstarted_tasks != 0 || ::epoll_wait(readable_.get(), &ready, 1, 0) != 0;
      });
    }
  }

  static int socket_of(caf::io::connection_handle connection) {
    return static_cast<int>(connection.id());
  }

  /// An exception would end the broker, and with it all its sockets. This ends the one, whose
  /// stream may have lost a message.
  template <class Function>
  static void serve(caf::io::connection_handle connection, const Function& function) {
    if (!run_guarded("the handling of a connection", function)) {
      ::shutdown(socket_of(connection), SHUT_RDWR);
    }
  }

  std::shared_ptr<socket_handler> handler_of(caf::io::connection_handle connection) const {
    const auto found = handlers_.find(socket_of(connection));
    return found == handlers_.end() ? nullptr : found->second;
  }

  void attach_handler(caf::io::connection_handle connection,
                      std::shared_ptr<socket_handler> handler) {
    if (!handler) {
      close(connection);
      return;
    }
    handlers_[socket_of(connection)] = std::move(handler);
    epoll_event wanted{.events = EPOLLIN, .data = {}};
    ::epoll_ctl(readable_.get(), EPOLL_CTL_ADD, socket_of(connection), &wanted);
    ack_writes(connection, true);
    configure_read(connection, caf::io::receive_policy::at_most(read_bytes));
  }

  std::unordered_map<int, std::shared_ptr<socket_handler>> handlers_;
  /// Those that CAF is writing to.
  std::unordered_set<int> full_sockets_;
  /// Watches all the sockets, beside CAF.
  const os::unique_fd readable_{::epoll_create1(EPOLL_CLOEXEC)};
  acceptor accept_;
  std::optional<os::close_on_fork> listener_guard_;
};

class suspended_actor {
public:
  explicit suspended_actor(caf::strong_actor_ptr self) : self_(std::move(self)) {}

  void wake(caf::message_id reply) {
    const std::scoped_lock lock(mutex_);
    if (self_) {
      self_->enqueue(seam::envelope(reply, caf::make_message(true)), nullptr);
    }
  }

  void release() {
    caf::strong_actor_ptr last; // Dropped outside the lock.
    const std::scoped_lock lock(mutex_);
    last.swap(self_);
  }

private:
  std::mutex mutex_;
  caf::strong_actor_ptr self_;
};

template <class Actor>
Actor* actor_behind(const caf::actor& handle) {
  return static_cast<Actor*>(caf::actor_cast<caf::abstract_actor*>(handle));
}

class caf_runtime final : public runtime {
public:
  explicit caf_runtime(unsigned threads) {
    on_own_thread([&] {
      seam::configure(config_, threads);
      config_.add_thread_hook<seam::thread_hook_of<sanitizer_hook>>();
      system_ = std::make_unique<caf::actor_system>(config_);
      caf::actor_config on_io_thread{&system_->middleman().backend()};
      const caf::actor handle =
          system_->spawn_class<caf_broker, caf::no_spawn_options>(on_io_thread);
      broker_ = actor_behind<caf_broker>(handle);
      broker_inbox_ = std::make_shared<caf_mailbox>(
          handle, [self = broker_] { self->stop(); }, &broker_->unstarted_tasks);
    });
  }

  ~caf_runtime() override {
    broker_inbox_->close();
    on_own_thread([this] { system_.reset(); });
  }

  std::shared_ptr<mailbox> spawn() override {
    caf::actor handle;
    on_own_thread([&] { handle = system_->spawn<task_actor>(); });
    return std::make_shared<caf_mailbox>(
        handle, [self = actor_behind<task_actor>(handle)] { self->quit(); });
  }

  actor_ref<socket_broker> broker() override { return {broker_inbox_, broker_}; }

private:
  caf::actor_system_config config_;
  std::unique_ptr<caf::actor_system> system_;
  caf_broker* broker_ = nullptr;
  std::shared_ptr<mailbox> broker_inbox_;
};

} // namespace

std::unique_ptr<runtime> runtime::start(unsigned threads) {
  return std::make_unique<caf_runtime>(threads);
}

std::function<void()> suspend_in(caf::scheduled_actor& self, std::function<void()> task) {
  // The reply to a request that was never sent: it needs no type id and no handler of the actor's.
  const auto reply = self.new_request_id(caf::message_priority::normal).response_id();
  const auto sleeper = std::make_shared<suspended_actor>(self.ctrl());
  // Ends with the handler, and so with the actor: its system may be gone before the future settles.
  const std::shared_ptr<void> let_go(nullptr, [sleeper](void*) { sleeper->release(); });
  self.add_multiplexed_response_handler(
      reply, caf::behavior{[task = std::move(task), let_go](bool) { task(); }});
  return [sleeper, reply] { sleeper->wake(reply); };
}

bool is_actor_thread() {
  // CAF names its scheduler's and its I/O threads. A thread inherits its creator's name, but not
  // the logger that CAF gives its own.
  thread_local const bool verdict = [] {
    std::array<char, 16> name{};
    pthread_getname_np(pthread_self(), name.data(), name.size());
    const std::string_view text(name.data());
    return caf::logger::current_logger() != nullptr &&
           (text == "caf.multiplexer" || text == "caf.worker" || text == "caf.io.mpx");
  }();
  return verdict;
}

} // namespace gpubridge::net
