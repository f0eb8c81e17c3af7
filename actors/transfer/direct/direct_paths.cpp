#include "actors/transfer/direct/direct_paths.hpp"

#include <utility>

#include "os/clock.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::chrono::seconds retry_interval{10};

} // namespace

template <class T, class Start>
eventually<T> direct_paths::obtain(std::shared_ptr<request<T>>& known, exchange_member& asker,
                                   Start start) {
  if (!known ||
      (known->answer && !*known->answer && os::now() > known->answered_at + retry_interval)) {
    known = std::make_shared<request<T>>();
    // The grain's tasks end before this does.
    start([this, resume = resume_, weak = std::weak_ptr(known)](result<T> answer) {
      resume([this, weak, held = std::make_shared<result<T>>(std::move(answer))] {
        if (const auto wanted = weak.lock()) {
          *wanted = {std::move(*held), os::now()};
        }
        wake_all();
      });
    });
  }
  if (!known->answer) {
    askers_[&asker] = asker.waker();
  }
  return known->answer;
}

void direct_paths::wake_all() {
  for (const auto& [asker, wake] : std::exchange(askers_, {})) {
    wake();
  }
}

eventually<std::shared_ptr<slot_pool>> direct_paths::slots(exchange_member& asker) {
  return obtain(slots_, asker, [this](const auto& done) {
    device_.peers()->open_own(block_bytes, [done](const auto& block) {
      done(block.map([](const auto& own) { return std::make_shared<slot_pool>(own); }));
    });
  });
}

eventually<std::shared_ptr<gpu::peer_block>>
direct_paths::block_of(const messages::device_address& peer, const shared_bytes& handle,
                       exchange_member& asker) {
  return obtain(blocks_[{peer.incarnation, peer.device}], asker, [&](auto done) {
    device_.peers()->open_peer({handle.span().begin(), handle.span().end()}, std::move(done));
  });
}

eventually<std::shared_ptr<const device_combination>>
direct_paths::kernels(dtype type, messages::combiner op, exchange_member& asker) {
  return obtain(kernels_[{type, op}], asker, [&](auto done) {
    device_combination::prepare(type, op, device_, get_code_, resume_, std::move(done));
  });
}

eventually<std::shared_ptr<gpu::memory>> direct_paths::scratch(exchange_member& asker) {
  if (scratch_ && scratch_->answer && *scratch_->answer && (*scratch_->answer)->use_count() > 1) {
    scratch_.reset();
  }
  return obtain(scratch_, asker,
                [this](auto done) { device_.allocate(scratch_bytes, std::move(done)); });
}

std::shared_ptr<void> direct_paths::begin_running() {
  ++running_;
  return {this, [](direct_paths* self) {
            --self->running_;
            self->wake_all();
          }};
}

bool direct_paths::await_running(exchange_member& asker) {
  if (running_ != 0) {
    askers_[&asker] = asker.waker();
  }
  return running_ != 0;
}

void direct_paths::forget(std::uint64_t node) {
  std::erase_if(blocks_, [node](const auto& entry) { return entry.first.first == node; });
}

} // namespace gpubridge::actors
