#include "node/server.hpp"

#include <algorithm>
#include <list>
#include <mutex>

#include "client/session/open_cluster.hpp"
#include "cluster/runtime/strand.hpp"
#include "gpu/peer_access.hpp"
#include "messages/swarm_names.hpp"
#include "node/admission.hpp"
#include "node/folder_keeper.hpp"
#include "node/functions.hpp"
#include "node/platform.hpp"
#include "node/session_table.hpp"
#include "node/store_closing.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"

namespace gpubridge::node {

namespace {

using namespace std::chrono_literals;
using std::chrono::steady_clock;

/// Beside those of the devices and the grains: three that may wait for the disk, and one for all
/// else.
constexpr unsigned service_threads = 4;
constexpr unsigned state_file_threads = 4;
/// How long a client may pause between two commands and still count as at work. Nodes that are told
/// to stop together have also said so by then.
constexpr auto settling_time = 200ms;
constexpr auto drain_poll_interval = 10ms;
constexpr auto join_retry_interval = 100ms;
constexpr auto resignation_patience = 1s;

node_info describe(const server_options& options, const platform& machine,
                   const std::string& toolchain, const device_set& devices,
                   const std::vector<grain_type>& types) {
  node_info self;
  self.address = machine.address();
  self.incarnation = options.incarnation != 0 ? options.incarnation : os::random_number(1);
  self.process_id = machine.process_id();
  self.compiler = toolchain;
  self.holds_store = options.join.empty() && options.etcd.endpoints.empty();
  self.parent = options.parent;
  self.is_starting = options.is_starting;
  for (const auto& device : devices.opened) {
    auto& described = self.devices.emplace_back(device->info());
    described.node = self.address;
    if (const auto* const peers = device->peers()) {
      described.machine = peers->machine();
      described.uses_nccl = options.resources.collectives == collectives::nccl;
    }
  }
  for (const auto& type : types) {
    self.grain_types.push_back(type.name);
  }
  return self;
}

/// What a node has before it is wired.
struct node_setup {
  std::unique_ptr<platform> machine;
  node_info self;
  result<std::string> toolchain;
  device_set devices;
  actors::grain_runtime::settings grains;
  net::remote_store::dialer dial;
  admission admitted{};
  std::vector<native_function> functions{};
};

class wired_server final : public server {
public:
  wired_server(const server_options& options, node_setup given)
      : drain_time_(options.drain_time),
        keeps_saves_(!given.self.holds_store ||
                     given.admitted.location.kind == store_location::medium::disk),
        scratch_(std::move(given.admitted.scratch)), machine_(std::move(given.machine)),
        store_(std::move(given.admitted.store)),
        folder_(options, given.self, *store_, given.dial, given.admitted),
        dial_(std::move(given.dial)),
        view_(given.self,
              [this](const node_info& member) {
                return member.incarnation == view_.self().incarnation ? connect_locally()
                                                                      : dial_(member.address);
              }),
        membership_(machine_->spawn(), view_, *store_, options.resources.limits.source_bytes),
        // So that a lost node's grains are back within the timeout.
        lease_(machine_->spawn(), *store_,
               std::max<std::chrono::milliseconds>(options.node_timeout * 3 / 5, 1s)),
        pool_(machine_->spawn(), *machine_, view_,
              make_compilers(given.toolchain.has_value(), options.resources.compilers), *traces_),
        cache_(machine_->spawn(), *machine_, view_, pool_.ref(), given.toolchain,
               machine_->cache_folder(), options.resources.limits, *traces_),
        grains_(*machine_, view_, folder_.store_for_grains(), traces_,
                with_folder(std::move(given.grains))),
        losses_(std::move(given.devices.losses)),
        files_(machine_->spawn(), options.read_dir, options.write_dir, given.self.address),
        lent_(std::make_shared<lent_parts>(lent_parts{grains_, given.admitted.own_store})) {
    services node{view_.self(),
                  options.resources.limits,
                  membership_.ref(),
                  cache_.ref(),
                  pool_.ref(),
                  files_.ref(),
                  {},
                  lent_,
                  given.admitted.holder,
                  traces_};
    node.broker = machine_->broker();
    const actors::code_source get_code = [cache = cache_.ref()](actors::shared_job job,
                                                                actors::compile_handler done) {
      return cache.submit(std::move(job), std::move(done));
    };
    const auto dial_peer = [this](const messages::device_address& where) {
      return where.incarnation == view_.self().incarnation ? connect_locally() : dial_(where.node);
    };
    std::vector<std::shared_ptr<const actors::function_table>> functions;
    for (std::uint32_t index = 0; auto& device : given.devices.opened) {
      auto name = device->info().name + " at " + node.self.address;
      functions.push_back(functions_for(device->info(), given.functions));
      actors::device_grain::neighbours rest{get_code,
                                            grains_.room_on(index++),
                                            *traces_,
                                            files_.ref(),
                                            {{node.self.address, node.self.incarnation}, dial_peer},
                                            functions.back(),
                                            options.resources.collectives == collectives::nccl};
      node.devices.push_back(devices_
                                 .emplace_back(net::make_strand(machine_->spawn()),
                                               std::move(device), std::move(name), node.limits,
                                               std::move(rest))
                                 .ref());
      node.devices.back().tell(&actors::device_grain::on_overdue, options.on_device_overdue);
    }
    session_table_->open(std::make_shared<const services>(std::move(node)));
    grains_.start(own_client(actors::client_kind::grains), functions);
    losses_->listen([this](std::uint32_t index) {
      grains_.on_device_lost(index);
      amend([index](node_info& own) { own.devices[index].is_lost = true; });
    });
  }

  ~wired_server() override {
    drain_grains_or_log();
    membership_.ref().tell(&net::membership::stop_publishing);
    losses_->listen(nullptr);
    const auto loss = losses_->total_loss(devices_.size());
    if (grains_.is_vacant()) {
      session_table_->tell_all(messages::grains_closed{});
    }
    if (loss) {
      session_table_->tell_all(messages::goodbye{*loss});
    }
    grains_.stop();
    const auto resigned = outcome_of<void>(
        [this](auto done) { lease_.ref().tell(&net::lease_keeper::resign, std::move(done)); });
    os::wait_for(resigned, resignation_patience);
    const error stopped{
        errc::node_lost, view_.self().address + " has stopped", {}, outcome::unknown};
    session_table_->tell_all(messages::goodbye{stopped});
    session_table_->close(stopped);
    view_.close();
    for (const std::weak_ptr in_use = std::exchange(lent_, nullptr); !in_use.expired();) {
      os::sleep_for(100us);
    }
  }

  void serve() {
    machine_->serve([here = session_table_](const auto& client) { here->accept(client); });
  }

  result<void> enter_cluster() {
    const auto on_term = [members = membership_.ref(), grains = grains_.term_listener()](
                             const std::shared_ptr<const net::lease_term>& term) {
      grains(term);
      members.tell(&net::membership::use_lease, term->id());
    };
    const auto lease = [&](auto done) {
      lease_.ref().tell(&net::lease_keeper::start, on_term, std::move(done));
    };
    const auto join = [this](auto done) {
      membership_.ref().tell(&net::membership::join, std::move(done));
    };
    return os::await(outcome_of<void>(lease)).and_then([&] {
      return os::await(outcome_of<void>(join));
    });
  }

  const std::string& address() const override { return view_.self().address; }
  std::string bound_address() const override { return machine_->bound_address(); }
  std::vector<node_info> members() const override { return view_.members(); }

  void report_problems(std::vector<std::string> problems) override {
    amend([problems = std::move(problems)](node_info& own) { own.problems = problems; });
  }

  void report_started() override {
    amend([](node_info& own) { own.is_starting = false; });
  }

  std::shared_ptr<net::link> connect_locally() override {
    return session_table_->connect_locally();
  }

  cluster open_client() override { return own_client(actors::client_kind::other); }

  result<void> drain(const std::function<void()>& on_progress) override {
    const auto began = os::now();
    session_table_->forbid_pauses();
    for (auto& device : devices_) {
      device.ref().tell(&actors::device_grain::refuse_new_queues);
    }
    auto drained = drain_grains(on_progress);
    while (true) {
      // Such a member gives up by itself, or else falls silent.
      if (is_needed_for_saves(os::now() - began)) {
        on_progress();
      } else if (const bool is_busy = has_work(); !is_busy || os::now() >= began + drain_time_) {
        if (is_busy) {
          os::log_warning(
              "the --drain-time is over, and the clients' work that is left is cut off");
        }
        if (view_.self().holds_store && keeps_saves_) {
          const auto others = have_members_save(*store_, view_, drain_time_, on_progress);
          return drained ? others : drained;
        }
        return drained;
      }
      os::sleep_for(drain_poll_interval);
    }
  }

  void stop_grains() override {
    drain_grains_or_log();
    std::call_once(scratch_removed_, [this] {
      folder_.remove_scratch();
      scratch_.clear();
    });
  }

  void abandon() override {
    is_abandoned_ = true;
    folder_.close();
    grains_.abandon();
  }

private:
  std::vector<std::unique_ptr<gpu::compiler::job_runner>> make_compilers(bool has_toolchain,
                                                                         unsigned wanted) {
    const auto count = wanted != 0 ? wanted : machine_->compilers();
    std::vector<std::unique_ptr<gpu::compiler::job_runner>> made(has_toolchain ? count : 0);
    std::ranges::generate(made, [this] { return machine_->make_compiler(); });
    return made;
  }

  actors::grain_runtime::settings with_folder(actors::grain_runtime::settings grains) {
    grains.folder = folder_.first_folder();
    grains.host_swarms = [this](std::function<void(result<void>)> done) {
      folder_.take_up(std::move(done), [this](actors::state_folder folder) {
        grains_.take_up(std::move(folder));
        amend([](node_info& own) { own.grain_types.emplace_back(messages::swarm::type); });
      });
    };
    return grains;
  }

  cluster own_client(actors::client_kind kind) {
    auto dial = [own = view_.self().address, here = session_table_, elsewhere = dial_,
                 kind](const std::string& to) {
      return to == own ? here->connect_locally(kind) : elsewhere(to);
    };
    return client::open_cluster(std::move(dial), view_.self().address, {}, nullptr);
  }

  void amend(std::function<void(node_info&)> change) {
    membership_.ref().tell(&net::membership::amend, std::move(change));
  }

  /// Only the first call does anything, or fails.
  result<void> drain_grains(const std::function<void()>& on_progress) {
    result<void> drained;
    if (is_abandoned_) {
      return drained;
    }
    std::call_once(grains_drained_, [&] {
      folder_.close();
      amend([](node_info& own) { own.is_draining = true; });
      drained = grains_.drain(drain_time_, keeps_saves_, [&](std::size_t) { on_progress(); });
      on_progress();
      folder_.finish();
    });
    return drained;
  }

  void drain_grains_or_log() {
    if (const auto drained = drain_grains([] {}); !drained) {
      os::log_error(drained.error().message);
    }
  }

  bool has_work() {
    return session_table_->has_work() || std::ranges::any_of(devices_, [](auto& device) {
             return *os::await(outcome_of<bool>([&](auto done) {
               device.ref().tell(&actors::device_grain::has_worked_within, settling_time,
                                 std::move(done));
             }));
           });
  }

  bool is_needed_for_saves(steady_clock::duration draining_for) {
    return view_.self().holds_store &&
           std::ranges::any_of(view_.members(), [&](const node_info& member) {
             return !member.holds_store && has_own_grains(member) &&
                    (member.is_draining || draining_for < settling_time) && is_there(view_, member);
           });
  }

  const std::chrono::milliseconds drain_time_;
  const bool keeps_saves_;
  bool is_abandoned_ = false;
  std::once_flag grains_drained_;
  std::once_flag scratch_removed_;

  // Each part uses those above it, and ends before them.
  std::vector<os::temporary_folder> scratch_;
  const std::shared_ptr<actors::trace_collector> traces_ =
      std::make_shared<actors::trace_collector>();
  const std::unique_ptr<platform> machine_;
  const std::unique_ptr<net::store> store_;
  folder_keeper folder_;
  const std::shared_ptr<session_table> session_table_ = std::make_shared<session_table>();
  const net::remote_store::dialer dial_;
  net::peers view_;
  net::actor<net::membership> membership_;
  net::actor<net::lease_keeper> lease_;
  net::actor<actors::compiler_pool> pool_;
  net::actor<actors::kernel_cache> cache_;
  actors::grain_runtime grains_;
  const std::shared_ptr<loss_record> losses_;
  net::actor<actors::file_agent> files_;
  std::list<net::actor<actors::device_grain>> devices_;
  std::shared_ptr<lent_parts> lent_;
};

result<node_setup> set_up_node(const server_options& options, std::unique_ptr<platform> machine) {
  auto types = actors::complete_grain_types(options.resources.grains);
  if (!types) {
    return fail(std::move(types.error()));
  }
  auto functions = gather_functions(options.resources);
  if (!functions) {
    return fail(std::move(functions.error()));
  }
  auto devices = open_devices(options.resources.devices, options.on_device_lost,
                              std::bind_front(&platform::open_device, machine.get()));
  if (!devices) {
    return fail(std::move(devices.error()));
  }
  auto toolchain = gpu::compiler::toolchain_version();
  auto self = describe(options, *machine, toolchain.value_or(""), *devices, *types);
  actors::grain_runtime::settings grains{std::move(*types),
                                         options.resources.limits,
                                         {},
                                         std::max(machine->cores(), 2U),
                                         state_file_threads};
  grains.store_may_close = !options.join.empty();
  grains.limits.json_depth = std::min(grains.limits.json_depth, max_json_depth);
  machine->start_actors(service_threads + grains.grain_threads + grains.disk_threads +
                        static_cast<unsigned>(self.devices.size()));
  auto dial = machine->make_dialer();
  auto admitted = gain_admission(options, self, *machine, dial);
  if (!admitted) {
    return fail(std::move(admitted.error()));
  }
  grains.is_store_in_memory = admitted->location.kind == store_location::medium::memory;
  return node_setup{std::move(machine),   std::move(self),      std::move(toolchain),
                    std::move(*devices),  std::move(grains),    std::move(dial),
                    std::move(*admitted), std::move(*functions)};
}

/// Drops a `join` that leads to the node itself. Its name may resolve late, or at first to where
/// the node was before.
result<server_options> settle_join(server_options options, const platform& machine) {
  for (const auto deadline = os::now() + options.join_time; !options.join.empty();) {
    auto is_self = machine.is_reached_at(options.join);
    if (is_self) {
      options.join = *is_self ? "" : options.join;
      break;
    }
    if (os::now() >= deadline) {
      return fail(is_self.error().code, "cannot join the cluster: " + is_self.error().message);
    }
    os::sleep_for(join_retry_interval);
  }
  return options;
}

} // namespace

result<std::unique_ptr<server>> server::start(const server_options& options) {
  return open_this_machine(options).and_then(
      [&](std::unique_ptr<platform> machine) { return start(options, std::move(machine)); });
}

result<std::unique_ptr<server>> server::start(const server_options& options,
                                              std::unique_ptr<platform> machine) {
  const auto settled = settle_join(options, *machine);
  if (!settled) {
    return fail(settled.error());
  }
  return set_up_node(*settled, std::move(machine)).and_then([&](node_setup laid) {
    auto node = std::make_unique<wired_server>(*settled, std::move(laid));
    // Those who turn to it as soon as it is on the list wait in the socket's backlog.
    return node->enter_cluster().map([&] {
      node->serve();
      return std::unique_ptr<server>(std::move(node));
    });
  });
}

} // namespace gpubridge::node
