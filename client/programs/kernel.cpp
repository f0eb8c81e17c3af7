#include <gpubridge/kernel.hpp>

#include <algorithm>

#include <fmt/core.h>

#include "client/programs/program_state.hpp"
#include "client/session/cluster_state.hpp"
#include "client/session/handle_access.hpp"
#include "messages/entry_lookup.hpp"
#include "os/sha256.hpp"

namespace gpubridge {

namespace {

using client::handle_access;

/// A kernel's name, to be looked up once its code is there.
struct wanted_kernel {
  explicit wanted_kernel(const client::kernel_state& kernel)
      : entry(kernel.name), separate_build(kernel.separate_build) {}

  result<compiled_kernel> operator()(compilation built) const {
    return messages::find_kernel(*built.code, entry, separate_build).map([&](std::size_t index) {
      const auto& info = built.code->kernels[index];
      return compiled_kernel{os::sha256_hex(built.code->id + info.symbol), info, built};
    });
  }

  std::string entry;
  bool separate_build;
};

void sort_into(validation& verdict, const std::vector<diagnostic>& diagnostics) {
  for (const auto& message : diagnostics) {
    if (message.level != severity::note) {
      (message.level == severity::error ? verdict.errors : verdict.warnings).push_back(message);
    }
  }
}

validation judge_code(const compiled_code& code, const wanted_kernel& wanted,
                      const device_info& device) {
  validation verdict;
  sort_into(verdict, code.diagnostics);
  const auto object = [&](std::string message) {
    verdict.errors.push_back({severity::error, code.name, 0, std::move(message)});
  };
  if (const auto chosen = messages::find_kernel(code, wanted.entry, wanted.separate_build);
      !chosen) {
    object(chosen.error().message);
  }
  if (const auto index = messages::locate_kernel(code, wanted.entry)) {
    const auto& kernel = code.kernels[*index];
    verdict.unsupported = kernel.unsupported;
    if (const auto needed = kernel.metadata.required_shared_memory;
        needed > device.max_shared_bytes) {
      object(fmt::format("{} bytes of shared memory are over the device's {}", needed,
                         device.max_shared_bytes));
    }
  }
  verdict.is_valid = verdict.errors.empty();
  return verdict;
}

/// A failure that says nothing of the kernel, such as a busy compiler, is no verdict.
result<validation> judge_failure(const messages::compile_failure& failure) {
  constexpr std::array verdicts{
      errc::compile_failed,   errc::empty_source, errc::entry_not_found,     errc::ambiguous_entry,
      errc::invalid_argument, errc::unsupported,  errc::unsupported_language};
  const auto& cause = failure.cause;
  if (std::ranges::count(verdicts, cause.code) == 0) {
    return fail(cause);
  }
  validation verdict;
  sort_into(verdict, failure.diagnostics);
  if (verdict.errors.empty()) {
    verdict.errors.push_back({severity::error, {}, 0, cause.message});
  }
  return verdict;
}

future<messages::reply_body> load(client::kernel_state& kernel, const device& where, bool pin) {
  const auto defined = kernel.define_on(*handle_access::state(where));
  return handle_access::anchored(defined ? (*defined)->await(pin)
                                         : future<messages::reply_body>(fail(defined.error())),
                                 handle_access::anchor(where));
}

/// Has a device translate the kernel, if its program's binary leaves it out.
future<compiled_kernel> translated(client::kernel_state& kernel, client::cluster_state& cluster,
                                   compiled_kernel built) {
  const auto& code = *built.from.code;
  if (std::ranges::count(code.deferred, built.info.symbol, &deferred_kernel::symbol) > 0) {
    for (const auto& device : cluster.devices({.name = code.target.architecture})) {
      if (device->info.target != code.target) {
        continue;
      }
      const auto defined = kernel.define_on(*device);
      if (!defined) {
        return future<compiled_kernel>(fail(defined.error()));
      }
      return (*defined)->ready().transform([built] { return built; });
    }
  }
  return future<compiled_kernel>(std::move(built));
}

/// Each validation has a deadline, so the search needs none of its own.
void try_in_turn(const any_kernel& kernel, std::vector<device> left,
                 const std::shared_ptr<detail::future_state<device>>& answer,
                 const std::string& refusals) {
  if (left.empty() || answer->is_settled()) {
    answer->settle(fail(errc::no_device, fmt::format("no device of the cluster can run {}:{}",
                                                     kernel.name(), refusals)));
    return;
  }
  const auto best = left.front();
  std::erase_if(left,
                [&](const device& other) { return other.info().target == best.info().target; });
  kernel.validate(best).on_ready([=](const result<validation>& verdict) {
    if (!verdict || verdict->is_valid) {
      answer->settle(verdict ? result<device>(best) : fail(verdict.error()));
      return;
    }
    try_in_turn(
        kernel, left, answer,
        fmt::format("{}\n  {}: {}", refusals, best.info().name, verdict->errors.front().message));
  });
}

} // namespace

const std::string& any_kernel::name() const {
  return state()->name;
}

future<compiled_kernel> any_kernel::ready() const {
  const auto holder = state()->program();
  if (!holder) {
    return future<compiled_kernel>(fail(holder.error()));
  }
  const auto answer = std::make_shared<detail::future_state<compiled_kernel>>();
  auto found = (*holder)->ready().transform(wanted_kernel(*state()));
  answer->forward_to({handle_access::core(found)});
  found.on_ready([answer, kernel = state(), program = *holder](result<compiled_kernel> built) {
    if (!built) {
      answer->settle(std::move(built));
      return;
    }
    auto whole = translated(*kernel, program->owner(), std::move(*built));
    answer->forward_to({handle_access::core(whole)});
    // The kernel stays defined until then.
    whole.on_ready([answer, kernel](auto outcome) { answer->settle(std::move(outcome)); });
  });
  return future<compiled_kernel>(answer, keep());
}

future<compiled_kernel> any_kernel::warm(const device& where) const {
  return load(*state(), where, false)
      .transform([wanted = wanted_kernel(*state())](messages::reply_body reply) {
        return net::compilation_in(std::move(reply)).and_then(wanted);
      });
}

future<validation> any_kernel::validate(const device& where) const {
  const auto holder = state()->program();
  if (!holder) {
    return future<validation>(fail(holder.error()));
  }
  auto judge = [wanted = wanted_kernel(*state()),
                facts = where.info()](messages::reply_body reply) {
    if (const auto* failure = std::get_if<messages::compile_failure>(&reply)) {
      return judge_failure(*failure);
    }
    return net::compilation_in(std::move(reply)).map([&](const compilation& built) {
      return judge_code(*built.code, wanted, facts);
    });
  };
  return handle_access::anchored(
      (*holder)
          ->build_at(handle_access::state(where)->node, where.info().target)
          .transform(std::move(judge)),
      handle_access::anchor(where));
}

future<device> any_kernel::best_device() const {
  const auto holder = state()->program();
  if (!holder) {
    return future<device>(fail(holder.error()));
  }
  auto& owner = (*holder)->owner();
  const device_filter fluent{.speaks = (*holder)->written_in()};
  std::vector<device> candidates;
  for (auto& match : owner.devices(fluent)) {
    candidates.emplace_back(detail::handle(std::move(match), keep()));
  }
  if (candidates.empty()) {
    candidates.emplace_back(detail::handle(owner.best_device(fluent), keep())); // It says why.
  }
  const auto answer = std::make_shared<detail::future_state<device>>();
  try_in_turn(*this, std::move(candidates), answer, "");
  return future<device>(answer, keep());
}

future<void*> any_kernel::native_handle(const device& where) const {
  if (!handle_access::state(where)->node->wire().in_process()) {
    return future<void*>(fail(
        errc::unsupported, "only a device in this process has native handles, and this one is at " +
                               where.info().node));
  }
  return load(*state(), where, true).transform([](messages::reply_body reply) {
    return net::reply_as<messages::native_kernel>(std::move(reply)).map([](auto kernel) {
      return kernel.handle;
    });
  });
}

void any_kernel::dispose() const {
  state()->dispose();
}

bool any_kernel::is_disposed() const {
  return !state()->program();
}

} // namespace gpubridge
