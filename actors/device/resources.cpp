#include "actors/device/resources.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "actors/device/list_runs.hpp"
#include "actors/device/step_binding.hpp"
#include "messages/argument_check.hpp"
#include "messages/deferred_kernels.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::actors {

namespace {

/// For what takes no memory: programs, and the buffers of steps that a client has yet to send.
constexpr std::uint64_t spare_records = 16'384;

tl::unexpected<error> unknown(const std::string& kind) {
  return fail(errc::stale_handle, "the " + kind + " is not one of this client's on this device");
}

result<std::size_t> find_as_viewed(const compiled_code& code, const buffer_record& buffer) {
  auto index = messages::find_variable(code, buffer.variable);
  if (!index || messages::accepts_view_or_bits(code.variables[*index].element, buffer.view)) {
    return index;
  }
  return fail(errc::argument_mismatch,
              fmt::format("{}, but is used as {}; if that is meant, ask for its own type and "
                          "reinterpret() that",
                          messages::describe(code.variables[*index]),
                          messages::describe(buffer.view)));
}

} // namespace

template <class Record, class Apply>
auto resource_table::updating(const std::shared_ptr<Record>& record, const Apply& apply) {
  return [this, resume = resume_, weak = std::weak_ptr(record), apply](auto outcome) {
    resume([this, weak, apply, outcome = std::move(outcome)] {
      if (const auto alive = weak.lock()) {
        apply(*alive, outcome);
        woken_.merge(std::exchange(alive->waiters, {}));
      }
    });
  };
}

std::optional<waiter_id> resource_table::next_woken() {
  if (woken_.empty()) {
    return std::nullopt;
  }
  return asker_ = woken_.extract(woken_.begin()).value();
}

void resource_table::define(const messages::allocate& command) {
  if (records_.size() >= account_.max_buffers() + spare_records) {
    refuse(command.buffer);
    return;
  }
  auto buffer = std::make_shared<buffer_record>(
      buffer_record{.size_bytes = command.size_bytes, .is_overwritten = command.is_overwritten});
  if (auto held = hold(*buffer, command.holds); !held) {
    *buffer = {.is_never_allocated = true, .memory = fail(std::move(held.error()))};
  }
  records_[command.buffer] = std::move(buffer);
}

result<void> resource_table::hold(buffer_record& table,
                                  const std::vector<messages::resource_id>& targets) const {
  for (const auto id : targets) {
    const auto& target = table.held.emplace_back(find<buffer_record>(id));
    if (!target) {
      return unknown("buffer in a table");
    }
    table.table_depth = std::max(table.table_depth, target->table_depth + 1);
  }
  if (table.table_depth > messages::max_table_depth) {
    return fail(errc::limit_exceeded,
                fmt::format("a table is over the limit of {} levels", messages::max_table_depth));
  }
  std::ranges::sort(table.held);
  return {};
}

void resource_table::refuse(messages::resource_id buffer) {
  refused_.first = std::min(refused_.first, buffer);
  refused_.last = std::max(refused_.last, buffer);
  if (!refused_.record) {
    refused_.record = std::make_shared<buffer_record>(buffer_record{.is_never_allocated = true});
    refused_.record->memory =
        fail(errc::out_of_memory,
             fmt::format("cannot allocate a buffer: this client has {} handles on the device, more "
                         "than its quota client_memory_bytes or the device can hold in {} bytes",
                         records_.size(), account_.bound_bytes()));
  }
}

void resource_table::define(const messages::define_program& command,
                            std::function<void(messages::reply_body)> report) {
  const auto program = std::make_shared<program_record>();
  records_[command.program] = program;
  if (report) {
    program->report = [this, id = command.program, weak = std::weak_ptr(program),
                       send = std::move(report)](messages::reply_body verdict) {
      if (std::holds_alternative<messages::compile_failure>(verdict)) {
        weak.lock()->compiling = true;
        std::erase_if(revisable_, [](const auto& entry) { return entry.second.expired(); });
        revisable_[id] = weak;
      }
      send(std::move(verdict));
    };
  }
  if (program->report && !command.job) {
    std::exchange(program->report, nullptr)(messages::compile_failure{});
  } else {
    start(program, command.job);
  }
}

void resource_table::define(const messages::revise_program& command) {
  const auto entry = revisable_.extract(command.program);
  if (const auto program = entry ? entry.mapped().lock() : nullptr) {
    program->compiling = false;
    if (command.failure) {
      program->built = fail(*command.failure);
    } else {
      start(program, command.job);
    }
    woken_.merge(std::exchange(program->waiters, {}));
  }
}

void resource_table::start(const std::shared_ptr<program_record>& program, shared_job job) {
  if (!job || job->target != context_.device->info().target || !job->deferred_symbol.empty()) {
    program->built = fail(errc::protocol, "the program is not meant for this device");
    return;
  }
  program->job = std::move(job);
  compile(program);
}

void resource_table::compile(const std::shared_ptr<program_record>& program) {
  if (std::exchange(program->compiling, true)) {
    return;
  }
  program->cancel_compile = context_.get_code(
      program->job, updating(program, [](program_record& record, const compile_outcome& outcome) {
        record.compiling = false;
        const bool is_final = outcome || outcome.error().cause.code == errc::compile_failed;
        if (is_final && record.report) {
          std::exchange(record.report, nullptr)(outcome ? messages::reply_body(messages::done{})
                                                        : outcome.error());
        }
        if (record.compiling) {
          return;
        }
        if (is_final) {
          record.built = outcome.map_error([](const auto& failure) { return failure.cause; });
        } else {
          record.mishap = outcome.error().cause;
          record.untold = record.waiters;
        }
      }));
}

void resource_table::define(messages::define_kernel command) {
  auto& record = records_[command.kernel];
  record = std::make_shared<kernel_record>(
      kernel_record{find<program_record>(command.program), std::move(command)});
}

void resource_table::define(messages::define_variable command) {
  if (auto program = find<program_record>(command.program)) {
    records_[command.buffer] = std::make_shared<buffer_record>(buffer_record{
        .program = std::move(program), .variable = std::move(command.name), .view = command.view});
  }
}

void resource_table::define(messages::define_list command) {
  auto list = std::make_shared<list_record>();
  for (auto& [step, slots] : command.steps) {
    list->steps.emplace_back(bind_step(std::move(step), *this), std::move(slots));
  }
  list->runs = find_runs(*list);
  records_[command.list] = std::move(list);
}

std::shared_ptr<loop_record> resource_table::define_loop(messages::resource_id id) {
  auto loop = std::make_shared<loop_record>();
  records_[id] = loop;
  return loop;
}

gpu::callback<std::shared_ptr<gpu::memory>>
resource_table::define_foreign(messages::resource_id id) {
  const auto buffer =
      std::make_shared<buffer_record>(buffer_record{.is_never_allocated = true, .requested = true});
  records_[id] = buffer;
  return updating(buffer,
                  [](buffer_record& record, const auto& memory) { record.memory = memory; });
}

void resource_table::define(const messages::adopt_share& command) {
  context_.shares.claim(command.token, define_foreign(command.buffer));
}

void resource_table::define(const messages::borrow_memory& command) {
  context_.device->borrow(command.pointer, command.size_bytes, command.owner,
                          define_foreign(command.buffer));
}

eventually<std::shared_ptr<gpu::memory>>
resource_table::resolve(const std::shared_ptr<buffer_record>& buffer) {
  if (!buffer) {
    return unknown("buffer");
  }
  if (buffer->program && !buffer->memory) {
    buffer->memory = resolve_variable(*buffer);
  } else if (!buffer->memory && !std::exchange(buffer->requested, true)) {
    allocate(buffer, 0);
  }
  if (!buffer->memory && !buffer->program) {
    buffer->waiters.insert(asker_);
  }
  return buffer->memory;
}

void resource_table::allocate(const std::shared_ptr<buffer_record>& buffer, unsigned attempt) {
  const auto on_answer = [this, weak = std::weak_ptr(buffer), attempt](buffer_record& record,
                                                                       const auto& memory) {
    const auto conclude = [this, weak, attempt, memory](buffer_record& same,
                                                        bool is_worth_retrying) {
      if (is_worth_retrying) {
        allocate(weak.lock(), attempt + 1);
      } else {
        same.requested = false;
        same.memory = memory;
        if (memory && same.is_overwritten) {
          (*memory)->expect_overwrite();
        }
      }
    };
    if (!memory && memory.error().code == errc::out_of_memory &&
        could_eviction_help(record.size_bytes)) {
      context_.make_room({record.size_bytes, attempt}, updating(weak.lock(), conclude));
    } else {
      conclude(record, false);
    }
  };
  account_.allocate(buffer->size_bytes, updating(buffer, on_answer));
}

bool resource_table::could_eviction_help(std::uint64_t size_bytes) const {
  const auto own = account_.statistics();
  const auto kept_bytes = kind_ == client_kind::grains ? 0 : own.own_bytes;
  const auto bound = account_.bound_bytes();
  return size_bytes <= bound - std::min(kept_bytes, bound);
}

eventually<std::shared_ptr<gpu::memory>>
resource_table::resolve_variable(const buffer_record& buffer) {
  auto program = buffer.program;
  if (program->built && *program->built &&
      messages::first_used_variable(*(*program->built)->code) == nullptr) {
    if (!program->private_copy) {
      program->private_copy = std::make_shared<program_record>();
      program->private_copy->built = program->built;
      program->private_copy->is_private = true;
    }
    program = program->private_copy;
  }
  const auto code = resolve(program);
  if (!code) {
    return std::nullopt;
  }
  return code->and_then([&](const auto& loaded) {
    return find_as_viewed(*(*buffer.program->built)->code, buffer).map([&](std::size_t index) {
      return loaded->variable(index);
    });
  });
}

const std::shared_ptr<program_record>& resource_table::record_for(program_record& program,
                                                                  const deferred_kernel& kernel) {
  auto& record = program.deferred[kernel.symbol];
  if (!record) {
    const auto& code = *(*program.built)->code;
    record = std::make_shared<program_record>();
    record->job =
        std::make_shared<const messages::compile_job>(messages::job_for_deferred(code, kernel));
    record->is_private = messages::first_used_variable(code) != nullptr;
    record->shared_key = code.id + kernel.symbol;
    compile(record);
  }
  return record;
}

eventually<std::shared_ptr<gpu::loaded_code>>
resource_table::resolve_whole(const std::shared_ptr<program_record>& program,
                              std::size_t& loaded_count) {
  auto whole = resolve(program);
  if (!whole || !*whole) {
    return whole;
  }
  const auto& kernels = (*program->built)->code->deferred;
  if (program->deferred.size() < kernels.size()) {
    std::ranges::for_each(kernels, [&](const auto& each) { record_for(*program, each); });
  }
  // Those that were evicted meanwhile are not loaded again, or this might never end.
  for (; loaded_count < kernels.size(); ++loaded_count) {
    if (auto one = resolve(record_for(*program, kernels[loaded_count]), program); !one || !*one) {
      return one;
    }
  }
  return whole;
}

eventually<std::shared_ptr<gpu::loaded_code>>
resource_table::resolve(const std::shared_ptr<program_record>& program,
                        const std::shared_ptr<program_record>& whole) {
  if (!program) {
    return unknown("program");
  }
  if (program->pinned) {
    return program->pinned;
  }
  if (!program->built) {
    if (program->untold.erase(asker_) != 0) {
      return fail(program->mishap);
    }
    compile(program);
    program->waiters.insert(asker_);
    return std::nullopt;
  }
  if (!*program->built) {
    return fail(program->built->error());
  }
  if (program->shared_key.empty()) {
    program->shared_key = (*program->built)->code->id;
  }
  if (const auto* shared = context_.loaded.find(program->shared_key);
      shared != nullptr && !program->is_private) {
    return *shared;
  }
  if (auto in_use = program->loaded.lock()) {
    return in_use;
  }
  if (program->load_failure) { // It may have been short of memory, so the next use tries again.
    return fail(*std::exchange(program->load_failure, std::nullopt));
  }
  std::shared_ptr<gpu::loaded_code> loaded_whole;
  if (whole && !program->loading) {
    auto found = resolve(whole);
    if (!found || !*found) {
      return found;
    }
    loaded_whole = std::move(**found);
  }
  load(program, loaded_whole);
  program->waiters.insert(asker_);
  return std::nullopt;
}

void resource_table::load(const std::shared_ptr<program_record>& program,
                          const std::shared_ptr<gpu::loaded_code>& whole) {
  if (std::exchange(program->loading, true)) {
    return;
  }
  const auto code = (*program->built)->code;
  const auto done = updating(program, [this, code](program_record& record, const auto& loaded) {
    record.loading = false;
    if (!loaded) {
      record.load_failure = loaded.error();
    } else if (record.is_private || messages::first_used_variable(*code) != nullptr) {
      record.pinned = *loaded;
    } else {
      record.loaded = *loaded;
      context_.loaded.insert(record.shared_key, *loaded, code->binary.size());
    }
  });
  if (whole) {
    context_.device->load_deferred(whole, code, done);
  } else {
    context_.device->load(code, done);
  }
}

eventually<loaded_kernel> resource_table::resolve(const std::shared_ptr<kernel_record>& kernel) {
  if (!kernel) {
    return unknown("kernel");
  }
  const auto& program = kernel->program;
  if (!kernel->index && program && program->built && *program->built) {
    const auto& code = *(*program->built)->code;
    const auto& entry = kernel->definition.entry;
    const auto index = messages::find_kernel(code, entry, kernel->definition.separate_build);
    if (!index) {
      return fail(index.error());
    }
    kernel->index = *index;
    if (const auto* deferred = messages::find_deferred(code, *index)) {
      kernel->deferred = record_for(*program, *deferred);
    }
  }
  auto code = kernel->deferred ? resolve(kernel->deferred, program) : resolve(program);
  if (!code) {
    return std::nullopt;
  }
  return std::move(*code).map([&](std::shared_ptr<gpu::loaded_code> loaded) {
    return loaded_kernel{std::move(loaded), kernel->deferred ? 0 : *kernel->index,
                         &(*program->built)->code->kernels[*kernel->index]};
  });
}

} // namespace gpubridge::actors
