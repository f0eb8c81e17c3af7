#pragma once

// A GPU's communicators, and the order in which its collectives use them.
//
// NCCL's kernels wait for their peers, so all GPUs must run their collectives in one order, across
// communicators too. The order is found without a leader, as in Skeen's multicast. Once all the
// members of a collective are there, each proposes a place behind all that its GPU knows, and the
// greatest counts. A GPU runs a collective when none has an earlier place, proposed or final.

#include <chrono>
#include <cstdint>
#include <functional>
#include <map>
#include <memory>
#include <string>

#include "actors/transfer/lasting_step.hpp"
#include "gpu/libraries/nccl.hpp"

namespace gpubridge::actors {

/// Used within the device's grain.
class communicators {
public:
  /// A collective's place in the line, which it leaves when this goes.
  class ticket : public gpu::resource {
  public:
    ticket(communicators& line, std::uint64_t id, std::function<void()> wake);
    ~ticket() override;

    std::uint64_t place() const { return key_.first; }
    bool is_first() const { return line_.line_.begin()->first == key_; }
    void move_to(std::uint64_t place);

  private:
    communicators& line_;
    std::pair<std::uint64_t, std::uint64_t> key_;
  };

  /// For one group of members.
  struct entry {
    std::shared_ptr<gpu::libraries::nccl_communicator> opened{};
    /// The same at all the members that were opened together.
    std::uint64_t generation = 0;
    /// Why it could not be opened.
    std::string objection{};
    std::chrono::steady_clock::time_point used_at{};
  };

  communicators(std::shared_ptr<gpu::libraries::nccl_user> user, resumer resume)
      : user_(std::move(user)), resume_(std::move(resume)) {}

  const std::shared_ptr<gpu::libraries::nccl_user>& user() const { return user_; }

  /// An empty one if there is none. Only the latest few are kept, and not for long while unused.
  entry take(std::uint64_t group);
  void keep(std::uint64_t group, entry kept);

private:
  void wake_first() const;
  void drop_unused();

  const std::shared_ptr<gpu::libraries::nccl_user> user_;
  const resumer resume_;
  std::map<std::uint64_t, entry> entries_;
  bool is_timer_set_ = false;
  /// By place and id.
  std::map<std::pair<std::uint64_t, std::uint64_t>, std::function<void()>> line_;
  std::uint64_t last_place_ = 0;
};

} // namespace gpubridge::actors
