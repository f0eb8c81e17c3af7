#pragma once

#include <memory>
#include <span>
#include <vector>

#include <gpubridge/collective.hpp>

#include "client/queues/recording.hpp"
#include "messages/exchange.hpp"

namespace gpubridge::client {

/// One member's part in an exchange, with handles in place of its `ranges`.
struct exchange_role {
  messages::exchange_part part;
  std::vector<any_buffer> buffers;

  bool writes(std::size_t buffer) const;
};

/// Queues that work together, for which a `group_recorder` makes the steps.
class group {
public:
  explicit group(std::vector<queue_state> members);
  group(const group&) = delete;
  group& operator=(const group&) = delete;
  virtual ~group() = default;

  std::uint32_t size() const { return static_cast<std::uint32_t>(queues.size()); }

  /// Only the first flaw counts. It fails all the queues, and nothing of the work runs.
  void refuse(error cause);
  const std::optional<error>& flaw() const { return flaw_; }

  /// Within that member's device. There is no flaw.
  virtual void copy(std::uint32_t rank, const any_buffer& from, const any_buffer& to) = 0;
  /// Of the members that take part. Their buffers have been checked.
  virtual void exchange(std::vector<exchange_role> roles) = 0;
  /// Null unless the steps go into a list.
  virtual recording* list_of(std::size_t /*rank*/) { return nullptr; }

  /// With the addresses of its contacts, and the fast paths that it might take.
  std::shared_ptr<const messages::exchange_part> completed(messages::exchange_part part) const;

  const std::vector<queue_state> queues;

private:
  std::optional<error> flaw_;
  /// These two hold for collectives.
  bool is_on_one_machine_ = false;
  std::uint64_t nccl_group_ = 0;
};

/// The steps of several queues that are given to them at one moment.
class joint_steps {
public:
  explicit joint_steps(std::span<const queue_state> queues);

  void add(std::size_t rank, queued_step step);
  void enqueue();

  /// Fails all the queues, after their earlier work.
  void refuse(const error& cause) const;

  const std::shared_ptr<joint_work> work = std::make_shared<joint_work>();

private:
  const std::span<const queue_state> queues_;
  std::vector<std::pair<std::size_t, queued_step>> steps_;
};

/// Gives its steps straight to its queues, when it is told to.
class direct_group final : public group {
public:
  using group::group;

  void copy(std::uint32_t rank, const any_buffer& from, const any_buffer& to) override;
  void exchange(std::vector<exchange_role> roles) override;
  void enqueue();

  joint_steps steps{queues};

private:
  void add(std::uint32_t rank, step_builder& builder, messages::queue_step step);
};

/// Whether this thread is recording a list for `queue`. A command that goes to the queue itself
/// would then run once and not in each round, so it is a flaw of that list, and is dropped.
bool is_meant_for_list(const queue_state& queue);

/// Whether two ranges have a byte in common.
bool overlap(const any_buffer& one, const any_buffer& other);

/// A copy in `queue`'s order of which one end, or both, is on another device.
void copy_between_devices(const queue_state& queue, const any_buffer& from, const any_buffer& to);

} // namespace gpubridge::client
