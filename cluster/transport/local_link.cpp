#include <array>
#include <mutex>
#include <optional>

#include "cluster/transport/link.hpp"

namespace gpubridge::net {

namespace {

struct junction {
  std::mutex mutex;
  std::array<std::shared_ptr<link_handler>, 2> handlers;
  std::optional<error> closed_by;
};

class local_link final : public link {
public:
  local_link(std::shared_ptr<junction> shared, std::size_t side)
      : junction_(std::move(shared)), side_(side) {}

  void start(std::shared_ptr<link_handler> handler) override {
    std::unique_lock lock(junction_->mutex);
    if (!junction_->closed_by) {
      junction_->handlers.at(side_) = std::move(handler);
      return;
    }
    lock.unlock();
    handler->on_closed(*junction_->closed_by);
  }

  void send(messages::message outgoing, urgency /*when*/) override {
    std::unique_lock lock(junction_->mutex);
    const auto receiver = junction_->handlers.at(1 - side_);
    lock.unlock();
    if (receiver) {
      receiver->on_message(std::move(outgoing));
    }
  }

  void close(error cause) override {
    std::unique_lock lock(junction_->mutex);
    if (!junction_->closed_by) {
      junction_->closed_by = cause;
    }
    const auto handlers = std::exchange(junction_->handlers, {});
    lock.unlock();
    for (const auto& handler : handlers) {
      if (handler) {
        handler->on_closed(cause);
      }
    }
  }

  bool in_process() const override { return true; }

private:
  std::shared_ptr<junction> junction_;
  std::size_t side_;
};

} // namespace

std::pair<std::shared_ptr<link>, std::shared_ptr<link>> make_local_link() {
  const auto shared = std::make_shared<junction>();
  return {std::make_shared<local_link>(shared, 0), std::make_shared<local_link>(shared, 1)};
}

std::shared_ptr<link> make_failed_link(error cause) {
  auto end = make_local_link().first;
  end->close(std::move(cause));
  return end;
}

} // namespace gpubridge::net
