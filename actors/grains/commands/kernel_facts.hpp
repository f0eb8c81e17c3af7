#pragma once

#include <memory>
#include <mutex>
#include <unordered_map>
#include <vector>

#include <gpubridge/device.hpp>

#include "client/async/promise.hpp"
#include "messages/commands.hpp"

namespace gpubridge::actors {

/// What a grain's node needs to know of a kernel in order to judge its launches.
struct kernel_facts {
  bool only_reads(std::size_t parameter) const {
    return parameter < is_read_only.size() && is_read_only[parameter];
  }

  kernel_info info;
  /// For each parameter, whether it is a pointer to const; empty where the code does not say.
  std::vector<bool> is_read_only;
};

/// The facts of the kernels that grains have launched on one device, by their ids there. Safe to
/// use from any thread.
class kernel_fact_table : public std::enable_shared_from_this<kernel_fact_table> {
public:
  /// Null for a kernel that could not be built.
  using facts = std::shared_ptr<const kernel_facts>;

  /// Null until they are learnt.
  facts find(messages::resource_id id) const;
  /// Waits for the compile, but not for the device to load the code.
  future<facts> learn(const any_kernel& code, messages::resource_id id, const device& where);

private:
  void on_learnt(messages::resource_id id, const facts& learnt);

  mutable std::mutex mutex_;
  std::unordered_map<messages::resource_id, facts> known_;
  std::unordered_map<messages::resource_id, std::vector<client::promise<facts>>> waiting_;
};

} // namespace gpubridge::actors
