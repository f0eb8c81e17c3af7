#pragma once

#include <chrono>
#include <concepts>
#include <filesystem>
#include <optional>
#include <string>
#include <vector>

#include <gpubridge/any_grain.hpp>
#include <gpubridge/detail/shard_argument.hpp>
#include <gpubridge/device.hpp>
#include <gpubridge/program.hpp>
#include <gpubridge/sharded.hpp>
#include <gpubridge/swarm_info.hpp>

namespace gpubridge {

/// Defined by <gpubridge/swarm.hpp>.
class swarm;

/// How a client waits and proves who it is. They are fixed when it connects.
struct client_options {
  /// The deadline of each future, unless `future::within` sets another.
  std::chrono::milliseconds timeout = std::chrono::minutes(10);
  /// How long a node may take to accept a connection, or stay silent, before it counts as lost.
  std::chrono::milliseconds node_timeout = std::chrono::seconds(5);
  /// How long calls wait for a grain that no node can run just now.
  std::chrono::milliseconds grain_patience = std::chrono::seconds(30);
  /// For mutual TLS: a folder with ca.pem, client.pem and client.key, as `gpubridge certs` makes.
  std::filesystem::path tls_dir{};
};

/// An entry of a node's disk cache.
struct cache_entry {
  std::string node;
  /// As in `compiled_code`.
  std::string id;
  std::string name;
  std::string architecture;
  std::uint64_t size_bytes = 0;
};

/// A client of one cluster. It stays connected while any handle or future made from it lives;
/// when the last one goes, the nodes cancel its work and free its memory.
class cluster : public detail::handle<client::cluster_state> {
public:
  explicit cluster(handle base) : handle(std::move(base)) {}

  /// Whether connecting succeeded. Looking is optional: all work on a cluster that was not
  /// reached fails with the same error.
  future<void> ready() const;

  /// Asks for the current members, and brings this client's view of them up to date.
  future<std::vector<node_info>> nodes() const;

  /// Ready once `count` nodes serve: they have started their GPUs, and are not stopping. A node and
  /// the processes of its GPUs count as one. It keeps trying a cluster that was not reached, which
  /// then works. After `timeout` it fails with `errc::timed_out`, and says how many serve.
  future<void> wait_for_nodes(std::size_t count,
                              std::chrono::milliseconds timeout = std::chrono::minutes(5)) const;

  /// The devices that match, best first: CUDA GPUs, CPUs, OpenCL devices; then the larger. They
  /// are those of this client's view, so the call asks no node.
  std::vector<gpubridge::device> devices(const device_filter& filter = {}) const;

  /// The first of those; if there is none, a handle whose work fails with `errc::no_device`.
  gpubridge::device device(const device_filter& filter = {}) const;

  /// The buffer that `queue::share` gave a claim on, here or in another client. Commands that use
  /// it wait until it is ready, and fail with `errc::stale_handle` if the claim is spent.
  any_buffer adopt(const shared_buffer& claim) const;

  /// Starts a compile, or finds it in a cache. Its errors are those of `program::ready` and of each
  /// launch.
  program compile(source code, build_request request = {}) const;

  /// The same for CUDA C++ in any kind of string. Being a template keeps g++ 12 from finding
  /// `compile({.text = ...})` ambiguous.
  template <class Text>
    requires std::constructible_from<std::string, Text>
  program compile(Text cuda_text, compile_options options = {}) const {
    return compile(
        source{.text = std::string(std::move(cuda_text)), .options = std::move(options)});
  }

  /// The kernel that `GPUBRIDGE_KERNEL` captured.
  template <class... Parameters>
  kernel<Parameters...> compile(const captured_kernel<void(Parameters...)>& code,
                                compile_options options = {}) const {
    return compile(code.as_source(std::move(options))).template kernel<Parameters...>(code.name());
  }

  /// Cuts `values` into shards. One whose device is lost cannot be made again.
  template <device_value T>
  sharded<T> scatter(std::vector<T> values, const sharding& how = {}) const {
    return sharded<T>(
        scatter_elements(detail::element_of<T>(), shared_bytes(std::move(values)), how));
  }

  /// The same for a type that is known only at run time. It holds `values` until they are sent.
  any_sharded scatter(dtype type, const shared_bytes& values, const sharding& how = {}) const;

  /// An array of `rows` that `code(out, rows, first_row, arguments...)` fills on each shard, with a
  /// thread for each row. It may run again, on any device. The arguments are as for `launch`, but
  /// arrays are only read.
  template <device_value T, class... Parameters>
  sharded<T>
  generate(const kernel<T*, std::size_t, std::size_t, Parameters...>& code, std::uint64_t rows,
           const sharding& how = {},
           const std::type_identity_t<detail::shard_argument_for<Parameters>>&... arguments) const {
    return sharded<T>(
        generate_elements(detail::element_of<T>(), code, rows, how, {arguments.given...}));
  }

  /// A .npy file, whose first axis gives the rows. Each node reads its own part, so all have the
  /// file at this path, within their --read-dir. It is ready when they have read it.
  future<any_sharded> load(const std::string& path, const sharding& how = {}) const;

  /// The same for a file of plain values in this machine's byte order, from `offset_bytes` on.
  future<any_sharded> load_raw(const std::string& path, dtype type, const sharding& how = {},
                               std::uint64_t offset_bytes = 0) const;

  /// The same for one tensor of a safetensors file. A file's only tensor needs no name.
  future<any_sharded> load_tensor(const std::string& path, const std::string& name = {},
                                  const sharding& how = {}) const;

  /// An array of the application's own buffers, back to back, which have one type and whole rows.
  /// They are shared, not copied, and work on the array is in order with their queues. Their
  /// `first_element` is ignored.
  any_sharded assemble(const std::vector<shard>& parts, std::uint64_t row_length = 1) const;

  /// A copy of `values` on each device that `scatter` would use.
  template <device_value T>
  replicated<T> replicate(std::vector<T> values, const device_filter& devices = {}) const {
    return replicated<T>(replicate_bytes(dtype_of<T>, shared_bytes(std::move(values)), devices));
  }

  /// Launches on every shard, with a thread for each of its rows. A pointer takes a sharded array,
  /// all with as many rows, and a pointer to const also a replicated one. A `std::size_t` may take
  /// `shard_rows` or `shard_first_row`. An array that is given for a pointer to non-const counts as
  /// written.
  template <class... Parameters>
  future<void>
  launch(const kernel<Parameters...>& code,
         const std::type_identity_t<detail::shard_argument_for<Parameters>>&... arguments) const {
    return launch_on_shards(code, {arguments.given...});
  }

  /// Starts a streamed reduction on the devices that `scatter` would use; `map` is as in
  /// `any_sharded::reduce`.
  gpubridge::reducer reducer(dtype type, reduce_op op, const std::string& map = {}) const;

  /// A key is any text of up to 1,024 bytes. The typed form needs <gpubridge/grain.hpp>.
  any_grain grain(const std::string& type, const std::string& key) const;

  /// The grain of a type that `GPUBRIDGE_GRAIN` has named.
  template <class Grain>
  grain_ref<Grain> grain(const std::string& key = {}) const {
    return grain_ref<Grain>(grain(grain_ref<Grain>::type_name, key));
  }

  /// The grains of one type with these keys, for a call to them all. It needs
  /// <gpubridge/grain_set.hpp>.
  template <class Grain>
  grain_set<Grain> grains(std::vector<std::string> keys) const {
    return grain_set<Grain>(*this, std::move(keys));
  }

  /// The topic of this name, whose messages are `T`s. A name is any text of up to 1,024 bytes. This
  /// and the next two need <gpubridge/topic.hpp>.
  template <class T>
  topic_ref<T> topic(const std::string& name) const {
    return topic_ref<T>(*this, name);
  }

  /// Short for `topic<T>(name).publish(message)`.
  template <class T>
  void publish(const std::string& name, const T& message) const {
    topic<std::decay_t<const T>>(name).publish(message);
  }

  /// Short for `topic<T>(name).subscribe(listener...)`.
  template <class T, class... Listener>
  [[nodiscard]] auto subscribe(const std::string& name, Listener... listener) const {
    return topic<T>(name).subscribe(std::move(listener)...);
  }

  /// A new sender to the swarm of this name, which must exist. These need <gpubridge/swarm.hpp>.
  gpubridge::swarm swarm(const std::string& name) const;

  /// The same, but it makes the swarm, or replaces its source and options if they differ.
  gpubridge::swarm swarm(const std::string& name, source code,
                         const swarm_options& options = {}) const;
  gpubridge::swarm swarm(const std::string& name, std::string cuda_text,
                         const swarm_options& options = {}) const;

  /// The disk caches of all nodes, or of the one at the address `node`.
  future<std::vector<cache_entry>> list_cache(const std::string& node = {}) const;

  /// Empties the caches of all nodes, or of one. Kernels in use keep working. Here and above, an
  /// address that is no member's gives `errc::invalid_argument`.
  future<void> clear_cache(const std::string& node = {}) const;

private:
  friend client::untyped;

  any_sharded scatter_elements(detail::element element, const shared_bytes& values,
                               const sharding& how) const;
  any_sharded generate_elements(detail::element element, const any_kernel& code, std::uint64_t rows,
                                const sharding& how,
                                std::vector<detail::shard_argument> arguments) const;
  any_replicated replicate_bytes(dtype type, shared_bytes values,
                                 const device_filter& devices) const;
  future<void> launch_on_shards(const any_kernel& code,
                                std::vector<detail::shard_argument> arguments) const;
};

/// Connects to the cluster that has a node at HOST:PORT, or whose nodes have the rendezvous file at
/// file:PATH, and waits for its member list. A failure shows in `cluster::ready` and in all work;
/// on a thread that runs actors it is `errc::would_block`.
cluster connect(const std::string& address, const client_options& options = {});

/// The same without waiting, as an actor needs it.
future<cluster> connect_async(const std::string& address, const client_options& options = {});

} // namespace gpubridge
