// A swarm's partition as a grain: its calls, its saves, and what ends its run.

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "actors/grains/saving/coded_fields.hpp"
#include "actors/swarms/partition_run.hpp"
#include "actors/swarms/publisher.hpp"
#include "actors/swarms/swarm_grains.hpp"
#include "client/hosting/hosting.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/swarm_hash.hpp"
#include "os/log.hpp"

namespace gpubridge::actors::swarms {

namespace {

using namespace std::chrono_literals;
using calls = std::span<detail::invocation>;
using protocol::verdict;

/// A wait keeps the grain from moving, and holds up its leaving.
constexpr auto batch_patience = 100ms;
/// Clients ask for a cut within a second, unless they have gone.
constexpr auto cut_delay = 1500ms;
constexpr auto publication_delay = 50ms;

bool is_handler_fault(errc code) {
  return code == errc::kernel_fault || code == errc::timed_out || code == errc::corrupt;
}

struct partition_name {
  std::string swarm;
  std::uint32_t index = 0;
};

partition_name name_in(std::string_view key) {
  const auto sign = std::min(key.rfind('#'), key.size());
  partition_name name{std::string(key.substr(0, sign))};
  const auto digits = key.substr(std::min(sign + 1, key.size()));
  std::from_chars(digits.data(), digits.data() + digits.size(), name.index);
  return name;
}

/// Deals a swarm's partitions round the GPUs, or round the CPUs where there is none.
result<std::size_t> place_partition(std::string_view key,
                                    std::span<const placement_candidate> candidates) {
  const auto is_gpu = [](const placement_candidate& each) { return !each.device.machine.empty(); };
  const bool has_gpu = std::ranges::any_of(candidates, is_gpu);
  std::vector<const placement_candidate*> chosen;
  for (const auto& each : candidates) {
    if (is_gpu(each) == has_gpu) {
      chosen.push_back(&each);
    }
  }
  std::ranges::sort(
      chosen, {}, [](const auto* each) { return std::tie(each->device.node, each->device.name); });
  const auto name = name_in(key);
  std::uint64_t first = 0;
  for (const unsigned char sign : name.swarm) {
    first = protocol::scrambled(first + sign);
  }
  return chosen[((first >> 1U) + name.index) % chosen.size()] - candidates.data();
}

class partition {
public:
  partition(live_grain& grain, std::shared_ptr<inlet_table> neighbours)
      : grain_(grain), neighbours_(std::move(neighbours)), name_(name_in(grain.key())),
        where_{grain.home_device().client, grain.home_device().handle} {}
  partition(const partition&) = delete;
  partition& operator=(const partition&) = delete;
  ~partition() { end_run(); }

  task<started> serve(start_run wanted) {
    if (wanted.run.generation <= saved.generation) {
      co_return started{saved.generation};
    }
    if (name_.index >= wanted.partitions || wanted.partitions > protocol::max_partitions) {
      co_return fail(errc::protocol, "the swarm has no such partition");
    }
    end_run();
    if (std::exchange(saved.identity, wanted.identity) != wanted.identity) {
      table_.reset();
    }
    saved.generation = wanted.run.generation;
    if (auto begun = co_await begin_run(wanted); !begun) {
      table_.reset();
      begun.error().message = fmt::format("cannot start the partition {} of the swarm: {}",
                                          name_.index, begun.error().message);
      co_return fail(std::move(begun.error()));
    }
    count_memory();
    co_return started{0, setback_, setback_generation_, begin_publishing(wanted.piece)};
  }

  task<activity> serve(pause wanted) {
    expect(wanted.run).pause();
    unwrap(co_await work());
    co_return expect(wanted.run).pause();
  }

  task<piece_taken> serve(take_piece wanted) {
    const auto run = wanted.run;
    auto taking = expect(run).take(std::move(wanted));
    auto taken = co_await std::move(taking);
    if (!taken) {
      give_up(taken.error());
      co_return taken;
    }
    cancel_reminding();
    if (taken->is_saving) {
      unwrap(co_await save_in_background());
    }
    run_->exchange().own_inlet()->wake();
    co_return taken;
  }

  task<bool> serve(commit wanted) {
    expect(wanted.run).search().on_commit();
    chain_.on_commit();
    co_return begin_publishing(chain_.tip());
  }

  task<nothing> serve(await_background wanted) {
    expect(wanted.run);
    auto waiting = background_.get_future();
    unwrap(co_await waiting);
    co_return nothing();
  }

  task<protocol::projection> serve(project wanted) {
    const auto& program = expect(wanted.run).program();
    const auto kernel =
        query_program(where_, program.code, wanted.wanted).entry("gpubridge_project");
    auto warming = kernel.warm(where_.device);
    unwrap(co_await warming);
    const query_type value{wanted.type, wanted.value_bytes};
    auto projecting =
        table_->project(kernel, value, wanted.wanted.with_keys, program.options.handler_time);
    co_return co_await std::move(projecting);
  }

  task<std::vector<set_aside_message>> serve(tend_partition wanted) {
    co_return expect(wanted.run).tend(wanted.what);
  }

  task<nothing> serve(wipe wanted) {
    if (saved.identity == wanted.identity) {
      end_run();
      table_.reset();
      unwrap(co_await grain_.erase());
    }
    co_return nothing();
  }

  task<protocol::receipt> serve(protocol::await_batch wanted) {
    if (const auto* const ending =
            is_in(wanted.run) ? run_->intake().ending_of(wanted.sender) : nullptr) {
      auto waiting = ending->get_future().within(batch_patience);
      std::ignore = co_await waiting;
    }
    co_return receipt_for(wanted.run, wanted.sender, wanted.number);
  }

  task<nothing> serve(protocol::farewell wanted) {
    if (run_) {
      run_->intake().forget(wanted.sender);
    }
    co_return nothing();
  }

  task<void> deliver(calls given) {
    std::vector<protocol::await_batch> awaited(given.size());
    for (auto next = awaited.begin(); auto& call : given) {
      try {
        auto batch = unwrap(messages::decode<protocol::batch>(call.arguments));
        *next = {batch.run, batch.sender, batch.number};
        if (is_in(batch.run)) {
          run_->intake().accept(std::move(batch));
        }
      } catch (const bad_result& thrown) {
        call.answer = fail(thrown.cause());
      }
      ++next;
    }
    unwrap(co_await work());
    for (auto next = awaited.begin(); auto& call : given) {
      if (!call.answer) {
        call.answer = messages::encode(receipt_for(next->run, next->sender, next->number));
      }
      ++next;
    }
  }

  task<void> pass(calls given) {
    for (auto& call : given) {
      try {
        const auto next = unwrap(messages::decode<parcel>(call.arguments));
        auto& run = expect(next.run);
        run.exchange().accept(next, static_cast<std::uint32_t>(run.program().handlers.size()));
        call.answer = messages::encode(nothing());
      } catch (const bad_result& thrown) {
        call.answer = fail(thrown.cause());
      }
    }
    unwrap(co_await work());
  }

  saved_partition saved;

private:
  bool is_in(const run_id& run) const {
    return run_ && run_->id() == run && !run_->exchange().own_inlet()->is_broken;
  }

  partition_run& expect(const run_id& run) const {
    if (!is_in(run)) {
      throw bad_result({errc::superseded, "the swarm must go back to its last checkpoint"});
    }
    return *run_;
  }

  protocol::receipt receipt_for(const run_id& run, std::uint64_t sender,
                                std::uint64_t number) const {
    return is_in(run) ? run_->intake().receipt_for(sender, number)
                      : protocol::receipt{verdict::broken};
  }

  task<void> begin_run(const start_run& wanted) {
    const auto& program = wanted.program;
    const auto built = handler_program(where_, program.code);
    const auto run = built.entry("gpubridge_run");
    auto warming = run.warm(where_.device);
    unwrap(co_await warming);
    if (!table_ || chain_.has_changed() || chain_.tip() != wanted.piece ||
        wanted.former_entry_bytes != 0 || table_->entry_bytes() != program.state.entry_bytes) {
      table_.reset();
      table_.emplace(grain_.side_queue(), table_program(where_), program.state.entry_bytes,
                     wanted.partitions);
      unwrap(co_await table_->warm());
      const auto migration = built.entry("gpubridge_migrate");
      unwrap(co_await chain_.load(*table_, wanted.piece,
                                  wanted.former_entry_bytes != 0 ? &migration : nullptr,
                                  wanted.former_entry_bytes));
    }
    chain_.on_commit();
    // With a caller of its own, a run hears of no rollback before it.
    caller_ = client::hosting::as_caller(where_.client, wanted.run.tag + name_.index);
    const auto* const piece = chain_.find(wanted.piece);
    run_ = std::make_unique<partition_run>(
        wanted,
        partition_run::setting{*table_,
                               chain_,
                               saved.findings,
                               run,
                               {*caller_, *neighbours_, &grain_.home_device(), name_.swarm,
                                wanted.run, name_.index, wanted.partitions, program.record_bytes}},
        piece != nullptr ? piece->notes : cut_notes());
  }

  void end_run() {
    if (run_) {
      run_->exchange().own_inlet()->is_broken = true;
    }
    run_.reset();
    cancel_reminding();
  }

  /// Drops all that is in memory.
  void give_up(const error& cause) {
    if (!is_loss(cause.code) && cause.code != errc::cancelled) {
      setback_ = cause;
      setback_->message = "the swarm has gone back to its last checkpoint, as " + cause.message;
      setback_->work = outcome::unknown;
      setback_generation_ = run_->id().generation;
      os::log_error(fmt::format("{}: {}", name_.swarm, setback_->message));
    }
    drop_table();
  }

  void drop_table() {
    table_->commands().cancel();
    end_run();
    table_.reset();
    count_memory();
  }

  void count_memory() const {
    grain_.set_side_bytes((table_ ? table_->size_bytes() : 0) + (run_ ? run_->size_bytes() : 0));
  }

  /// A failure ends the run, of which the callers hear.
  task<void> work() {
    if (!run_ || !is_in(run_->id())) {
      end_run();
      co_return;
    }
    const auto own = run_->exchange().own_inlet();
    own->begin_turn();
    const auto has_more = co_await run_->work();
    if (has_more) {
      own->rest(*has_more);
      count_memory();
      remind_coordinator();
      unwrap(co_await forget_published());
    } else if (const auto& cause = has_more.error(); is_handler_fault(cause.code)) {
      os::log_warning(fmt::format("{}: looking for the message at which a handler has faulted: {}",
                                  name_.swarm, cause.message));
      run_->search().on_fault(
          cause.code == errc::timed_out
              ? error{cause.code, "it has run for longer than the limit handler_time"}
              : cause);
      drop_table();
      unwrap(co_await grain_.save());
    } else {
      give_up(cause);
    }
  }

  task<void> save_in_background() {
    background_ = {};
    auto saving = unwrap(co_await grain_.save_aside());
    saving.on_ready([done = background_](const result<void>& outcome) { done.set(outcome); });
  }

  /// Whether that piece has anything to publish.
  bool begin_publishing(std::uint64_t id) {
    const auto* const piece = chain_.find(id);
    if (piece == nullptr || piece->notes.publications.empty() || *published_ == piece->id) {
      return false;
    }
    background_ = {};
    const client::task_home::scope beside_the_turns(nullptr);
    start(publish(*caller_, piece->id, piece->notes.publications))
        .on_ready([done = background_, published = published_, id,
                   own = run_->exchange().own_inlet()](const result<void>& outcome) {
          if (outcome) {
            *published = id;
            own->wake();
          }
          done.set(outcome);
        });
    return true;
  }

  /// Or a restart would publish them again, to a topic that may have forgotten them.
  task<void> forget_published() {
    const auto piece = std::ranges::find(saved.pieces, published_->load(), &saved_piece::id);
    if (piece != saved.pieces.end() && !std::exchange(piece->notes.publications, {}).empty()) {
      auto saving = unwrap(co_await grain_.save_aside());
      saving.on_ready([](const result<void>&) {}); // The next save does as well.
    }
  }

  void remind_coordinator() {
    const auto delay = run_->has_publications() ? publication_delay : cut_delay;
    if (!run_->has_changed() || (reminding_ != 0 && reminding_delay_ <= delay)) {
      return;
    }
    cancel_reminding();
    reminding_delay_ = delay;
    reminding_ = net::start_timer(
        delay, [coordinator = caller_->grain(protocol::type, name_.swarm),
                wanted = protocol::advance{saved.identity, run_->id(), run_->cut() + 1}] {
          call(coordinator, wanted).on_ready([](const auto&) {});
        });
  }

  void cancel_reminding() { net::cancel_timer(std::exchange(reminding_, 0)); }

  live_grain& grain_;
  const std::shared_ptr<inlet_table> neighbours_;
  const partition_name name_;
  const workplace where_;
  piece_chain chain_{grain_, saved.pieces};
  std::optional<actor_table> table_;
  std::optional<cluster> caller_;
  std::unique_ptr<partition_run> run_;
  /// Set when the last save or publishing has ended.
  promise<> background_;
  /// The last piece whose publications the topics have had.
  const std::shared_ptr<std::atomic<std::uint64_t>> published_ =
      std::make_shared<std::atomic<std::uint64_t>>();
  std::optional<error> setback_;
  std::uint64_t setback_generation_ = 0;
  net::timer_id reminding_ = 0;
  std::chrono::milliseconds reminding_delay_{};
};

template <auto Member>
task<void> run_span(void* object, grain_context& /*self*/, calls given) {
  return (static_cast<partition*>(object)->*Member)(given);
}

} // namespace

grain_type partition_grain() {
  detail::grain_behaviour made;
  made.create = [neighbours = std::make_shared<inlet_table>()](grain_context& self) {
    return std::make_shared<partition>(dynamic_cast<live_grain&>(self), neighbours);
  };
  made.methods = {
      {protocol::batch::method, true, &run_span<&partition::deliver>, true},
      {parcel::method, true, &run_span<&partition::pass>, true},
      method_for<partition, protocol::await_batch>(true),
      method_for<partition, protocol::farewell>(),
      method_for<partition, start_run>(),
      method_for<partition, pause>(),
      method_for<partition, take_piece>(),
      method_for<partition, commit>(),
      method_for<partition, await_background>(true),
      method_for<partition, project>(),
      method_for<partition, tend_partition>(),
      method_for<partition, wipe>(),
  };
  save_coded_fields<partition>(made);
  return {protocol::partition_type,
          {.placement = place_partition, .saving = saving::on_request},
          std::move(made)};
}

} // namespace gpubridge::actors::swarms
