#pragma once

#include <atomic>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <unordered_map>
#include <unordered_set>
#include <vector>

#include <gpubridge/cluster.hpp>

#include "actors/grains/commands/kernel_facts.hpp"
#include "actors/grains/moving/load_meter.hpp"
#include "actors/grains/saving/shared_reader.hpp"
#include "actors/grains/shared/shared_copies.hpp"

namespace gpubridge::actors {

class function_table;

/// What the grains on one device share. Safe to use from any thread.
class grain_device {
public:
  grain_device(cluster own, device where, std::shared_ptr<const function_table> offered)
      : client(std::move(own)), handle(std::move(where)), functions(std::move(offered)) {}

  any_kernel kernel(const std::string& type, const source& code, const std::string& entry);
  /// The types that have asked for a kernel.
  std::vector<std::string> warm_types() const;

  /// Whether the device has accepted all the commands of a list.
  bool has_replayed(messages::resource_id list) const;
  void note_replayed(messages::resource_id list);

  const cluster client;
  const device handle;
  const std::shared_ptr<const function_table> functions;
  const std::shared_ptr<kernel_fact_table> facts = std::make_shared<kernel_fact_table>();
  const std::shared_ptr<shared_reader> reader = std::make_shared<shared_reader>(handle);
  const std::shared_ptr<shared_copies> shared = std::make_shared<shared_copies>(client, handle);
  const std::shared_ptr<device_time> time = std::make_shared<device_time>();
  std::atomic<std::uint64_t> held_bytes = 0;
  std::atomic<std::uint64_t> waiting_calls = 0;
  std::atomic<bool> is_lost = false;

private:
  struct shelved_program {
    source code;
    program built;
    std::map<std::string, any_kernel> kernels{};
  };

  mutable std::mutex mutex_;
  /// By the hash of the text.
  std::unordered_multimap<std::size_t, shelved_program> programs_;
  std::set<std::string> warm_types_;
  std::unordered_set<messages::resource_id> replayed_lists_;
};

} // namespace gpubridge::actors
