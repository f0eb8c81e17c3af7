#include "client/streams/device_stages.hpp"

#include <algorithm>

#include "client/arrays/replica_set.hpp"

namespace gpubridge::client {

result<void> device_stages::add(detail::kernel_stage next) {
  const auto is_of_a_shard = [](const detail::shard_argument& each) {
    return std::holds_alternative<shard_fact>(each.value);
  };
  if (!take_arrays(next.arguments).empty() || std::ranges::any_of(next.arguments, is_of_a_shard)) {
    return fail(errc::invalid_argument,
                "a batch may go to any device, so its kernel takes no sharded array");
  }
  next.code = handle_access::with_anchor(next.code);
  kernels_.push_back(std::move(next));
  return {};
}

result<void> device_stages::add(const cluster& owner, const detail::reduce_stage& last) {
  return check_reduction(last.in.type, last.op, {}).map([&] {
    reduction_.emplace(last, tile_pass(owner, last.in.type, last.op, {}));
  });
}

device_job device_stages::job_for(shared_bytes items, bool is_repeatable) const {
  const auto count = items.size() / input().size_bytes;
  return {[self = shared_from_this(), items = std::move(items)](job_slot& free) {
            return self->run(free, items);
          },
          is_repeatable, count};
}

future<bytes> device_stages::run(job_slot& free, const shared_bytes& items) const {
  const auto& commands = free.commands;
  const partition::slot all{0, items.size() / input().size_bytes, commands.device()};
  auto data = free.upload(input().type, items);
  for (const auto& [code, in, out, arguments] : kernels_) {
    auto next = commands.allocate(out.type, all.rows * out.size_bytes / size_of(out.type));
    launch_on_shard({commands, 0, all, {}}, code, {data, next, all.rows}, arguments);
    data = std::move(next);
  }
  if (!reduction_) {
    return commands.download(buffer<std::byte>(data));
  }
  return reduction_->second.run(commands, data)
      .transform([last = reduction_->first, count = all.rows](const bytes& tiles) {
        tile_combiner combiner(last.in.type, last.op, false);
        combiner.add(detail::values_in<partial>(tiles));
        return combiner.finish(count).map(last.pack);
      });
}

} // namespace gpubridge::client
