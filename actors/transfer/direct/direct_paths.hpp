#pragma once

#include <chrono>
#include <map>
#include <memory>

#include "actors/compile/code_source.hpp"
#include "actors/transfer/direct/device_combination.hpp"
#include "actors/transfer/direct/slot_pool.hpp"
#include "actors/transfer/exchange_table.hpp"

namespace gpubridge::actors {

/// What a GPU's direct exchanges share. Each thing is made when it is first asked for, and wakes
/// whoever asked; one that fails is tried again some seconds later. Used within the device's grain.
class direct_paths {
public:
  static constexpr std::uint64_t block_bytes = std::uint64_t{256} << 20U;
  static constexpr std::uint64_t scratch_bytes = std::uint64_t{128} << 20U;

  direct_paths(gpu::device& device, code_source get_code, resumer resume)
      : device_(device), get_code_(std::move(get_code)), resume_(std::move(resume)) {}

  eventually<std::shared_ptr<slot_pool>> slots(exchange_member& asker);
  /// After `slots`.
  eventually<std::shared_ptr<gpu::peer_block>> block_of(const messages::device_address& peer,
                                                        const shared_bytes& handle,
                                                        exchange_member& asker);
  eventually<std::shared_ptr<const device_combination>> kernels(dtype type, messages::combiner op,
                                                                exchange_member& asker);
  /// Memory that nobody else has.
  eventually<std::shared_ptr<gpu::memory>> scratch(exchange_member& asker);

  /// An exchange counts as running until it drops this. All its members are there, so it will end.
  std::shared_ptr<void> begin_running();
  /// False if none is running. Otherwise the member is woken when one ends.
  bool await_running(exchange_member& asker);

  /// Closes the blocks of a node whose link is lost.
  void forget(std::uint64_t node);

private:
  template <class T>
  struct request {
    eventually<T> answer;
    std::chrono::steady_clock::time_point answered_at;
  };

  template <class T>
  using shared_request = std::shared_ptr<request<std::shared_ptr<T>>>;

  template <class T, class Start>
  eventually<T> obtain(std::shared_ptr<request<T>>& known, exchange_member& asker, Start start);
  void wake_all();

  gpu::device& device_;
  const code_source get_code_;
  const resumer resume_;
  shared_request<slot_pool> slots_;
  shared_request<gpu::memory> scratch_;
  /// By the node's incarnation and the device.
  std::map<std::pair<std::uint64_t, std::uint32_t>, shared_request<gpu::peer_block>> blocks_;
  std::map<std::pair<dtype, messages::combiner>, shared_request<const device_combination>> kernels_;
  std::size_t running_ = 0;
  std::map<const exchange_member*, std::function<void()>> askers_;
};

} // namespace gpubridge::actors
