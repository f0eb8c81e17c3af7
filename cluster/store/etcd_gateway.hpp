#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <memory>
#include <mutex>
#include <string>
#include <string_view>

#include "cluster/store/etcd_store.hpp"

namespace httplib {
class Client; // NOLINT(readability-identifier-naming)
}

namespace gpubridge::net {

/// The members of one etcd, and which of them answered last.
struct etcd_members {
  etcd_settings settings;
  std::atomic<std::size_t> current = 0;
};

/// One thread's connection to etcd's JSON gateway. Its calls block.
class etcd_gateway {
public:
  /// Whether a request may go to the next member when it is unknown what became of it.
  enum class repeatable : std::uint8_t { no, yes };

  static result<void> check(const etcd_settings& settings);

  etcd_gateway(etcd_members& members, std::chrono::milliseconds patience);
  etcd_gateway(const etcd_gateway&) = delete;
  etcd_gateway& operator=(const etcd_gateway&) = delete;
  ~etcd_gateway();

  /// The answer's body, from the first member that gives one. Only a database that is full fails
  /// with `errc::limit_exceeded`.
  result<std::string> post(const std::string& path, const std::string& body, repeatable again);

  /// Hands `more` the answer in pieces, until it returns false, or the member fails or is silent.
  void stream(const std::string& path, const std::string& body,
              const std::function<bool(std::string_view)>& more);

  /// From any thread: this call and all later ones fail.
  void interrupt();

private:
  /// Null once interrupted.
  httplib::Client* client_for(std::size_t member);
  result<std::string> post_to(std::size_t member, const std::string& path, const std::string& body);

  etcd_members& members_;
  const std::chrono::milliseconds patience_;
  std::mutex mutex_;
  std::unique_ptr<httplib::Client> client_;
  std::size_t connected_to_ = 0;
  bool is_interrupted_ = false;
};

} // namespace gpubridge::net
