// What built-in grains may do beyond a `grain_context`.

#include "actors/grains/live_grain.hpp"
#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

gpubridge::queue live_grain::side_queue() {
  has_side_queue_ = true;
  auto made = home_device_.handle.queue();
  client::hosting::watch_work(made, home_device_.time->watcher_for(strand_.meter()));
  return made;
}

task<future<void>> live_grain::save_aside() {
  auto snapshot = unwrap(co_await capture(save_purpose::request));
  co_return snapshot ? saver_->save(std::move(*snapshot)) : future<void>(result<void>());
}

} // namespace gpubridge::actors
