#include "node/folder_keeper.hpp"

#include "os/log.hpp"

namespace gpubridge::node {

folder_keeper::folder_keeper(server_options options, node_info self, net::store& shared,
                             net::remote_store::dialer dial, const admission& admitted)
    : options_(std::move(options)), self_(std::move(self)), shared_(shared), dial_(std::move(dial)),
      admitted_{.store = nullptr,
                .location = admitted.location,
                .folder = admitted.folder,
                .guard = admitted.guard},
      recorder_(shared),
      first_folder_(options_.resources.grains.empty() ? admitted.folder : recorded_folder()) {}

actors::state_folder folder_keeper::recorded_folder() {
  auto folder = admitted_.folder;
  if (admitted_.location.kind != store_location::medium::memory) {
    recorder_.start(folder.root / folder.cluster, admitted_.location);
    folder.renew_mark = std::bind_front(&save_recorder::renew_mark, &recorder_);
  }
  return folder;
}

void folder_keeper::take_up(handler done, std::function<void(actors::state_folder)> use) {
  std::unique_lock lock(mutex_);
  if (has_folder_ || is_closed_) {
    const auto outcome = has_folder_ ? result<void>() : fail(errc::unavailable, "it is stopping");
    lock.unlock();
    done(outcome);
    return;
  }
  waiting_.push_back(std::move(done));
  if (waiting_.size() != 1) {
    return;
  }
  // This thread may not wait for the one before, which has only to end.
  const auto before = std::make_shared<os::thread>(std::move(thread_));
  thread_ = os::thread([this, before, use = std::move(use)] {
    if (before->joinable()) {
      before->join();
    }
    auto outcome = gain_state_folder(options_, self_, shared_, dial_, admitted_);
    if (outcome) {
      use(recorded_folder());
    } else {
      outcome.error().origin = self_.address;
      os::log_warning("this node hosts no swarms: " + outcome.error().message);
    }
    std::unique_lock again(mutex_);
    has_folder_ = outcome.has_value();
    const auto waiting = std::exchange(waiting_, {});
    again.unlock();
    for (const auto& each : waiting) {
      each(outcome);
    }
  });
}

void folder_keeper::close() {
  std::unique_lock lock(mutex_);
  is_closed_ = true;
  auto last = std::move(thread_);
  lock.unlock();
  if (last.joinable()) {
    last.join();
  }
}

} // namespace gpubridge::node
