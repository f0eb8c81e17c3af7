#include "actors/grains/commands/kernel_facts.hpp"

#include "actors/device/launch_check.hpp"
#include "client/hosting/hosting.hpp"
#include "cluster/runtime/timers.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_kernels = 4096;

kernel_fact_table::facts facts_of(const kernel_info& info) {
  return std::make_shared<const kernel_facts>(kernel_facts{info, read_only_parameters(info)});
}

} // namespace

kernel_fact_table::facts kernel_fact_table::find(messages::resource_id id) const {
  const std::scoped_lock lock(mutex_);
  const auto found = known_.find(id);
  return found != known_.end() ? found->second : nullptr;
}

future<kernel_fact_table::facts>
kernel_fact_table::learn(const any_kernel& code, messages::resource_id id, const device& where) {
  const client::promise<facts> answer;
  std::unique_lock lock(mutex_);
  auto& waiting = waiting_[id];
  waiting.push_back(answer);
  const bool is_first = waiting.size() == 1;
  lock.unlock();
  if (is_first) {
    client::hosting::describe(code, where)
        .on_ready([self = shared_from_this(), id](const result<kernel_info>& info) {
          self->on_learnt(id, info ? facts_of(*info) : nullptr);
        });
  }
  return answer.get_future(net::longest_delay); // The compile has a deadline.
}

void kernel_fact_table::on_learnt(messages::resource_id id, const facts& learnt) {
  std::unique_lock lock(mutex_);
  if (known_.size() >= max_kernels) {
    known_.clear();
  }
  if (learnt) {
    known_.emplace(id, learnt);
  }
  const auto waiting = waiting_.extract(id);
  lock.unlock();
  for (const auto& answer : waiting.mapped()) {
    answer(learnt);
  }
}

} // namespace gpubridge::actors
