#include <algorithm>

#include <unistd.h>

#include "cluster/transport/shared_memory/shared_memory_link.hpp"
#include "cluster/transport/socket_link.hpp"
#include "cluster/transport/sockets.hpp"
#include "cluster/transport/tls/credentials.hpp"
#include "cluster/transport/ucx/bulk_channel.hpp"
#include "cluster/transport/ucx/ucx_link.hpp"
#include "node/platform.hpp"
#include "os/allotment.hpp"
#include "os/clock.hpp"
#include "os/file_cache.hpp"
#include "os/text.hpp"
#include "os/thread.hpp"

namespace gpubridge::node {

namespace {

/// Most compiles take a fraction of this, which leaves the rest to the node.
constexpr std::uint64_t memory_bytes_per_compiler = std::uint64_t{1} << 30U;
constexpr std::chrono::milliseconds resolve_interval{100};

/// How a node is reached. One that does not listen has no socket.
struct listen_setup {
  net::listener listener{{}, embedded_address};
  std::string advertised = embedded_address;
  net::shared_credentials credentials;
};

result<listen_setup> set_up_listening(const server_options& options) {
  if (options.listen.empty()) {
    return {};
  }
  const auto credentials = net::tls::credentials::load(options.tls_dir, net::tls::holder::node);
  if (!credentials) {
    return fail(credentials.error());
  }
  const auto listen = [&] {
    return net::listen_on(options.listen, options.last_port, options.insecure || *credentials);
  };
  auto listener = listen();
  // The name of a new container may take a while to resolve.
  for (const auto deadline = os::now() + options.join_time;
       !listener && listener.error().code == errc::unreachable && os::now() < deadline;
       listener = listen()) {
    os::sleep_for(resolve_interval);
  }
  if (!listener) {
    return fail(std::move(listener.error()));
  }
  return net::advertised_endpoint(options.advertise, listener->address)
      .and_then([&](const net::endpoint& where) {
        return (*credentials ? (*credentials)->check_serves_at(where.host) : result<void>())
            .map(
                [&] { return listen_setup{std::move(*listener), to_string(where), *credentials}; });
      });
}

class this_machine final : public platform {
public:
  this_machine(const server_options& options, listen_setup front)
      : front_(std::move(front)), limits_(options.resources.limits),
        cache_dir_(options.resources.cache_dir), silence_limit_(options.node_timeout),
        offers_ucx_(options.offers_ucx), gpu_uuid_(options.gpu_uuid) {}

  std::string address() const override { return front_.advertised; }
  std::string bound_address() const override { return front_.listener.address; }
  std::uint32_t process_id() const override { return static_cast<std::uint32_t>(::getpid()); }

  result<bool> is_reached_at(const std::string& other) const override {
    const auto own = net::local_endpoint(front_.listener.socket.get());
    if (const auto where = net::parse_endpoint(other);
        other == address() || !where || where->port != own.port) {
      return other == address();
    }
    // The socket takes connections already, though nobody answers them yet.
    return net::connect_to(other, silence_limit_).map([&](const os::unique_fd& socket) {
      const auto reached =
          net::parse_endpoint(net::peer_address(socket.get())).value_or(net::endpoint{}).host;
      const bool is_here =
          reached.starts_with("127.") || reached == net::local_endpoint(socket.get()).host;
      const bool takes_any = own.host == "::" || (own.host == "0.0.0.0" && !contains(reached, ":"));
      return reached == own.host || (is_here && takes_any);
    });
  }

  unsigned cores() const override { return cores_; }

  unsigned compilers() const override {
    const auto fitting =
        os::allotted_memory_bytes().value_or(UINT64_MAX) / memory_bytes_per_compiler;
    return static_cast<unsigned>(std::clamp<std::uint64_t>(fitting, 1, cores_));
  }

  result<std::unique_ptr<gpu::device>> open_device(const std::string& name,
                                                   gpu::loss_handler on_loss) override {
    return node::open_device(name, std::move(on_loss), limits_, gpu_uuid_);
  }

  std::unique_ptr<gpu::compiler::job_runner> make_compiler() override {
    return std::make_unique<gpu::compiler::worker>(limits_);
  }

  std::filesystem::path cache_folder() const override {
    return cache_dir_.empty() ? os::default_cache_dir() : cache_dir_;
  }

  void start_actors(unsigned threads) override { runtime_ = net::runtime::start(threads); }
  std::shared_ptr<net::mailbox> spawn() override { return runtime_->spawn(); }

  dialer make_dialer() override {
    return [io = runtime_->broker(), limit = silence_limit_, shown = front_.credentials](
               const std::string& to) { return net::ucx::dial(io, to, limit, shown); };
  }

  void serve(acceptor accept) override {
    if (!front_.listener.socket) {
      return;
    }
    const auto io = runtime_->broker();
    const auto silence = silence_limit_;
    const auto limit = limits_.message_bytes;
    net::serve(
        io, std::move(front_.listener.socket), silence, limit,
        [=, accept = std::move(accept), ucx = offers_ucx_](std::shared_ptr<net::link> socket) {
          socket = net::with_shared_memory(std::move(socket));
          accept(ucx ? net::ucx::offering(std::move(socket), io, silence, limit)
                     : std::move(socket));
        },
        front_.credentials);
  }

  std::optional<net::actor_ref<net::socket_broker>> broker() override { return runtime_->broker(); }

private:
  listen_setup front_;
  const node_limits limits_;
  const std::filesystem::path cache_dir_;
  const std::chrono::milliseconds silence_limit_;
  const bool offers_ucx_;
  const std::string gpu_uuid_;
  const unsigned cores_ = os::allotted_cores();
  std::unique_ptr<net::runtime> runtime_;
};

} // namespace

result<std::unique_ptr<platform>> open_this_machine(const server_options& options) {
  return (options.offers_ucx ? net::ucx::load() : result<void>())
      .and_then([&] { return set_up_listening(options); })
      .map([&](listen_setup front) -> std::unique_ptr<platform> {
        return std::make_unique<this_machine>(options, std::move(front));
      });
}

} // namespace gpubridge::node
