#include "gpu/cuda/graph_cache.hpp"

#include <algorithm>
#include <map>
#include <utility>

#include <fmt/core.h>

namespace gpubridge::gpu::cuda {
namespace {

constexpr std::size_t max_nodes = 16'384;
/// What a smaller graph counts as.
constexpr std::size_t min_counted_nodes = 16;
/// Graphs that have run more recently keep their room, so that lists do not take turns at building.
constexpr std::chrono::seconds idle_time{1};

using graphs_by_queue =
    std::map<std::weak_ptr<batch_queue>, std::shared_ptr<list_graphs>, std::owner_less<>>;

std::shared_ptr<list_graphs> entry_for(list_identity& list,
                                       const std::shared_ptr<batch_queue>& queue) {
  if (!list.native) {
    list.native = std::make_shared<graphs_by_queue>();
  }
  auto& all = *static_cast<graphs_by_queue*>(list.native.get());
  if (const auto found = all.find(queue); found != all.end()) {
    return found->second;
  }
  std::erase_if(all, [](const auto& each) { return each.first.expired(); });
  return all[queue] = std::make_shared<list_graphs>();
}

/// The stretches of two or more steps that can be nodes, and why any step is outside them.
std::pair<std::vector<graph_part>, std::string_view> divide(list_steps steps) {
  std::vector<graph_part> parts;
  std::string_view reason = "a single command gains nothing from a graph";
  for (std::size_t first = 0, end = 0; first < steps.size(); first = ++end) {
    for (; end < steps.size(); ++end) {
      if (const auto obstacle = obstacle_to_graph(*steps[end]); !obstacle.empty()) {
        reason = obstacle;
        break;
      }
    }
    if (end - first > 1) {
      parts.push_back({first, end - first});
    }
  }
  return {std::move(parts), reason};
}

std::size_t counted_nodes(const graph_part& part) {
  return std::max(part.count, min_counted_nodes);
}

} // namespace

void list_graphs::refuse(std::string why) {
  parts.clear();
  reason = std::move(why);
  is_fallback = is_refused = true;
}

template <class T, class Work>
std::future<result<T>> graph_cache::in_background(Work work) {
  if (!builder_) {
    builder_ = std::make_unique<job_thread>("gb-cuda-graphs");
    builder_->post([this] { gpu_.adopt_thread(); });
  }
  // The future keeps the task, which must not keep what the work has used.
  return builder_->ask([this, work = std::optional(std::move(work))]() mutable -> result<T> {
    auto own = std::move(*work);
    work.reset();
    return gpu_.lost() ? fail(gpu_.cause_of_loss()) : own();
  });
}

std::shared_ptr<list_graphs> graph_cache::find(const list_operation& list,
                                               const std::shared_ptr<batch_queue>& queue) {
  auto entry = entry_for(*list.identity, queue);
  if (!std::exchange(entry->last_run, clock::now()) || entry->is_refused) {
    return entry;
  }
  const list_steps steps = *list.steps;
  if (is_ready(entry->building)) {
    if (auto built = entry->building.get()) {
      entry->parts = std::move(*built);
      entry->reason = divide(steps).second;
    } else {
      entry->refuse(std::move(built.error().message));
      return entry;
    }
  }
  if (!std::ranges::all_of(entry->parts, [&](const graph_part& part) {
        return part.built->has_code_of(steps.subspan(part.first, part.count));
      })) {
    entry->parts.clear();
  }
  if (entry->parts.empty() && !entry->building.valid() && are_graphs_proven(*entry)) {
    start_building(list, entry);
  }
  return entry;
}

bool graph_cache::are_graphs_proven(list_graphs& entry) {
  if (is_ready(trial_)) {
    verdict_ = trial_.get();
    next_trial_ = clock::now() + idle_time;
  }
  const bool may_pass_later =
      verdict_ && !*verdict_ && verdict_->error().code == errc::out_of_memory;
  if (!trial_.valid() && (!verdict_ || (may_pass_later && clock::now() > next_trial_))) {
    trial_ = in_background<void>([this] { return prove_graphs(gpu_, loader_); });
  }
  if (verdict_ && *verdict_) {
    return true;
  }
  entry.reason = verdict_ ? verdict_->error().message : "its graph was being built";
  entry.is_fallback = verdict_.has_value();
  return false;
}

void graph_cache::start_building(const list_operation& list,
                                 const std::shared_ptr<list_graphs>& entry) {
  auto [parts, reason] = divide(*list.steps);
  if (parts.empty()) {
    entry->refuse(std::string(reason));
    // A list may have only one command with anything to do.
    entry->is_fallback = list.steps->size() > 1;
    return;
  }
  std::size_t wanted = 0;
  for (const graph_part& part : parts) {
    wanted += counted_nodes(part);
  }
  entry->is_fallback = *nodes_ + wanted > max_nodes;
  if (entry->is_fallback) {
    entry->reason =
        fmt::format("the graphs of {} are at their limit of {} nodes", gpu_.info().name, max_nodes);
    drop_unused();
    return;
  }
  for (graph_part& part : parts) {
    const std::size_t count = counted_nodes(part);
    *nodes_ += count;
    part.built = std::make_unique<graph>(
        gpu_, loader_,
        std::shared_ptr<void>(nullptr, [nodes = nodes_, count](void*) { *nodes -= count; }));
  }
  std::erase_if(holders_, [&](const auto& each) { return each.expired() || each.lock() == entry; });
  holders_.push_back(entry);
  entry->reason = "its graph was being built";
  entry->building = in_background<std::vector<graph_part>>(
      [steps = list.steps, own = std::move(parts)]() mutable -> result<std::vector<graph_part>> {
        for (const graph_part& part : own) {
          if (auto built = part.built->build(list_steps(*steps).subspan(part.first, part.count));
              !built) {
            return fail(std::move(built.error()));
          }
        }
        return std::move(own);
      });
}

void graph_cache::drop_unused() {
  const auto now = clock::now();
  if (now < next_sweep_) {
    return;
  }
  next_sweep_ = now + idle_time;
  std::erase_if(holders_, [&](const std::weak_ptr<list_graphs>& each) {
    const auto entry = each.lock();
    if (entry && entry->last_run > now - idle_time) {
      return false;
    }
    if (entry) {
      entry->parts.clear();
      entry->building = {};
    }
    return true;
  });
}

} // namespace gpubridge::gpu::cuda
