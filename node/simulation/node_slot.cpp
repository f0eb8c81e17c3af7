#include "node/simulation/node_slot.hpp"

#include <fmt/core.h>

#include "node/platform.hpp"
#include "node/process/node_settings.hpp"
#include "node/simulation/device.hpp"
#include "node/simulation/machine_disk.hpp"
#include "node/simulation/mailbox.hpp"
#include "os/waiting.hpp"

namespace gpubridge::testing {

namespace {

constexpr unsigned cores_of_a_machine = 2;

void wait_until(const std::function<bool()>& is_over) {
  while (!is_over()) {
    os::simulated->block(is_over, os::no_deadline);
  }
}

class simulated_platform final : public node::platform {
public:
  simulated_platform(world& shared, std::shared_ptr<host> own,
                     std::shared_ptr<device::status> device_status)
      : shared_(shared), own_(std::move(own)), device_status_(std::move(device_status)) {}

  std::string address() const override { return own_->address; }
  std::string bound_address() const override { return own_->address; }
  std::uint32_t process_id() const override { return 0; }
  unsigned cores() const override { return cores_of_a_machine; }

  result<std::unique_ptr<gpu::device>> open_device(const std::string& /*name*/,
                                                   gpu::loss_handler on_loss) override {
    device_status_->on_loss = std::move(on_loss);
    return std::make_unique<device>(device::setting{*shared_.real_device,
                                                    shared_.chosen.device_memory_bytes,
                                                    shared_.chosen.kernel_time},
                                    device_status_);
  }

  std::unique_ptr<gpu::compiler::job_runner> make_compiler() override {
    return testing::make_compiler(own_->owner, shared_.compiler);
  }

  std::filesystem::path cache_folder() const override { return {}; }

  void start_actors(unsigned /*threads*/) override {}
  std::shared_ptr<net::mailbox> spawn() override { return make_mailbox(own_->owner); }
  dialer make_dialer() override { return shared_.wires.dialer_for(own_); }

  void serve(acceptor accept) override {
    if (own_->state == host::fate::alive) {
      own_->accept = std::move(accept);
      shared_.wires.review();
    }
  }

  std::optional<net::actor_ref<net::socket_broker>> broker() override { return std::nullopt; }

private:
  world& shared_;
  const std::shared_ptr<host> own_;
  const std::shared_ptr<device::status> device_status_;
};

} // namespace

/// One process of a node, from its start to its end.
class node_slot::run {
public:
  explicit run(node_slot& slot)
      : owner(process::start(slot.shared_.steps, process::role::node, address_of(slot.index_))),
        disk(std::make_shared<machine_disk>(slot.shared_.files, slot.index_)),
        device_status(std::make_shared<device::status>(device::status{owner, nullptr})),
        shared_(slot.shared_), index_(slot.index_), options_(options_for(slot)),
        host_(std::make_shared<host>(host{address_of(index_), owner, options_.node_timeout,
                                          options_.resources.limits.message_bytes})) {
    owner->use_disk(disk);
    shared_.wires.bind(host_);
  }

  /// Its main thread.
  void live() {
    auto node = node::server::start(
        options_, std::make_unique<simulated_platform>(shared_, host_, device_status));
    verdict = node.map([](const auto&) {});
    if (node) {
      is_serving = !owner->is_dead();
      wait_until([this] { return is_told_to_stop || owner->is_dead(); });
      if (owner->is_dead()) {
        (*node)->abandon();
      } else {
        draining_ = node->get();
        verdict = (*node)->drain([] {});
        draining_ = nullptr;
      }
      node->reset();
    }
    if (owner->is_dead()) {
      verdict = fail(errc::node_lost, host_->address + " was killed", outcome::unknown);
    }
    end(death::kill);
  }

  void end(death how) {
    if (!owner->is_dead()) {
      disk->detach();
      owner->kill();
      if (draining_ != nullptr) {
        draining_->abandon();
      }
      owner->soon([status = device_status] { status->lose("its process was killed"); });
    }
    if (how == death::power_cut) {
      shared_.files.cut_power(index_, shared_.steps->chance);
    }
    if (host_->state == host::fate::alive) {
      shared_.wires.remove(*host_, how == death::kill ? host::fate::ended : host::fate::vanished);
    }
  }

  const std::shared_ptr<process> owner;
  const std::shared_ptr<machine_disk> disk;
  const std::shared_ptr<device::status> device_status;
  bool is_serving = false;
  bool is_told_to_stop = false;
  /// Of its start, and then of its drain.
  result<void> verdict;

private:
  static node::server_options options_for(const node_slot& slot) {
    node::server_options wanted;
    wanted.resources.devices = {"cpu"};
    wanted.resources.limits = slot.shared_.chosen.limits;
    wanted.resources.grains = slot.grains;
    wanted.resources.functions = slot.shared_.chosen.functions;
    wanted.resources.data_dir = slot.index_ == 0 ? "/simulated/data" : "";
    wanted.resources.state_dir = "/simulated/state";
    wanted.listen = address_of(slot.index_);
    wanted.join = slot.index_ == 0 ? "" : address_of(0);
    wanted.join_time = node::node_settings{}.join_time;
    wanted.read_dir = slot.shared_.chosen.read_dir;
    wanted.write_dir = slot.shared_.chosen.write_dir;
    return wanted;
  }

  world& shared_;
  const std::size_t index_;
  const node::server_options options_;
  const std::shared_ptr<host> host_;
  node::server* draining_ = nullptr;
};

node_slot::node_slot(world& shared, std::size_t index)
    : grains(shared.chosen.grains), shared_(shared), index_(index) {}

std::string node_slot::address_of(std::size_t index) {
  return fmt::format("node{}:7400", index);
}

bool node_slot::is_running() const {
  return run_ && run_->is_serving && !run_->owner->is_dead();
}

result<void> node_slot::start() {
  // Another thread of the application may be starting it too.
  if (!run_ || run_->owner->is_dead()) {
    run_ = std::make_shared<run>(*this);
    run_->disk->is_full = is_disk_full_;
    std::thread(run_->owner->as_thread([own = run_] { own->live(); })).detach();
  }
  const auto started = run_;
  wait_until([&] { return started->is_serving || started->owner->is_over(); });
  return started->is_serving ? result<void>() : started->verdict;
}

result<void> node_slot::stop() {
  const auto stopping = run_;
  if (!stopping || stopping->owner->is_dead()) {
    return {};
  }
  set_paused(false);
  stopping->owner->soon([stopping] { stopping->is_told_to_stop = true; });
  wait_until([&] { return stopping->owner->is_over(); });
  return stopping->verdict;
}

void node_slot::end(death how) {
  if (const auto ending = run_) {
    ending->end(how);
    if (os::simulated->may_block()) {
      wait_until([&] { return ending->owner->is_over(); });
    }
  }
}

void node_slot::end_after_writes(death how, unsigned count) {
  run_->disk->interrupt_after(count, [ending = run_.get(), how] { ending->end(how); });
}

void node_slot::set_paused(bool is_paused) {
  is_paused ? run_->owner->pause() : run_->owner->resume();
  shared_.wires.review();
}

void node_slot::set_disk_full(bool is_full) {
  run_->disk->is_full = is_disk_full_ = is_full;
}

void node_slot::lose_device() {
  run_->owner->after({}, [status = run_->device_status] { status->lose("a simulated fault"); });
}

} // namespace gpubridge::testing
