#include "client/programs/compile_route.hpp"

#include <algorithm>

#include "client/async/relay.hpp"
#include "client/programs/source/nvcc.hpp"
#include "client/programs/source/nvcc_threads.hpp"
#include "client/programs/source/original.hpp"
#include "client/programs/source/second_attempt.hpp"
#include "messages/entry_lookup.hpp"
#include "messages/source_limit.hpp"

namespace gpubridge::client {

namespace {

using messages::compile_failure;
using messages::compile_job;
using messages::reply_body;

constexpr auto no_deadline = std::chrono::milliseconds::max();

bool has_cuda(const source& code) {
  return code.written_in == language::cuda ||
         std::ranges::count(code.linked, language::cuda, &source_file::written_in) != 0;
}

/// Whether trying again would give the same.
bool is_about_the_source(errc code) {
  return code == errc::compile_failed || code == errc::entry_not_found ||
         code == errc::ambiguous_entry;
}

} // namespace

compile_route::compile_route(const source& code, bool use_nvcc)
    : use_nvcc_(use_nvcc), has_cuda_(has_cuda(code)) {
  const bool needs_nvcc = use_nvcc && starts_with_nvcc(code);
  if ((needs_nvcc || (use_nvcc && code.original)) && find_nvcc()) {
    original_ = original_of(code);
    held_ = kernels_of(original_ ? std::string_view(code.text) : "");
    starts_with_nvcc_ = needs_nvcc;
  }
}

bool compile_route::can_generate(const std::string& instance) const {
  return (has_cuda_ || original_) && !messages::locate_kernel(held_, instance);
}

compile_route::plan compile_route::plan_for(const shared_job& job) {
  auto first = job;
  if (job->code.original) {
    auto bare = *job;
    bare.code.original.reset();
    first = std::make_shared<const compile_job>(std::move(bare));
  }
  if (!job->target.is_cpu() && !is_gpu_architecture(job->target.architecture)) {
    return {first, nullptr};
  }
  if (original_) {
    auto again = *first;
    std::erase_if(again.instances, [this](const auto& each) { return !can_generate(each); });
    if (again.instances.empty() && again.code.linked.empty() &&
        is_made_for(again.code.text, job->target)) {
      return {first, nullptr};
    }
    again.code = *original_;
    return {nullptr, std::make_shared<const compile_job>(std::move(again))};
  }
  const std::scoped_lock lock(mutex_);
  const bool has_tried = std::ranges::count(runs_, job->target, &run::target) != 0;
  return {starts_with_nvcc_ || has_tried ? nullptr : first, has_cuda_ ? first : nullptr};
}

future<reply_body> compile_route::ask(const std::shared_ptr<connection>& node,
                                      const shared_job& job, std::uint64_t limit_bytes) {
  const auto [first, for_nvcc] = plan_for(job);
  if (!for_nvcc) {
    return node->ask(messages::compile{first});
  }
  const relay<reply_body> whole;
  const auto ask_again = [whole, weak = std::weak_ptr(node)](result<second_job> second) {
    const auto same = weak.lock();
    if (second && *second && same) {
      whole.await(same->ask(messages::compile{**second}), whole);
    } else if (second && !*second) {
      whole(reply_body(std::move(second->error())));
    } else {
      whole(second ? fail(errc::node_lost, "the node went while nvcc ran") : fail(second.error()));
    }
  };
  const auto try_nvcc = [whole, ask_again, limit_bytes, self = shared_from_this(),
                         job = for_nvcc](compile_failure failure) {
    whole.await(self->after_nvcc(job, std::move(failure), limit_bytes), ask_again);
  };
  if (!first) {
    try_nvcc({});
  } else {
    whole.await(node->ask(messages::compile{first}), [whole, try_nvcc](result<reply_body> reply) {
      auto* failure = reply ? std::get_if<compile_failure>(&*reply) : nullptr;
      if (failure != nullptr && may_suit_nvcc(*failure)) {
        try_nvcc(std::move(*failure));
      } else {
        whole(std::move(reply));
      }
    });
  }
  return whole.get_future(node->timeout());
}

void compile_route::define(const remote_resource& program, const shared_job& job,
                           std::uint64_t limit_bytes) {
  const auto [first, for_nvcc] = plan_for(job);
  if (!for_nvcc) {
    program.send(messages::define_program{program.id(), first}, net::urgency::batched);
    return;
  }
  // Queued launches keep the program on the node after its resource has gone.
  const auto revise = [wire = std::weak_ptr(program.node().shared_wire()),
                       device = program.device()->index,
                       id = program.id()](result<second_job> second) {
    messages::revise_program command{id, second && *second ? **second : nullptr};
    if (!command.job) {
      command.failure =
          std::make_shared<const error>(second ? second->error().cause : second.error());
    }
    if (const auto open = wire.lock()) {
      open->send(messages::device_command{device, std::move(command)}, net::urgency::immediate);
    }
  };
  program.node()
      .ask_device(program.device()->index,
                  [&, &job = first](messages::request_id request) {
                    return messages::define_program{program.id(), job, request};
                  })
      .within(no_deadline)
      .on_ready([revise, limit_bytes, was_tried = first != nullptr, self = shared_from_this(),
                 job = for_nvcc](result<reply_body> report) {
        auto* failure = report ? std::get_if<compile_failure>(&*report) : nullptr;
        if (failure != nullptr && was_tried && !may_suit_nvcc(*failure)) {
          revise(fail(std::move(failure->cause)));
        } else if (failure != nullptr) {
          self->after_nvcc(job, std::move(*failure), limit_bytes).on_ready(revise);
        }
      });
}

future<compile_route::second_job>
compile_route::after_nvcc(const shared_job& job, compile_failure first, std::uint64_t limit_bytes) {
  const promise<second_job> answer;
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find(runs_, job->target, &run::target);
  const bool is_new = known == runs_.end();
  const auto own = is_new ? runs_.emplace_back(std::make_shared<run>(run{job->target})) : *known;
  if (own->outcome) {
    return future<second_job>(result<second_job>(tl::in_place, *own->outcome));
  }
  own->waiters.push_back(answer);
  lock.unlock();
  answer.when_abandoned([self = shared_from_this(), own](const error&) { self->abandon(own); });
  if (is_new) {
    start(own, job, std::move(first), limit_bytes);
  }
  return answer.get_future(no_deadline); // nvcc has one.
}

void compile_route::start(const std::shared_ptr<run>& own, const shared_job& job,
                          compile_failure first, std::uint64_t limit_bytes) {
  const auto outcome = std::make_shared<second_job>();
  auto work = [outcome, job, limit_bytes, first = std::move(first), stop = own->stop.get_token(),
               use_nvcc = use_nvcc_] {
    auto next = use_nvcc ? second_attempt(*job, first, stop) : last_resort(*job, first);
    *outcome = std::move(next).and_then([&](compile_job second) -> second_job {
      // A source over the limit on messages would cost the connection.
      if (const auto fits = messages::check_source_size(second.code, limit_bytes); !fits) {
        return messages::give_up({fits.error().code, "as nvcc's PTX, " + fits.error().message, {}});
      }
      return std::make_shared<const compile_job>(std::move(second));
    });
  };
  auto report = [self = shared_from_this(), own, outcome] { self->conclude(own, *outcome); };
  if (const auto started = start_nvcc_task({std::move(work), std::move(report), own->stop});
      !started) {
    conclude(own, messages::give_up(started.error()));
  }
}

void compile_route::conclude(const std::shared_ptr<run>& ended, const second_job& outcome) {
  std::unique_lock lock(mutex_);
  ended->outcome = outcome;
  if (!outcome && !is_about_the_source(outcome.error().cause.code)) {
    std::erase(runs_, ended);
  }
  const auto waiters = std::exchange(ended->waiters, {});
  lock.unlock();
  for (const auto& answer : waiters) {
    answer(result<second_job>(tl::in_place, outcome));
  }
}

void compile_route::abandon(const std::shared_ptr<run>& unwanted) {
  const std::scoped_lock lock(mutex_);
  if (++unwanted->abandoned == unwanted->waiters.size()) {
    unwanted->stop.request_stop();
    std::erase(runs_, unwanted);
  }
}

} // namespace gpubridge::client
