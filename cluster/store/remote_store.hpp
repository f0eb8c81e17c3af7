#pragma once

#include <chrono>
#include <mutex>

#include "cluster/store/store.hpp"
#include "cluster/transport/channel.hpp"

namespace gpubridge::net {

class store_guard;

/// The embedded store of another node. It connects again whenever it has to.
class remote_store final : public store {
public:
  using dialer = std::function<std::shared_ptr<link>(const std::string& address)>;

  /// The address of the node that holds the store of the cluster that `member` is in. It blocks.
  static result<std::string> find_holder(const dialer& dial, std::string member);

  /// With a `guard`, a connection carries nothing until it has led to the store that this knows.
  remote_store(dialer dial, std::string holder, std::shared_ptr<store_guard> guard = {})
      : dial_(std::move(dial)), holder_(std::move(holder)), guard_(std::move(guard)) {}
  ~remote_store() override;

  void run(messages::transaction wanted, handler<messages::store_view> done) override;
  void lease(messages::lease_request wanted, handler<messages::lease_status> done) override;
  void watch(messages::watch_request wanted, handler<messages::store_view> done) override;

private:
  class checked_channel;

  template <class T>
  void ask(messages::request_body wanted, handler<T> done);
  std::shared_ptr<checked_channel> connection();

  const dialer dial_;
  const std::string holder_;
  const std::shared_ptr<store_guard> guard_;
  std::mutex mutex_;
  std::shared_ptr<checked_channel> channel_;
  std::chrono::steady_clock::time_point dialled_at_;
};

} // namespace gpubridge::net
