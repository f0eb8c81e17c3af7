#include "actors/device/function_table.hpp"

#include <algorithm>
#include <ranges>
#include <set>
#include <utility>

#include <fmt/format.h>

#include <gpubridge/task.hpp>

#include "actors/device/launch_check.hpp"
#include "messages/argument_check.hpp"
#include "messages/function_names.hpp"

namespace gpubridge::actors {

namespace {

using messages::call_step;
using messages::launch_argument;
using role = native_parameter::role;
using memories = std::vector<std::shared_ptr<gpu::memory>>;

parameter as_kernel_parameter(const native_parameter& wanted) {
  if (wanted.is != role::value) {
    return {messages::pointer_bytes, parameter_kind::pointer, wanted.type};
  }
  if (wanted.type == dtype::opaque || is_complex(wanted.type)) {
    return {wanted.size_bytes, parameter_kind::unknown, wanted.type};
  }
  return {wanted.size_bytes,
          is_floating(wanted.type) ? parameter_kind::floating : parameter_kind::integer,
          wanted.type};
}

kernel_info signature_of(const native_function& function) {
  kernel_info signature{function.name, {}, {}};
  for (const auto& each : function.parameters) {
    signature.metadata.extended.parameters.push_back(as_kernel_parameter(each));
  }
  return signature;
}

/// "(a buffer of f32, u64)".
std::string describe_all(const auto& parameters_or_arguments) {
  const auto describe = [](const auto& each) { return messages::describe(each); };
  return fmt::format("({})",
                     fmt::join(std::views::transform(parameters_or_arguments, describe), ", "));
}

bool is_buffer(const launch_argument& given) {
  return given.range.buffer != 0;
}

bool has_role(const native_parameter& wanted, const launch_argument& given) {
  return wanted.is != role::value || !is_buffer(given);
}

bool has_exact_type(const native_parameter& wanted, const launch_argument& given) {
  if (given.form == messages::argument_form::null) {
    return wanted.is != role::value;
  }
  return (wanted.is != role::value) == is_buffer(given) && wanted.type == given.type;
}

/// A call that has been checked. `arguments` point into `values`.
struct bound_call {
  bytes values;
  std::vector<native_argument> arguments{};
};

/// Where a buffer's argument lies on its device.
struct placed_buffer {
  std::size_t position = 0;
  /// 0 for addresses, or the buffer that `begin` and `end` are offsets into.
  messages::resource_id space = 0;
  std::uint64_t begin = 0;
  std::uint64_t end = 0;
  bool is_written = false;
};

result<void> check_overlap(const std::string& function, const std::vector<placed_buffer>& buffers) {
  for (auto one = buffers.begin(); one != buffers.end(); ++one) {
    for (auto other = one + 1; other != buffers.end(); ++other) {
      if (one->space == other->space && (one->is_written || other->is_written) &&
          std::max(one->begin, other->begin) < std::min(one->end, other->end)) {
        return fail(errc::invalid_argument,
                    fmt::format("arguments {} and {} of {} overlap, and it writes to one of them",
                                one->position + 1, other->position + 1, function));
      }
    }
  }
  return {};
}

/// Runs a part of `function`, whose failure has the outcome `work`.
result<void> guarded(const native_function& function, outcome work, const auto& part) {
  try {
    return part().map_error([work](error cause) {
      cause.work = work;
      return cause;
    });
  } catch (...) {
    const auto cause = detail::caught_error();
    return fail(cause.code,
                fmt::format("the native function {} threw: {}", function.name, cause.message),
                work);
  }
}

/// The call's types and sizes have been checked. Without `memory`, its buffers get null pointers.
result<std::shared_ptr<const bound_call>> bind_call(const native_function& function,
                                                    const call_step& call, const memories* memory) {
  auto bound = std::make_shared<bound_call>(bound_call{call.values});
  std::vector<placed_buffer> buffers;
  std::span<std::byte> values = bound->values;
  for (std::size_t position = 0; position < call.arguments.size(); ++position) {
    const auto& wanted = function.parameters[position];
    const auto [id, offset, size] = call.arguments[position].range;
    if (id == 0) {
      bound->arguments.push_back(wanted.is == role::value ? native_argument{values.data(), size}
                                                          : native_argument{});
      values = values.subspan(size);
      continue;
    }
    if (call.arguments[position].is_read_only && wanted.is == role::written_buffer) {
      return fail(errc::argument_mismatch,
                  fmt::format("argument {} of {} is shared data, which is read-only", position + 1,
                              function.name));
    }
    const auto* const whole = memory != nullptr ? (*memory)[buffers.size()].get() : nullptr;
    const auto begin = (whole != nullptr ? whole->address() : 0) + offset;
    if (begin % wanted.alignment != 0 || size % wanted.size_bytes != 0) {
      return fail(errc::argument_mismatch,
                  fmt::format("argument {} of {} starts or ends in the middle of an element of {} "
                              "bytes",
                              position + 1, function.name, wanted.size_bytes));
    }
    bound->arguments.push_back({whole != nullptr ? whole->native_pointer(offset) : nullptr, size});
    buffers.push_back({position, whole != nullptr ? 0 : id, begin, begin + size,
                       wanted.is == role::written_buffer});
  }
  auto allowed = check_overlap(function.name, buffers);
  if (allowed && function.check) {
    allowed = guarded(function, outcome::not_run, [&] { return function.check(bound->arguments); });
  }
  if (!allowed) {
    return fail(std::move(allowed.error()));
  }
  return bound;
}

} // namespace

function_table::function_table(device_kind kind, std::vector<native_function> functions) {
  for (auto& each : functions) {
    auto& overloads = by_name_[each.name];
    if (each.kind == kind) {
      auto signature = signature_of(each);
      overloads.push_back(
          {std::make_shared<const native_function>(std::move(each)), std::move(signature)});
    }
  }
}

result<const function_table::overload*> function_table::choose(const call_step& call) const {
  const auto found = by_name_.find(call.function);
  if (found == by_name_.end()) {
    if (auto named = messages::check_function_name(call.function); !named) {
      return fail(std::move(named.error()));
    }
    return fail(errc::entry_not_found,
                fmt::format("the node has no native function {}; it has {}", call.function,
                            fmt::join(std::views::keys(by_name_), ", ")));
  }
  const auto& overloads = found->second;
  if (overloads.empty()) {
    return fail(errc::unsupported,
                fmt::format("the node has {} only for other kinds of device", call.function));
  }
  // A launch takes bytes for any buffer, which would leave the choice among several to chance.
  const auto fits = overloads.size() == 1 ? has_role : has_exact_type;
  for (const auto& each : overloads) {
    if (std::ranges::equal(each.function->parameters, call.arguments, fits)) {
      return &each;
    }
  }
  // The overloads that fit the most arguments say what the next one must be.
  std::size_t position = 0;
  std::set<std::string> wanted;
  for (const auto& each : overloads) {
    const auto& parameters = each.function->parameters;
    const auto fitting = static_cast<std::size_t>(
        std::ranges::mismatch(parameters, call.arguments, fits).in1 - parameters.begin());
    if (parameters.size() == call.arguments.size() && fitting >= position) {
      if (fitting > std::exchange(position, fitting)) {
        wanted.clear();
      }
      wanted.insert(messages::describe(each.signature.metadata.extended.parameters[fitting]));
    }
  }
  if (!wanted.empty()) {
    return fail(errc::argument_mismatch,
                fmt::format("argument {} of {} must be {}, but is {}", position + 1, call.function,
                            fmt::join(wanted, " or "),
                            messages::describe(call.arguments[position])));
  }
  const auto offers = std::views::transform(overloads, [](const overload& each) {
    return describe_all(each.signature.metadata.extended.parameters);
  });
  return fail(errc::argument_mismatch,
              fmt::format("{} is called with {}, but takes {}", call.function,
                          describe_all(call.arguments), fmt::join(offers, " or ")));
}

result<std::shared_ptr<const native_function>> function_table::accept(const call_step& call) const {
  return choose(call).and_then([&](const overload* chosen) {
    return check_arguments(chosen->signature, {0, {}, call.arguments, call.values}).map([&] {
      return chosen->function;
    });
  });
}

result<gpu::operation> function_table::prepare(const call_step& call, memories memory) const {
  auto function = accept(call);
  auto bound =
      function.and_then([&](const auto& taken) { return bind_call(*taken, call, &memory); });
  if (!bound) {
    return fail(std::move(bound.error()));
  }
  auto work = [taken = std::move(*function), given = std::move(*bound)](void* stream) {
    return guarded(*taken, outcome::unknown, [&] { return taken->run(stream, given->arguments); });
  };
  return gpu::native_operation{std::move(work), std::move(memory)};
}

bool function_table::would_refuse(const call_step& call) const {
  const auto function = accept(call);
  return !function || !bind_call(**function, call, nullptr);
}

} // namespace gpubridge::actors
