#pragma once

#include <atomic>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include <gpubridge/cluster.hpp>

#include "client/session/device_state.hpp"

namespace gpubridge::client {

class route_table;

/// A client's view of the members, and its direct connections to them. It follows the member list
/// of the node that it was pointed at, and moves on to another if that one is lost; with none left,
/// it keeps trying the addresses that it last knew. If it was pointed at a rendezvous file, it
/// reads that anew each time, and takes only the very runs that the file or a member has named.
/// Safe to use from any thread.
class cluster_state : public std::enable_shared_from_this<cluster_state> {
public:
  /// Makes a link, not yet started, to an address.
  using dialer = std::function<std::shared_ptr<net::link>(const std::string&)>;

  cluster_state(dialer dial, std::string address, const client_options& options);
  cluster_state(const cluster_state&) = delete;
  cluster_state& operator=(const cluster_state&) = delete;
  ~cluster_state();

  /// Asks the node that it follows, or else each that it knows of.
  future<std::vector<node_info>> refresh();

  std::vector<node_info> members() const;
  /// The reason, where `members` are none.
  error why_empty() const;
  /// Whether a node's start may mend what `refresh` has failed with, unlike a bad address.
  bool may_appear_after(const error& failure) const;
  std::uint64_t source_limit_bytes() const;
  const client_options& options() const { return options_; }
  std::chrono::milliseconds timeout() const { return options_.timeout; }
  /// That of the node whose member list it follows.
  std::uint64_t followed_incarnation() const;
  bool follows(const node_info& member) const {
    return member.incarnation == followed_incarnation();
  }
  /// The address and incarnation of that node, or of the one `detour` places after it.
  result<node_info> member_to_ask(unsigned detour) const;

  std::shared_ptr<connection> connection_to(const node_info& member);

  /// The first `limit` that match, best first.
  std::vector<std::shared_ptr<device_state>> devices(const device_filter& filter,
                                                     std::size_t limit = SIZE_MAX);
  /// If none matches, one whose work fails and says so.
  std::shared_ptr<device_state> best_device(const device_filter& filter);
  /// If that run of that node is no member, one whose work fails and says so.
  std::shared_ptr<device_state> device_at(std::uint64_t incarnation, std::uint32_t index);

  /// A kernel of the library's own, which stays defined on its devices between uses.
  std::shared_ptr<kernel_state> library_kernel(const std::string& key, const std::string& entry,
                                               const std::function<source()>& make_source);

  route_table& routes();

  /// Fails all that is pending.
  void close(std::string reason = "the cluster's last handle has gone");
  bool is_closed() const;

  /// Streams that have no handle any more, and are delivering their last items; and senders to
  /// swarms, while they keep messages.
  std::atomic<unsigned> background_work = 0;

private:
  struct known_node {
    std::shared_ptr<connection> session;
    std::map<std::uint32_t, std::shared_ptr<device_state>> devices{};
  };

  /// With the incarnation 0, any run of a node will do.
  struct contact {
    std::string address;
    std::uint64_t incarnation = 0;
  };

  void ask_in_turn(std::vector<contact> contacts, const promise<std::vector<node_info>>& answer,
                   std::optional<error> first_failure);
  void ask_by_file(std::vector<contact> others, const promise<std::vector<node_info>>& answer,
                   std::optional<error> first_failure);
  void adopt(messages::member_list list, const std::shared_ptr<connection>& from);
  void on_guide_lost();
  void find_another_guide();
  known_node& node_for(const node_info& member);
  std::shared_ptr<device_state> device_of(const node_info& member, std::uint32_t index);
  std::shared_ptr<connection> open(const std::string& address, std::uint64_t incarnation);

  const dialer dial_;
  const std::string first_address_;
  const bool has_rendezvous_;
  const client_options options_;

  mutable std::mutex mutex_;
  /// The connection whose member lists it follows.
  std::shared_ptr<connection> guide_;
  messages::member_list view_;
  std::optional<error> failure_;
  /// Of the last list that a node gave.
  std::vector<contact> known_contacts_;
  std::map<std::uint64_t, known_node> nodes_;
  std::vector<std::weak_ptr<connection>> opened_;
  std::map<std::string, std::shared_ptr<kernel_state>> library_kernels_;
  std::unique_ptr<route_table> routes_;
  std::optional<error> closed_;
};

} // namespace gpubridge::client
