#include "actors/compile/compiler_pool.hpp"

#include <algorithm>
#include <cassert>

#include "cluster/runtime/timers.hpp"
#include "messages/linked_files.hpp"

namespace gpubridge::actors {

namespace {

constexpr std::size_t max_waiting_jobs = 4096;
/// How soon a waiting job is offered again to the nodes that were busy.
constexpr auto round_interval = std::chrono::milliseconds(250);

} // namespace

/// A compiler actor. It drives one worker process and keeps nothing from one job to the next, so
/// any compiler on any node can take any job.
class compiler {
public:
  compiler(const net::actor_ref<compiler>& /*self*/,
           std::unique_ptr<gpu::compiler::job_runner> worker)
      : worker_(std::move(worker)) {}

  void compile(shared_job job, compile_handler done) {
    worker_->start(std::move(job), [done = std::move(done)](gpu::compiler::job_outcome outcome) {
      done(std::move(outcome).map([](auto code) { return compilation{std::move(code)}; }));
    });
  }

  void cancel() { worker_->cancel(); }

private:
  std::unique_ptr<gpu::compiler::job_runner> worker_;
};

compiler_pool::compiler_pool(net::actor_ref<compiler_pool> self, net::spawner& actors,
                             net::peers& view,
                             std::vector<std::unique_ptr<gpu::compiler::job_runner>> runners,
                             trace_collector& traces)
    : self_(std::move(self)), view_(view), traces_(traces) {
  for (auto& runner : runners) {
    slots_.emplace_back().actor =
        std::make_unique<net::actor<compiler>>(actors.spawn(), std::move(runner));
  }
}

compiler_pool::~compiler_pool() = default;

messages::compiler_statistics compiler_pool::statistics() const {
  return {slots_.size(), static_cast<std::uint64_t>(std::ranges::count_if(slots_, &slot::busy)),
          waiting_.size(), ended_jobs_, busy_time_};
}

void compiler_pool::admit(job_id id, shared_job job, std::string toolchain, placement where,
                          compile_handler done) {
  const bool all_busy = std::ranges::all_of(slots_, &slot::busy);
  if (waiting_.size() >= max_waiting_jobs || (where == placement::here_if_idle && all_busy)) {
    done(messages::give_up(
        {errc::overloaded,
         "the compilers are busy, with " + std::to_string(waiting_.size()) + " jobs waiting",
         view_.self().address}));
    return;
  }
  entries_.emplace(id, entry{std::move(job), std::move(toolchain), where, std::move(done)});
  waiting_.push_back(id);
  dispatch();
}

void compiler_pool::cancel(job_id id) {
  if (const auto dropped = entries_.extract(id); dropped && dropped.mapped().stop) {
    dropped.mapped().stop();
  }
  std::erase(waiting_, id);
}

void compiler_pool::dispatch() {
  // A first job that every node has turned down holds back the rest until the next round, so that
  // a long queue does not send each source to each busy node.
  while (!waiting_.empty()) {
    const auto id = waiting_.front();
    if (const auto idle = std::ranges::find(slots_, false, &slot::busy); idle != slots_.end()) {
      start_here(id, idle - slots_.begin());
    } else if (entries_.at(id).where != placement::anywhere || !offer(id)) {
      if (!slots_.empty()) {
        break;
      }
      finish(id, messages::give_up({errc::no_compiler, "no node with a compiler can take the job",
                                    view_.self().address}));
    }
    waiting_.pop_front();
  }
  if (!waiting_.empty() && !std::exchange(round_scheduled_, true)) {
    net::start_timer(round_interval, self_.callback(&compiler_pool::on_new_round));
  }
}

void compiler_pool::start_here(job_id id, std::size_t slot_index) {
  assert(!slots_[slot_index].busy());
  auto& work = entries_.at(id);
  const auto chosen = slots_[slot_index].actor->ref();
  slots_[slot_index].job = work.job;
  slots_[slot_index].began = trace_collector::now();
  chosen.tell(&compiler::compile, work.job,
              compile_handler(self_.callback(&compiler_pool::on_compiled, id, slot_index)));
  work.stop = chosen.callback(&compiler::cancel);
}

bool compiler_pool::offer(job_id id) {
  auto& work = entries_.at(id);
  auto candidates = view_.members();
  std::erase_if(candidates, [&](const node_info& member) {
    return member.incarnation == view_.self().incarnation || member.compiler != work.toolchain ||
           std::ranges::count(work.declined_by, member.incarnation) > 0;
  });
  if (candidates.empty()) {
    return false;
  }
  const auto& peer = candidates[id % candidates.size()];
  const auto channel = view_.channel_to(peer);
  const auto request =
      channel->request(messages::run_job{work.job, !slots_.empty()},
                       self_.callback(&compiler_pool::on_offer_answered, id, peer.incarnation));
  work.stop = [channel, request] { channel->cancel(request); };
  return true;
}

void compiler_pool::on_compiled(job_id id, std::size_t slot_index, compile_outcome outcome) {
  const auto job = std::exchange(slots_[slot_index].job, nullptr);
  const auto began = slots_[slot_index].began;
  ++ended_jobs_;
  busy_time_ += trace_collector::now() - began;
  if (traces_.follows(nullptr)) {
    traces_.add(nullptr, span_of("compilers", *job, began, outcome, "compiled"));
  }
  if (!outcome && outcome.error().cause.origin.empty()) {
    outcome.error().cause.origin = view_.self().address;
  }
  finish(id, std::move(outcome));
  dispatch();
}

void compiler_pool::on_offer_answered(job_id id, std::uint64_t peer, messages::reply_body reply) {
  auto outcome = outcome_in(std::move(reply));
  const auto found = entries_.find(id);
  if (found == entries_.end() || outcome || !is_about_the_node(outcome.error().cause.code)) {
    finish(id, std::move(outcome));
    return;
  }
  found->second.stop = nullptr;
  found->second.declined_by.push_back(peer);
  waiting_.insert(std::ranges::lower_bound(waiting_, id), id);
  dispatch();
}

void compiler_pool::on_new_round() {
  round_scheduled_ = false;
  if (!waiting_.empty()) {
    entries_.at(waiting_.front()).declined_by.clear();
    dispatch();
  }
}

void compiler_pool::finish(job_id id, compile_outcome outcome) {
  if (const auto finished = entries_.extract(id)) {
    finished.mapped().done(std::move(outcome));
  }
}

messages::trace_span span_of(std::string row, const messages::compile_job& job,
                             std::chrono::nanoseconds began, const compile_outcome& outcome,
                             std::string_view success) {
  return {.row = std::move(row),
          .name = job.code.name + " for " + job.target.architecture +
                  (job.deferred_symbol.empty() ? "" : ": " + job.deferred_symbol),
          .begin = began,
          .detail = std::string(outcome ? success : to_string(outcome.error().cause.code))};
}

compile_outcome outcome_in(messages::reply_body reply) {
  if (auto* failure = std::get_if<messages::compile_failure>(&reply)) {
    return tl::unexpected(std::move(*failure));
  }
  return net::compilation_in(std::move(reply)).map_error([](error cause) {
    return messages::compile_failure{std::move(cause)};
  });
}

messages::reply_body reply_with(compile_outcome outcome) {
  if (outcome) {
    return std::move(*outcome);
  }
  return std::move(outcome.error());
}

} // namespace gpubridge::actors
