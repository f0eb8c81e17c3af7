#pragma once

#include <cstdint>
#include <filesystem>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "cluster/runtime/runtime.hpp"
#include "gpu/compiler/worker.hpp"
#include "node/devices.hpp"
#include "node/server.hpp"

namespace gpubridge::node {

/// The actors, links, devices and compilers that one node runs on: this machine's, or simulated
/// ones. It outlives all that it has made.
class platform : public net::spawner {
public:
  using dialer = std::function<std::shared_ptr<net::link>(const std::string& address)>;
  using acceptor = std::function<void(std::shared_ptr<net::link>)>;

  /// As `server::address` and `server::bound_address`.
  virtual std::string address() const = 0;
  virtual std::string bound_address() const = 0;
  /// Whether `other` is an address of this node's. It fails while that cannot be told.
  virtual result<bool> is_reached_at(const std::string& other) const { return other == address(); }
  virtual std::uint32_t process_id() const = 0;
  virtual unsigned cores() const = 0;
  /// The most compilers that should run at once.
  virtual unsigned compilers() const { return cores(); }

  virtual result<std::unique_ptr<gpu::device>> open_device(const std::string& name,
                                                           gpu::loss_handler on_loss) = 0;
  virtual std::unique_ptr<gpu::compiler::job_runner> make_compiler() = 0;
  /// Empty for no disk cache.
  virtual std::filesystem::path cache_folder() const = 0;

  /// Comes before `spawn` and the functions below. `threads` actors may block at once.
  virtual void start_actors(unsigned threads) = 0;
  /// It makes links that are not yet started.
  virtual dialer make_dialer() = 0;
  /// Until this is called, those who connect wait.
  virtual void serve(acceptor accept) = 0;
  /// The I/O thread, where there is one.
  virtual std::optional<net::actor_ref<net::socket_broker>> broker() = 0;
};

/// This machine, with the socket that `options` ask for bound.
result<std::unique_ptr<platform>> open_this_machine(const server_options& options);

} // namespace gpubridge::node
