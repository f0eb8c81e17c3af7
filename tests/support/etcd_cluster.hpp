#pragma once

#include <optional>
#include <vector>

#include "cluster/store/etcd_store.hpp"
#include "tests/support/processes.hpp"
#include "tests/support/scratch.hpp"

namespace gpubridge::test {

/// A loopback host that no other process uses, and nothing connects from. So a port there is still
/// free when a server starts on it again.
std::string own_loopback_host();

/// The path of the program, which need not be on PATH.
std::string etcd_program();

/// Real etcd processes, by default on loopback.
class etcd_cluster {
public:
  enum class security : std::uint8_t { none, mutual_tls };

  /// Returns once they have a leader.
  explicit etcd_cluster(std::size_t members, security wanted = security::none,
                        std::string host = own_loopback_host());

  const net::etcd_settings& settings() const { return settings_; }
  /// As --etcd takes them.
  std::string urls() const;
  std::string address(std::size_t member) const;

  std::size_t leader() const;
  void kill(std::size_t member) { members_.at(member).reset(); }
  void signal(std::size_t member, int number) const { members_.at(member)->signal(number); }
  void start(std::size_t member, const words& flags = {});
  /// Kills the only member, and starts it again after `meanwhile`.
  void restart(const words& flags, const std::function<void()>& meanwhile = [] {});
  std::filesystem::path data_dir(std::size_t member) const;
  /// Drops the history before `revision`.
  void compact(std::int64_t revision) const;

  /// Writes NAME.pem and NAME.key, for the members' host and signed by itself, and returns the
  /// first. `flags` are for `openssl req`.
  std::filesystem::path make_certificate(const std::string& name, const words& flags = {}) const;

  result<std::string> ask(std::size_t member, const std::string& path,
                          const std::string& body) const;

private:
  void await_service(std::size_t member) const;

  scratch_dir folder_;
  const std::string host_;
  net::etcd_settings settings_;
  std::vector<std::optional<running_program>> members_;
};

} // namespace gpubridge::test
