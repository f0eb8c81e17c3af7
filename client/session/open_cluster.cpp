#include "client/session/open_cluster.hpp"

#include <cstdlib>
#include <future>
#include <mutex>

#include <gpubridge/grain_admin.hpp>

#include "client/session/handle_access.hpp"
#include "cluster/runtime/runtime.hpp"
#include "cluster/runtime/timers.hpp"
#include "cluster/store/rendezvous_file.hpp"
#include "cluster/transport/client_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/tls/credentials.hpp"
#include "cluster/transport/ucx/ucx_link.hpp"
#include "os/fork.hpp"
#include "os/thread.hpp"
#include "os/waiting.hpp"

namespace gpubridge {

namespace client {

namespace {

class background {
public:
  void run(std::function<void()> task) {
    [[maybe_unused]] static const int registered =
        std::atexit([] { os::per_process<background>().join(); });
    const std::scoped_lock lock(mutex_);
    std::erase_if(running_, [](const std::future<void>& earlier) {
      return earlier.wait_for(std::chrono::seconds(0)) == std::future_status::ready;
    });
    running_.push_back(std::async(std::launch::async, std::move(task)));
  }

private:
  void join() {
    std::unique_lock lock(mutex_);
    const auto last = std::exchange(running_, {});
    lock.unlock();
  }

  std::mutex mutex_;
  std::vector<std::future<void>> running_;
};

/// What a `detail::anchor` points to.
class lifeline {
public:
  lifeline(std::shared_ptr<cluster_state> state, std::shared_ptr<void> machinery)
      : state_(std::move(state)), machinery_(std::move(machinery)) {}
  lifeline(const lifeline&) = delete;
  lifeline& operator=(const lifeline&) = delete;

  ~lifeline() {
    if (fork_count_ != detail::fork_count) {
      detail::leave_to_parent(std::move(state_));
      detail::leave_to_parent(std::move(machinery_));
      return;
    }
    auto end = [state = std::move(state_), machinery = std::move(machinery_)]() mutable {
      // Senders to swarms have yet to hear that their messages are saved.
      const auto deadline = net::running_time() + net::bounded(state->options().grain_patience);
      while (state->background_work != 0 && !state->is_closed() && net::running_time() < deadline) {
        os::sleep_for(std::chrono::milliseconds(1));
      }
      state->close();
      machinery.reset();
    };
    if (net::may_block()) {
      end();
    } else {
      run_in_background(std::move(end));
    }
  }

private:
  std::shared_ptr<cluster_state> state_;
  std::shared_ptr<void> machinery_;
  const std::uint32_t fork_count_ = detail::fork_count;
};

cluster make_cluster(cluster_state::dialer dial, std::string address, const client_options& options,
                     std::shared_ptr<void> machinery) {
  auto state = std::make_shared<cluster_state>(std::move(dial), std::move(address), options);
  return cluster({state, std::make_shared<lifeline>(state, std::move(machinery))});
}

cluster with_members(cluster made) {
  auto answered = std::make_shared<std::promise<void>>();
  handle_access::state(made)->refresh().on_ready(
      [answered](const auto&) { answered->set_value(); });
  os::await(answered->get_future());
  return made;
}

/// A file keeps its meaning if the working directory changes.
result<std::string> settle_address(const std::string& address) {
  if (const auto file = net::rendezvous_path(address)) {
    std::error_code ignored;
    return std::string(net::rendezvous_scheme) + std::filesystem::absolute(*file, ignored).string();
  }
  if (auto where = net::parse_endpoint(address); !where) {
    where.error().message += ", or file:PATH for a rendezvous file";
    return fail(std::move(where.error()));
  }
  return address;
}

result<cluster> make_remote_cluster(const std::string& given, const client_options& options,
                                    net::tls::holder shown_as) {
  if (os::simulated != nullptr) {
    return fail(errc::unsupported,
                "this thread runs a simulated cluster, whose clients come from its connect()");
  }
  const auto address = settle_address(given);
  const auto credentials = address.and_then(
      [&](const std::string&) { return net::tls::credentials::load(options.tls_dir, shown_as); });
  return credentials.map([&](const net::shared_credentials& shown) {
    std::shared_ptr<net::runtime> runtime = net::runtime::start(1);
    auto dial = [broker = runtime->broker(), limit = options.node_timeout,
                 shown](const std::string& to) {
      return net::make_client_link([=] { return net::ucx::dial(broker, to, limit, shown); });
    };
    return make_cluster(std::move(dial), *address, options, std::move(runtime));
  });
}

cluster connect_as(net::tls::holder shown_as, const std::string& address,
                   const client_options& options) {
  if (!net::may_block()) {
    return failed_cluster({errc::would_block,
                           "connect() would block a thread that runs actors; use connect_async()"});
  }
  auto made = make_remote_cluster(address, options, shown_as);
  return made ? with_members(std::move(*made)) : failed_cluster(std::move(made.error()));
}

} // namespace

void run_in_background(std::function<void()> task) {
  if (os::simulated != nullptr) {
    os::thread(std::move(task)).detach();
  } else {
    os::per_process<background>().run(std::move(task));
  }
}

cluster open_cluster(cluster_state::dialer dial, std::string address, const client_options& options,
                     std::shared_ptr<void> machinery) {
  return with_members(
      make_cluster(std::move(dial), std::move(address), options, std::move(machinery)));
}

cluster failed_cluster(error cause) {
  return open_cluster(
      [cause = std::move(cause)](const std::string&) { return net::make_failed_link(cause); }, {},
      {}, nullptr);
}

} // namespace client

cluster connect(const std::string& address, const client_options& options) {
  return client::connect_as(net::tls::holder::client, address, options);
}

cluster connect_as_operator(const std::string& address, const client_options& options) {
  return client::connect_as(net::tls::holder::node, address, options);
}

future<cluster> connect_async(const std::string& address, const client_options& options) {
  auto made = client::make_remote_cluster(address, options, net::tls::holder::client);
  if (!made) {
    return future<cluster>(std::move(made));
  }
  return made->nodes().transform(
      [reached = *made](const std::vector<node_info>&) { return reached; });
}

} // namespace gpubridge
