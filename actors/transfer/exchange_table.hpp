#pragma once

// The members of exchanges on one device, and the notes that wait for them. Used within its grain.
//
// A member is known from the arrival of its step or of a note for it, whichever is first. One that
// fails tells all its peers, which tell theirs and drop what it has sent. A lost link fails the
// members on both its ends that have begun. The client tells those whose steps came much later.

#include <functional>
#include <map>
#include <memory>
#include <set>
#include <vector>

#include "actors/transfer/peer_links.hpp"
#include "os/ring.hpp"

namespace gpubridge::actors {

class exchange_table;
struct fast_routes;

/// One member of an exchange, or of all the exchanges of a loop.
class exchange_member : public std::enable_shared_from_this<exchange_member> {
public:
  exchange_member(exchange_table& table, std::uint64_t id, std::uint32_t rank)
      : table_(table), id_(id), rank_(rank) {}

  std::uint64_t id() const { return id_; }
  /// Has its step advanced.
  const std::function<void()>& waker() const { return wake_; }

  /// Its queue has come to it.
  void begin() { has_begun_ = true; }
  void finish();
  /// Only the first cause counts.
  void fail(const error& cause);
  const std::shared_ptr<const error>& failure() const { return failure_; }

  /// Until this holds, nothing may be sent there. The member is woken when it does.
  bool can_reach(const messages::device_address& peer);
  void send(const messages::exchange_peer& to, messages::note_subject subject, shared_bytes data);

  bool has(const messages::note_subject& subject) const { return notes_.contains(subject); }
  std::optional<shared_bytes> take(const messages::note_subject& subject);

  /// The right to demand one piece, until it is dropped. If there is none, the member is woken when
  /// it has been given one.
  std::shared_ptr<void> take_permit();

private:
  friend exchange_table;

  bool depends_on(std::uint64_t node) const;

  exchange_table& table_;
  const std::uint64_t id_;
  const std::uint32_t rank_;
  /// These two are empty until its step arrives.
  std::vector<std::shared_ptr<const messages::exchange_part>> parts_;
  std::function<void()> wake_;
  std::map<messages::note_subject, shared_bytes> notes_;
  /// The nodes whose notes came before its step.
  std::set<std::uint64_t> early_senders_;
  std::shared_ptr<const error> failure_;
  std::shared_ptr<void> given_permit_;
  bool has_begun_ = false;
  bool is_in_line_ = false;
};

class exchange_table {
public:
  /// `routes` is null on a device that has none.
  exchange_table(peer_links::wiring wiring, resumer resume, std::shared_ptr<fast_routes> routes);

  /// The member is kept until it finishes or fails. `parts` has all its exchanges, and at least
  /// one.
  result<std::shared_ptr<exchange_member>>
  enrol(std::uint64_t id, std::vector<std::shared_ptr<const messages::exchange_part>> parts,
        std::function<void()> wake);

  void deliver(std::uint64_t from_node, messages::exchange_note note);
  /// Of a link in either direction.
  void on_link_change(std::uint64_t node, const result<void>& state);

  peer_links& links() { return links_; }
  fast_routes* routes() const { return routes_.get(); }

private:
  friend exchange_member;

  using member_key = std::pair<std::uint64_t, std::uint32_t>;

  const std::shared_ptr<exchange_member>& member_at(member_key key);
  void remember_failure(member_key key);
  std::shared_ptr<void> new_permit();
  void on_permit_dropped();

  const std::shared_ptr<fast_routes> routes_;
  peer_links links_;
  std::size_t permits_ = 0;
  os::ring<std::weak_ptr<exchange_member>> line_;
  std::map<member_key, std::shared_ptr<exchange_member>> members_;
  /// The latest members to fail stay, for notes and steps that are still on their way.
  os::ring<member_key> failed_;
};

} // namespace gpubridge::actors
