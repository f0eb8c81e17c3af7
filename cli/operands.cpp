#include "cli/operands.hpp"

#include <fmt/format.h>

#include <gpubridge/device.hpp>

#include "cli/transfers.hpp"
#include "messages/argument_check.hpp"
#include "messages/entry_lookup.hpp"

namespace gpubridge::cli {

namespace {

using form = kernel_argument::form;

operand operand_for(const kernel_argument& given) {
  operand made{&given, given.type, given.shape};
  for (const auto& member : given.members) {
    made.members.push_back(operand_for(member));
  }
  return made;
}

/// Stops at the first failure.
result<void> visit_all(std::vector<operand>& all,
                       const std::function<result<void>(operand&)>& visit) {
  for (auto& each : all) {
    if (auto done = visit(each).and_then([&] { return visit_all(each.members, visit); }); !done) {
      return done;
    }
  }
  return {};
}

result<void> open_files(operand& each, output_files& outputs) {
  if (!each.given->input.empty()) {
    auto reader = open_array(each.given->input);
    if (!reader) {
      return fail(reader.error());
    }
    each.type = reader->type();
    each.shape = reader->shape();
    each.reader = std::move(*reader);
  }
  if (each.given->output.empty()) {
    return {};
  }
  return outputs.create(each.given->output).and_then([&](std::size_t file) {
    each.output_file = file;
    return outputs.append(file, format_npy_header(each.type, each.shape));
  });
}

argument bind(operand& each, const queue& commands) {
  const auto& given = *each.given;
  std::vector<argument> entries;
  entries.reserve(each.members.size());
  for (auto& member : each.members) {
    entries.push_back(bind(member, commands));
  }
  switch (given.is) {
  case form::number: return {given.type, given.value};
  case form::null: return nullptr;
  case form::structure:
    for (const auto& member : each.members) {
      each.pointers.push_back({member.given->offset_bytes, member.memory});
    }
    return {given.value, each.pointers, given.type};
  case form::table: each.memory = commands.table_with(entries); break;
  case form::buffer: each.memory = commands.allocate(each.type, volume(each.shape)); break;
  }
  if (given.read_as) {
    each.memory = each.memory.reinterpret(*given.read_as);
  }
  return each.memory;
}

std::uint64_t size_bytes_of(const operand& value) {
  switch (value.given->is) {
  case form::buffer: return volume(value.shape) * size_of(value.type);
  case form::null:
  case form::table: return sizeof(std::uint64_t);
  default: return value.given->value.size();
  }
}

/// The node checks what the addresses in a value lead to.
result<void> check_variable(const variable_info& variable, const operand& value) {
  const auto& given = *value.given;
  const auto size_bytes = size_bytes_of(value);
  if (size_bytes > variable.size_bytes || (size_bytes < variable.size_bytes && !given.read_as)) {
    return fail(errc::argument_mismatch,
                fmt::format("the variable {} has {} bytes, but its value has {}", variable.name,
                            variable.size_bytes, size_bytes));
  }
  const auto& element = variable.element;
  const bool is_address = given.is == form::null || given.is == form::table;
  const auto type = is_address ? dtype::opaque : given.read_as.value_or(value.type);
  // Values that are written out stand for raw bits only where floats have 16.
  const bool lacks_floats = given.is != form::buffer && !is_floating(part_of(type)) &&
                            element.kind != parameter_kind::pointer && size_of(type) != 2 &&
                            (is_floating(element.type) || is_floating(element.scalar));
  if (lacks_floats || !messages::accepts_view(element, {.type = type, .range = {}})) {
    const auto* untyped = is_address ? "a pointer" : "a struct of other things";
    return fail(
        errc::argument_mismatch,
        fmt::format("{}, but its value is {}{}", messages::describe(variable),
                    type == dtype::opaque ? untyped : to_string(type),
                    given.is == form::buffer ? "; if that is meant, say so with as:TYPE:" : ""));
  }
  return {};
}

} // namespace

result<void> operands::open(const std::vector<kernel_argument>& arguments,
                            const std::vector<variable_value>& variables, output_files& outputs) {
  variables_ = variables;
  for (const auto& given : arguments) {
    all_.push_back(operand_for(given));
  }
  for (const auto& given : variables) {
    all_.push_back(operand_for(given.value));
  }
  return visit_all(all_, [&](operand& each) { return open_files(each, outputs); });
}

std::vector<argument> operands::allocate(const queue& commands) {
  std::vector<argument> arguments;
  for (auto& each : std::span(all_).first(all_.size() - variables_.size())) {
    arguments.push_back(bind(each, commands));
  }
  return arguments;
}

result<void> operands::assign_variables(const program& owner, const compiled_code& code,
                                        const queue& commands) {
  const auto values = std::span(all_).last(variables_.size());
  for (std::size_t index = 0; index < values.size(); ++index) {
    const auto& name = variables_[index].name;
    auto& value = values[index];
    if (auto fits = messages::find_variable(code, name).and_then([&](std::size_t found) {
          return check_variable(code.variables[found], value);
        });
        !fits) {
      return fits;
    }
    const auto storage = owner.variable<std::byte>(commands.device(), name, size_bytes_of(value));
    if (value.given->is == form::buffer) {
      value.memory = storage;
    } else {
      commands.assign(storage, bind(value, commands));
    }
  }
  return {};
}

result<void> operands::upload_inputs(const queue& commands) {
  return visit_all(all_, [&](operand& each) {
    // The reader goes at once, as it may hold tiles and a temporary file.
    auto reader = std::exchange(each.reader, std::nullopt);
    return reader ? upload(*reader, commands, each.memory) : result<void>();
  });
}

result<std::vector<written_array>> operands::save_outputs(const queue& commands,
                                                          output_files& outputs) {
  std::vector<written_array> written;
  const auto save = [&](const operand& each) -> result<void> {
    if (!each.output_file) {
      return {};
    }
    written.push_back({each.given->output, each.type, each.shape});
    return download(commands, each.memory, each.given->output,
                    [&](std::uint64_t, const shared_bytes& piece) {
                      return outputs.append(*each.output_file, piece.span());
                    });
  };
  return visit_all(all_, save).and_then([&] { return outputs.commit(); }).map([&] {
    return written;
  });
}

} // namespace gpubridge::cli
