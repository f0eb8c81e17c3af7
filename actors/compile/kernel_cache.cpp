#include "actors/compile/kernel_cache.hpp"

#include <algorithm>
#include <cassert>

#include "cluster/runtime/timers.hpp"
#include "gpu/compiler/cache/cache_key.hpp"
#include "messages/linked_files.hpp"
#include "messages/source_limit.hpp"
#include "os/log.hpp"
#include "os/simulated_process.hpp"

namespace gpubridge::actors {

namespace {

/// Past this, compiling is likely to be quicker than waiting for a peer that may be frozen.
constexpr auto peer_patience = std::chrono::seconds(2);

std::uint64_t size_in_memory(const compiled_code& code) {
  return sizeof code + code.ptx.size() + code.binary.size() + code.resource_report.size() +
         (code.kernels.size() * sizeof(kernel_info));
}

/// Whether every node would meet the same failure, so that none need try.
bool is_about_the_source(errc code) {
  return code == errc::compile_failed || code == errc::entry_not_found ||
         code == errc::ambiguous_entry || code == errc::compiler_crashed ||
         code == errc::limit_exceeded;
}

} // namespace

/// The one actor that waits for the disk; the scheduler has a thread to spare for it.
class kernel_cache::disk {
public:
  disk(const net::actor_ref<disk>& /*self*/, std::filesystem::path folder,
       std::uint64_t capacity_bytes)
      : files_(std::move(folder), capacity_bytes) {}

  void find(const std::string& key, const std::function<void(shared_code)>& done) {
    done(files_.find(key));
  }

  void store(const shared_code& code, const std::function<void()>& done) {
    if (os::simulated == nullptr) { // A simulated node has no disk cache, which is no fault.
      files_.store(*code);
    }
    done();
  }

  void list(const responder& respond) const { respond(messages::cache_listing{files_.list()}); }

  void clear(const responder& respond) {
    const auto cleared = files_.clear();
    respond(cleared ? messages::reply_body(messages::done{}) : cleared.error());
  }

private:
  gpu::compiler::disk_cache files_;
};

kernel_cache::kernel_cache(net::actor_ref<kernel_cache> self, net::spawner& actors,
                           net::peers& view, net::actor_ref<compiler_pool> pool,
                           result<std::string> toolchain, std::filesystem::path folder,
                           const node_limits& limits, trace_collector& traces)
    : self_(std::move(self)), view_(view), traces_(traces), pool_(std::move(pool)),
      own_toolchain_(std::move(toolchain)), source_limit_bytes_(limits.source_bytes),
      memory_(limits.memory_cache_bytes),
      disk_(std::make_unique<net::actor<disk>>(actors.spawn(), std::move(folder),
                                               limits.disk_cache_bytes)) {}

kernel_cache::~kernel_cache() = default;

void kernel_cache::on_find(const std::string& key, const responder& respond) {
  if (const auto* code = memory_.find(key)) {
    respond(compilation{*code});
  } else {
    disk_->ref().tell(&disk::find, key,
                      [respond](shared_code found) { respond(compilation{std::move(found)}); });
  }
}

void kernel_cache::on_lock(lock_table::holder who, const std::string& key,
                           const responder& respond) {
  locks_.lock(who, key, respond);
}

void kernel_cache::on_release(lock_table::holder who, const messages::release_key& turn,
                              const responder& respond) {
  locks_.release(who, turn.key, turn.failure);
  respond(messages::done{});
}

void kernel_cache::on_list(const responder& respond) {
  disk_->ref().tell(&disk::list, respond);
}

void kernel_cache::on_clear(const responder& respond) {
  memory_.clear();
  disk_->ref().tell(&disk::clear, respond);
}

void kernel_cache::on_session_closed(lock_table::holder who) {
  locks_.release_all(who);
}

messages::cache_statistics kernel_cache::statistics() const {
  return {counted_.answers, counted_.failures, memory_.size_bytes()};
}

void kernel_cache::admit(job_id id, const shared_job& job, compile_handler done) {
  // A deferred kernel's PTX is the compiler's own work, and may be far longer than its source.
  const auto limit_bytes = job->deferred_symbol.empty() ? source_limit_bytes_ : UINT64_MAX;
  auto version =
      messages::check_source_size(job->code, limit_bytes).and_then([this] { return toolchain(); });
  if (!version) {
    version.error().origin = view_.self().address;
    done(messages::give_up(std::move(version.error())));
    return;
  }
  auto key = gpu::compiler::cache_key(*job, *version);
  if (const auto* code = memory_.find(key)) {
    const compile_outcome found = compilation{*code, cache_level::memory};
    account_for(*job, trace_collector::now(), found, 1);
    done(found);
    return;
  }
  const auto [place, is_new] = flights_.try_emplace(key, flight{job, std::move(*version)});
  place->second.callers.emplace(id, std::move(done));
  if (is_new) {
    disk_->ref().tell(
        &disk::find, key,
        self_.callback(&kernel_cache::on_disk_answer, next_stage(key, place->second)));
  }
  keys_by_job_.emplace(id, std::move(key));
}

void kernel_cache::cancel(job_id id) {
  const auto key = keys_by_job_.extract(id);
  if (!key) {
    return;
  }
  auto& current = flights_.at(key.mapped());
  current.callers.erase(id);
  if (current.callers.empty()) {
    land({key.mapped(), current.stage},
         messages::give_up({errc::cancelled, "the compile was cancelled"}));
  }
}

/// A node without a toolkit uses that of the oldest member that has one.
result<std::string> kernel_cache::toolchain() const {
  if (own_toolchain_) {
    return own_toolchain_;
  }
  for (auto& member : view_.members()) {
    if (!member.compiler.empty()) {
      return std::move(member.compiler);
    }
  }
  return fail(errc::no_compiler,
              "no node of the cluster has a compiler: " + own_toolchain_.error().message);
}

kernel_cache::stage_id kernel_cache::next_stage(const std::string& key, flight& current) {
  for (const auto& stop : std::exchange(current.stage_work, {})) {
    stop();
  }
  current.stage = ++last_stage_;
  return {key, current.stage};
}

kernel_cache::flight* kernel_cache::at_stage(const stage_id& stage) {
  const auto found = flights_.find(stage.key);
  return found != flights_.end() && found->second.stage == stage.stage ? &found->second : nullptr;
}

std::vector<node_info> kernel_cache::reachable_members(const flight& current) const {
  auto members = view_.members();
  std::erase_if(members, [&](const node_info& member) {
    return std::ranges::count(current.lost_nodes, member.incarnation) > 0;
  });
  return members;
}

void kernel_cache::on_disk_answer(const stage_id& stage, const shared_code& code) {
  if (code) {
    land(stage, compilation{code, cache_level::disk});
  } else if (auto* current = at_stage(stage)) {
    lock(stage.key, *current);
  }
}

void kernel_cache::lock(const std::string& key, flight& current) {
  const auto members = reachable_members(current);
  const auto stage = next_stage(key, current);
  if (members.size() <= 1) {
    compile(stage);
    return;
  }
  const auto& home = net::home_of(key, members);
  current.home = view_.channel_to(home);
  current.home->request(messages::lock_key{key},
                        self_.callback(&kernel_cache::on_lock_answer, stage, home.incarnation));
}

void kernel_cache::on_lock_answer(const stage_id& stage, std::uint64_t home,
                                  messages::reply_body reply) {
  auto* current = at_stage(stage);
  if (current == nullptr) {
    return;
  }
  if (std::holds_alternative<messages::done>(reply)) {
    ask_peers(stage.key, *current);
    return;
  }
  current->home = nullptr;
  if (std::holds_alternative<messages::compile_failure>(reply)) {
    land(stage, outcome_in(std::move(reply)));
  } else {
    current->lost_nodes.push_back(home);
    lock(stage.key, *current);
  }
}

void kernel_cache::ask_peers(const std::string& key, flight& current) {
  // Only the holder of the key's turn asks, and once.
  assert(current.home && current.peers_to_answer == 0);
  const auto stage = next_stage(key, current);
  for (const auto& member : reachable_members(current)) {
    if (member.incarnation != view_.self().incarnation) {
      const auto peer = view_.channel_to(member);
      const auto request = peer->request(messages::find_code{key},
                                         self_.callback(&kernel_cache::on_peer_answer, stage));
      current.stage_work.emplace_back([peer, request] { peer->cancel(request); });
      ++current.peers_to_answer;
    }
  }
  const auto timer =
      net::start_timer(current.peers_to_answer > 0 ? peer_patience : std::chrono::seconds(0),
                       self_.callback(&kernel_cache::compile, stage));
  current.stage_work.emplace_back([timer] { net::cancel_timer(timer); });
}

void kernel_cache::on_peer_answer(const stage_id& stage, messages::reply_body reply) {
  auto* current = at_stage(stage);
  if (current == nullptr) {
    return;
  }
  if (auto found = outcome_in(std::move(reply)); found && found->code->id == stage.key) {
    store(stage.key, *current, {std::move(found->code), cache_level::cluster});
  } else if (--current->peers_to_answer == 0) {
    compile(stage);
  }
}

void kernel_cache::compile(const stage_id& stage) {
  if (auto* current = at_stage(stage)) {
    auto done = self_.callback(&kernel_cache::on_compiled, next_stage(stage.key, *current));
    current->stage_work.push_back(pool_.submit(
        current->job, current->toolchain, compiler_pool::placement::anywhere, std::move(done)));
  }
}

void kernel_cache::on_compiled(const stage_id& stage, const compile_outcome& outcome) {
  auto* current = at_stage(stage);
  if (current == nullptr || !outcome) {
    land(stage, outcome);
    return;
  }
  auto code = std::make_shared<compiled_code>(*outcome->code);
  code->id = stage.key;
  store(stage.key, *current, {std::move(code), cache_level::miss});
}

/// Callers hear only afterwards, so that one who exits at once still leaves the entry behind.
void kernel_cache::store(const std::string& key, flight& current, compilation found) {
  const auto code = found.code;
  disk_->ref().tell(&disk::store, code,
                    self_.callback(&kernel_cache::land, next_stage(key, current),
                                   compile_outcome(std::move(found))));
}

void kernel_cache::land(const stage_id& stage, const compile_outcome& outcome) {
  if (at_stage(stage) == nullptr) {
    return;
  }
  auto landed = std::move(flights_.extract(stage.key).mapped());
  next_stage(stage.key, landed);
  if (outcome) {
    memory_.insert(stage.key, outcome->code, size_in_memory(*outcome->code));
  }
  if (landed.home) {
    messages::release_key turn{stage.key};
    if (!outcome && is_about_the_source(outcome.error().cause.code)) {
      turn.failure = outcome.error();
    }
    landed.home->request(std::move(turn), [](const messages::reply_body&) {});
  }
  account_for(*landed.job, landed.began, outcome, landed.callers.size());
  for (const auto& [id, done] : landed.callers) {
    keys_by_job_.erase(id);
    done(outcome);
  }
}

void kernel_cache::account_for(const messages::compile_job& job, std::chrono::nanoseconds began,
                               const compile_outcome& outcome, std::size_t callers) {
  if (outcome) {
    counted_.answers[static_cast<std::size_t>(outcome->cache)] += callers;
  } else if (callers != 0) {
    counted_.failures += callers;
    os::log_failed_work("a compile failed: " + to_string(outcome.error().cause));
  }
  if (traces_.follows(nullptr)) {
    traces_.add(nullptr, span_of("kernel cache", job, began, outcome,
                                 outcome ? to_string(outcome->cache) : ""));
  }
}

} // namespace gpubridge::actors
