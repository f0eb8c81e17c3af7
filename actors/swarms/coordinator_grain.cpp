// A swarm's coordinator, which starts its runs and takes its cuts. messages/swarms.hpp explains
// both.
//
// It acts on nothing that it has not saved. So one that has been taken over without knowing it can
// only name a generation that the partitions refuse, or the same pieces as its successor.

#include <algorithm>

#include <fmt/core.h>

#include "actors/grains/live_grain.hpp"
#include "actors/grains/saving/coded_fields.hpp"
#include "actors/swarms/programs.hpp"
#include "actors/swarms/swarm_grains.hpp"
#include "client/hosting/hosting.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"

namespace gpubridge::actors::swarms {

namespace {

using namespace std::chrono_literals;
using std::chrono::milliseconds;

constexpr std::uint32_t least_default_partitions = 16;
/// Then other requests have their turn, of which one may bring new handlers.
constexpr auto drain_patience = 5s;
constexpr auto hold_time = 24h;
constexpr std::size_t max_holds = 16;
/// Of one answer.
constexpr std::size_t max_listed = 10'000;

// These are stored, so they grow only at their ends.

struct saved_hold {
  std::uint64_t token = 0;
  std::int64_t until_ms = 0;
  std::vector<std::uint64_t> pieces{};
};

struct saved_swarm {
  /// 0 where there is no swarm.
  std::uint64_t identity = 0;
  std::uint64_t generation = 0;
  std::uint64_t cut = 0;
  /// One for each partition.
  std::vector<std::uint64_t> pieces{};
  swarm_program program{};
  std::uint64_t actors = 0;
  std::uint64_t set_aside = 0;
  std::uint64_t failures = 0;
  error last_failure{};
  std::vector<saved_hold> holds{};
  /// Its partitions are being erased.
  bool is_removed = false;
};

void check(const swarm_options& options) {
  if (options.partitions > protocol::max_partitions) {
    throw bad_result(
        {errc::limit_exceeded, fmt::format("{} partitions are over a swarm's limit of {}",
                                           options.partitions, protocol::max_partitions)});
  }
  if (options.handler_time <= 0ms || options.waiting_bytes == 0 || options.max_hops == UINT32_MAX) {
    throw bad_result({errc::invalid_argument,
                      "a swarm's handler_time and waiting_bytes are above 0, and its max_hops is "
                      "below 4294967295"});
  }
}

/// Whether what is stored as the one can be read as the other. Names count only where both are
/// known.
bool is_same(const state_form& one, const state_form& other) {
  return one.layout == other.layout && one.entry_bytes == other.entry_bytes &&
         (one.member_names == other.member_names || one.member_names.empty() ||
          other.member_names.empty());
}

class coordinator {
public:
  explicit coordinator(live_grain& grain)
      : grain_(grain), where_{grain.home_device().client, grain.home_device().handle} {}

  task<protocol::progress> serve(protocol::open wanted) {
    if (saved.is_removed && wanted.code) {
      unwrap(co_await wipe_partitions());
    }
    if (!wanted.code) {
      expect(0);
    } else if (check(wanted.options); saved.identity == 0) {
      unwrap(co_await create(wanted));
    } else if (*wanted.code != saved.program.code || wanted.options != saved.program.options) {
      unwrap(co_await replace(wanted));
    }
    // Otherwise its client could not even remove it.
    std::ignore = co_await ensure_running();
    co_return progress();
  }

  task<protocol::progress> serve(protocol::advance wanted) {
    expect(wanted.identity);
    if (run_ == wanted.run && wanted.is_broken) {
      run_.reset();
    }
    if (run_ == wanted.run && (wanted.cut > saved.cut || !is_saved_)) {
      const auto is_drained = co_await drain();
      if (is_drained.value_or(false)) {
        std::ignore = co_await cut(false, nullptr);
      }
    }
    unwrap(co_await ensure_running());
    co_return progress();
  }

  task<swarm_info> serve(protocol::describe wanted) {
    expect(wanted.identity);
    co_return swarm_info{partition_count(), saved.actors, saved.set_aside,
                         saved.program.state.layout, saved.program.handlers};
  }

  task<protocol::projections> serve(protocol::query wanted) {
    expect(wanted.identity);
    const auto value = unwrap(co_await examine_query(where_, saved.program.code, wanted));
    unwrap(co_await come_to_rest());
    const project each{*run_, std::move(wanted), value.type, value.size_bytes};
    auto projecting = when_all(call_all(each));
    auto claims = co_await projecting;
    unwrap(co_await cut(false, nullptr));
    co_return protocol::projections{value.type,
                                    unwrap(std::move(claims).map_error(protocol::without_method))};
  }

  task<std::vector<set_aside_message>> serve(protocol::tend wanted) {
    expect(wanted.identity);
    unwrap(co_await come_to_rest());
    const tend_partition each{*run_, wanted.what};
    const auto lists = unwrap(co_await within_run(call_all(each)));
    unwrap(co_await come_to_rest());
    unwrap(co_await cut(false, nullptr));
    std::vector<set_aside_message> all;
    for (const auto& list : lists) {
      std::copy_n(list.begin(), std::min(list.size(), max_listed - all.size()),
                  std::back_inserter(all));
    }
    co_return all;
  }

  task<nothing> serve(protocol::remove wanted) {
    if (saved.identity != 0 && (wanted.identity == 0 || wanted.identity == saved.identity)) {
      saved.is_removed = true;
      run_.reset();
      unwrap(co_await save());
      unwrap(co_await wipe_partitions());
      unwrap(co_await grain_.erase());
    }
    co_return nothing();
  }

  task<std::string> serve(protocol::hold wanted) {
    if (saved.identity == 0 || saved.is_removed) {
      co_return std::string();
    }
    drop_hold(wanted.token);
    if (saved.holds.size() >= max_holds) { // The backups that were killed.
      saved.holds.erase(saved.holds.begin());
    }
    auto held = saved;
    held.holds.clear();
    saved.holds.push_back({wanted.token, now_ms() + milliseconds(hold_time).count(), saved.pieces});
    unwrap(co_await save());
    co_return to_record({.fields = to_coded_fields(held)});
  }

  task<bool> serve(protocol::is_held wanted) {
    co_return std::ranges::count(saved.holds, wanted.token, &saved_hold::token) != 0;
  }

  task<nothing> serve(protocol::release wanted) {
    if (drop_hold(wanted.token)) {
      unwrap(co_await save());
    }
    co_return nothing();
  }

  saved_swarm saved;

private:
  std::uint32_t partition_count() const { return static_cast<std::uint32_t>(saved.pieces.size()); }
  std::int64_t now_ms() const { return grain_.now().time_since_epoch() / 1ms; }

  bool drop_hold(std::uint64_t token) {
    return std::erase_if(saved.holds, [&](const auto& each) { return each.token == token; }) != 0;
  }

  void expect(std::uint64_t identity) const {
    const bool exists = saved.identity != 0 && !saved.is_removed;
    if (identity == 0 && !exists) {
      throw bad_result({errc::invalid_argument,
                        "there is no swarm '" + grain_.key() + "'; give its source to make it"});
    }
    if (identity != 0 && (!exists || identity != saved.identity)) {
      throw bad_result({errc::stale_handle, "the swarm '" + grain_.key() + "' has been removed"});
    }
  }

  protocol::progress progress() const {
    return {saved.identity, partition_count(),  run_.value_or(run_id()),
            saved.cut,      saved.failures,     saved.last_failure,
            setback_,       setback_generation_};
  }

  /// After a failure, nobody knows which of the two the store has.
  task<void> save() {
    is_saved_ = false;
    auto saving = unwrap(co_await grain_.save_aside());
    if (auto outcome = co_await saving; !outcome) {
      run_.reset();
      outcome.error().message = "cannot save the swarm: " + outcome.error().message;
      throw bad_result(std::move(outcome.error()));
    }
    is_saved_ = true;
  }

  /// With a caller of its own, a run hears of no rollback before it.
  void find_partitions() {
    const auto caller = client::hosting::as_caller(where_.client, os::random_number(1));
    partitions_.clear();
    for (std::uint32_t index = 0; index < partition_count(); ++index) {
      partitions_.push_back(
          caller.grain(protocol::partition_type, protocol::partition_key(grain_.key(), index)));
    }
  }

  template <class Request>
  std::vector<future<typename Request::answer>> call_all(const Request& request) const {
    std::vector<future<typename Request::answer>> answers;
    answers.reserve(partitions_.size());
    for (const auto& each : partitions_) {
      answers.push_back(call(each, request));
    }
    return answers;
  }

  /// A failure ends the run.
  template <class Answer>
  task<std::vector<Answer>> within_run(std::vector<future<Answer>> answers) {
    auto waiting = when_all(std::move(answers));
    auto all = co_await waiting;
    if (!all) {
      all = fail(protocol::without_method(all.error()));
      if (const auto code = all.error().code; code == errc::io || code == errc::limit_exceeded) {
        note_setback(all.error(), saved.generation);
      }
      run_.reset();
    }
    co_return all;
  }

  void note_setback(const error& cause, std::uint64_t generation) {
    if (generation > setback_generation_) {
      setback_ = cause;
      setback_generation_ = generation;
    }
  }

  task<void> create(const protocol::open& wanted) {
    auto examined = unwrap(co_await examine(where_, *wanted.code));
    examined.program.options = wanted.options;
    const auto devices = static_cast<std::uint32_t>(where_.client.devices().size());
    const auto partitions =
        wanted.options.partitions != 0
            ? wanted.options.partitions
            : std::clamp(2 * devices, least_default_partitions, protocol::max_partitions);
    saved = {.identity = os::random_number(1),
             .generation = static_cast<std::uint64_t>(now_ms()), // After any earlier swarm's.
             .pieces = std::vector<std::uint64_t>(partitions),
             .program = std::move(examined.program)};
    unwrap(co_await save());
  }

  task<void> replace(const protocol::open& wanted) {
    if (wanted.options.partitions != 0 && wanted.options.partitions != partition_count()) {
      throw bad_result({errc::invalid_argument,
                        fmt::format("the swarm has {} partitions, which cannot be changed to {}",
                                    partition_count(), wanted.options.partitions)});
    }
    auto examined = unwrap(co_await examine(where_, *wanted.code));
    examined.program.options = wanted.options;
    const auto former_bytes = entry_bytes_to_migrate(examined);
    // What the old handlers cannot finish, the clients send again to the new ones.
    if (run_) {
      const auto is_drained = co_await drain();
      if (is_drained.value_or(false)) {
        std::ignore = co_await cut(true, nullptr);
      }
    }
    unwrap(co_await begin_run(examined.program, former_bytes));
    unwrap(co_await cut(false, &examined.program));
  }

  /// 0 where the state is the same.
  std::uint32_t entry_bytes_to_migrate(const examined_source& next) const {
    const auto& stored = saved.program.state;
    if (is_same(stored, next.program.state)) {
      return 0;
    }
    if (next.former && is_same(stored, *next.former)) {
      return stored.entry_bytes;
    }
    throw bad_result(
        {errc::argument_mismatch,
         fmt::format("the swarm's state is {}, and the new source has {}; {}", to_string(stored),
                     to_string(next.program.state),
                     next.former ? "its migration takes " + to_string(*next.former)
                                 : "give it a GPUBRIDGE_MIGRATION from the one to the other")});
  }

  task<void> ensure_running() {
    if (!run_ || !is_saved_) {
      unwrap(co_await begin_run(saved.program, 0));
    }
  }

  task<void> begin_run(const swarm_program& program, std::uint32_t former_bytes) {
    for (run_.reset(); !run_;) {
      ++saved.generation;
      unwrap(co_await save());
      find_partitions();
      start_run each{saved.identity,
                     {saved.generation, os::random_number(1)},
                     partition_count(),
                     saved.cut,
                     0,
                     program,
                     former_bytes};
      std::vector<future<started>> calls;
      for (std::size_t index = 0; index < partitions_.size(); ++index) {
        each.piece = saved.pieces[index];
        calls.push_back(call(partitions_[index], each));
      }
      auto waiting = when_all(std::move(calls));
      auto outcome = co_await waiting;
      const auto answers = unwrap(std::move(outcome).map_error(protocol::without_method));
      if (const auto later = std::ranges::max(answers, {}, &started::later_generation);
          later.later_generation != 0) { // As after a restore.
        saved.generation = later.later_generation;
        continue;
      }
      std::vector<bool> is_publishing;
      for (const auto& answer : answers) {
        is_publishing.push_back(answer.is_publishing);
        if (answer.setback) {
          note_setback(*answer.setback, answer.setback_generation);
        }
      }
      run_ = each.run;
      unwrap(co_await await_partitions(is_publishing));
    }
  }

  task<void> await_partitions(const std::vector<bool>& chosen) {
    std::vector<future<nothing>> calls;
    for (std::size_t index = 0; index < chosen.size(); ++index) {
      if (chosen[index]) {
        calls.push_back(call(partitions_[index], await_background{*run_}));
      }
    }
    if (!calls.empty()) {
      auto waiting = within_run(std::move(calls));
      unwrap(co_await std::move(waiting));
    }
  }

  /// False if messages are still under way. The partitions then stay paused until a later cut.
  task<bool> drain() {
    const auto began = os::now();
    const pause each{*run_};
    for (unsigned waves = 0; os::now() - began < drain_patience; ++waves) {
      const auto all = unwrap(co_await within_run(call_all(each)));
      std::uint64_t balance = 0;
      for (const auto& one : all) {
        balance += one.balance;
      }
      if (balance == 0 && std::ranges::all_of(all, &activity::is_idle)) {
        co_return true;
      }
      if (waves > 1) {
        auto resting = gpubridge::sleep(std::clamp<milliseconds>(
            std::chrono::floor<milliseconds>(os::now() - began) / 8, 1ms, 50ms));
        std::ignore = co_await resting;
      }
    }
    co_return false;
  }

  task<void> come_to_rest() {
    unwrap(co_await ensure_running());
    const bool is_drained = unwrap(co_await drain());
    if (!is_drained) {
      throw bad_result(
          {errc::overloaded, "the swarm's actors are still sending each other messages"});
    }
  }

  /// Of partitions that are at rest. With a `program`, that is the swarm's from this cut on.
  task<void> cut(bool stays_paused, const swarm_program* program) {
    std::erase_if(saved.holds, [this](const saved_hold& each) { return each.until_ms < now_ms(); });
    std::vector<future<piece_taken>> calls;
    for (std::size_t index = 0; index < partitions_.size(); ++index) {
      take_piece each{*run_, saved.cut + 1, {saved.pieces[index]}, stays_paused};
      for (const auto& hold : saved.holds) {
        each.kept.push_back(hold.pieces.at(index));
      }
      calls.push_back(call(partitions_[index], each));
    }
    auto taking = within_run(std::move(calls));
    const auto taken = unwrap(co_await std::move(taking));
    std::vector<bool> is_saving;
    std::ranges::transform(taken, std::back_inserter(is_saving), &piece_taken::is_saving);
    unwrap(co_await await_partitions(is_saving));
    ++saved.cut;
    if (std::ranges::count(is_saving, true) != 0 || program != nullptr) {
      note_pieces(taken);
      saved.program = program != nullptr ? *program : saved.program;
      unwrap(co_await save());
      const commit each{*run_};
      const auto is_publishing = unwrap(co_await within_run(call_all(each)));
      unwrap(co_await await_partitions(is_publishing));
    }
  }

  void note_pieces(const std::vector<piece_taken>& taken) {
    saved.actors = saved.set_aside = 0;
    for (auto piece = saved.pieces.begin(); const auto& each : taken) {
      *piece++ = each.piece;
      saved.actors += each.actors;
      saved.set_aside += each.set_aside;
      saved.failures += each.failures;
      saved.last_failure = each.failures != 0 ? each.last_failure : saved.last_failure;
    }
  }

  task<void> wipe_partitions() {
    find_partitions();
    const wipe each{saved.identity};
    auto wiping = when_all(call_all(each));
    unwrap(co_await wiping);
    saved = {};
  }

  live_grain& grain_;
  const workplace where_;
  std::vector<any_grain> partitions_;
  std::optional<run_id> run_;
  bool is_saved_ = true;
  std::optional<error> setback_;
  std::uint64_t setback_generation_ = 0;
};

} // namespace

grain_type coordinator_grain() {
  detail::grain_behaviour made;
  made.create = [](grain_context& self) {
    return std::make_shared<coordinator>(dynamic_cast<live_grain&>(self));
  };
  made.methods = {
      method_for<coordinator, protocol::open>(),     method_for<coordinator, protocol::advance>(),
      method_for<coordinator, protocol::describe>(), method_for<coordinator, protocol::query>(),
      method_for<coordinator, protocol::tend>(),     method_for<coordinator, protocol::remove>(),
      method_for<coordinator, protocol::hold>(),     method_for<coordinator, protocol::is_held>(),
      method_for<coordinator, protocol::release>(),
  };
  save_coded_fields<coordinator>(made);
  return {protocol::type,
          {.placement = placement::best(), .saving = saving::on_request},
          std::move(made)};
}

} // namespace gpubridge::actors::swarms
