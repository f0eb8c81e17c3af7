#include "client/arrays/statistics/formula_code.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "client/arrays/reduction/tile_pass.hpp"
#include "client/session/handle_access.hpp"
#include "os/text.hpp"

namespace gpubridge::client {

namespace {

constexpr std::size_t max_operands = 32;

bool is_name(const std::string& text) {
  return !text.empty() && !is_digit(text.front()) && !text.starts_with("gpubridge") &&
         std::ranges::all_of(text, is_identifier_character);
}

bool is_array(const formula_code::input& given) {
  return !given.value;
}

} // namespace

result<formula_code> formula_code::make(std::string role, std::string expression,
                                        std::vector<input> inputs) {
  if (inputs.size() > max_operands) {
    return fail(errc::limit_exceeded, fmt::format("a formula has {} operands; the limit is {}",
                                                  inputs.size(), max_operands));
  }
  if (std::ranges::none_of(inputs, is_array)) {
    return fail(errc::invalid_argument, "a formula needs at least one array");
  }
  if (expression.empty() && inputs.size() > 1) {
    return fail(errc::invalid_argument, "a formula of several operands needs an expression");
  }
  for (const auto& each : inputs) {
    if (!is_name(each.name) || std::ranges::count(inputs, each.name, &input::name) > 1) {
      return fail(errc::invalid_argument,
                  fmt::format("an operand cannot be called {:?}: each needs a C++ name of its own",
                              each.name));
    }
    if (const auto known = check_known(each.element); !known) {
      return fail(known.error());
    }
  }
  return formula_code(std::move(role), std::move(expression), std::move(inputs));
}

std::size_t formula_code::array_count() const {
  return std::ranges::count_if(inputs_, is_array);
}

const detail::element& formula_code::first_array() const {
  return std::ranges::find_if(inputs_, is_array)->element;
}

std::size_t formula_code::per_load() const {
  return 16 % first_array().size_bytes == 0 ? 16 / first_array().size_bytes : 1;
}

std::optional<dtype> formula_code::known_type() const {
  return expression_.empty() ? std::optional(first_array().type) : std::nullopt;
}

std::uint32_t formula_code::most_bits() const {
  const auto type = known_type().value_or(dtype::f64);
  return is_floating(type) && type != dtype::f64 ? 32
                                                 : 8 * static_cast<std::uint32_t>(size_of(type));
}

bool formula_code::may_be_complex() const {
  return expression_.find("complex") != std::string::npos ||
         std::ranges::any_of(inputs_,
                             [](const input& each) { return is_complex(each.element.type); });
}

std::string formula_code::definition(bool gives_structs) const {
  std::string types;
  std::string members;
  std::string loads;
  std::vector<std::string> seen;
  std::vector<std::string> at_index;
  std::vector<std::string> at_item;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    const auto& [name, element, value] = inputs_[index];
    const auto type = fmt::format("gpubridge_{}_{}", role_, index);
    const auto as_seen = [&](const std::string& stored) {
      return inputs_[index].element.type == dtype::opaque ? stored
             : expression_.empty()
                 ? fmt::format("gpubridge::value_of({})", stored)
                 : fmt::format("gpubridge::as_x(gpubridge::value_of({}))", stored);
    };
    types += fmt::format("{}\nusing {} = {};\n", detail::definitions_of({element}), type,
                         stored_name(element));
    members += fmt::format("const {}{} in{}; ", type, value ? "" : "*", index);
    loads += value ? "" : fmt::format("const auto of{0} = load_pack<Count>(in{0} + i); ", index);
    seen.push_back(fmt::format("const decltype({}) {}", as_seen(type + "{}"), name));
    at_index.push_back(as_seen(fmt::format("in{}{}", index, value ? "" : "[i]")));
    at_item.push_back(
        as_seen(value ? fmt::format("in{}", index) : fmt::format("of{}.items[item]", index)));
  }
  // The expression stands alone on the first line of a file, as errors show it.
  return fmt::format(
      R"({headers}{types}
namespace gpubridge_expression {{
__device__ inline auto gpubridge_{role}({seen}) {{
#line 1 "{role}"
  return {check}((
#line 1 "{role}"
{expression}
)); }} }}
namespace gpubridge {{
struct {role} {{
  {members}
  static constexpr unsigned per_load = {per_load};
  __device__ auto at(u64 i) const {{ return gpubridge_expression::gpubridge_{role}({at_index}); }}
  using stored = {stored};
  template <unsigned Count> __device__ auto packed(u64 i) const {{
    {loads}
    pack<decltype(at(i)), Count> made;
#pragma unroll
    for (unsigned item = 0; item < Count; ++item) {{
      made.items[item] = gpubridge_expression::gpubridge_{role}({at_item});
    }}
    return made;
  }}
}};
}}
)",
      fmt::arg("headers", expression_.empty() ? "" : expression_headers), fmt::arg("types", types),
      fmt::arg("role", role_), fmt::arg("seen", fmt::join(seen, ", ")),
      fmt::arg("check", gives_structs ? "" : "gpubridge::map_must_give_a_number"),
      fmt::arg("expression", expression_.empty() ? inputs_.front().name : expression_),
      fmt::arg("members", members), fmt::arg("per_load", per_load()),
      fmt::arg("at_index", fmt::join(at_index, ", ")),
      fmt::arg("stored",
               expression_.empty()
                   ? fmt::format("gpubridge_{}_0", role_)
                   : fmt::format("decltype(result_of(gpubridge_expression::gpubridge_{}))", role_)),
      fmt::arg("loads", loads), fmt::arg("at_item", fmt::join(at_item, ", ")));
}

std::string formula_code::parameters() const {
  std::string text;
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    text += is_array(inputs_[index]) ? fmt::format("const void* __restrict__ {}_{}, ", role_, index)
                                     : fmt::format("gpubridge_{0}_{1} {0}_{1}, ", role_, index);
  }
  return text;
}

std::string formula_code::instance() const {
  std::string text = role_ + '{';
  for (std::size_t index = 0; index < inputs_.size(); ++index) {
    text += is_array(inputs_[index])
                ? fmt::format("(const gpubridge_{0}_{1}*){0}_{1}, ", role_, index)
                : fmt::format("{}_{}, ", role_, index);
  }
  return text + '}';
}

void formula_code::add_arguments(std::vector<argument>& to,
                                 std::span<const any_buffer> arrays) const {
  for (auto next = arrays.begin(); const auto& each : inputs_) {
    if (each.value) {
      to.emplace_back(dtype::opaque, *each.value);
    } else {
      to.emplace_back(*next++);
    }
  }
}

result<void> check_alike(const array_state& one, std::string_view one_name,
                         const array_state& other, std::string_view other_name) {
  if (handle_access::state(one.owner) != handle_access::state(other.owner)) {
    return fail(errc::invalid_argument,
                fmt::format("{} and {} are arrays of different clients", one_name, other_name));
  }
  if (one.axes() != other.axes()) {
    return fail(errc::argument_mismatch,
                fmt::format("the shapes differ: {} for {}, and {} for {}", shape_text(one.axes()),
                            one_name, shape_text(other.axes()), other_name));
  }
  return {};
}

result<bound_formula> bind(const formula& given, std::string role) {
  std::vector<formula_code::input> inputs;
  array_list arrays;
  detail::anchor keep;
  std::string_view first_name;
  for (const auto& each : given.operands) {
    if (!each.array) {
      inputs.push_back({each.name, {each.type, size_of(each.type)}, each.value});
      continue;
    }
    const auto& array = *arrays.emplace_back(handle_access::state(*each.array));
    if (array.refusal) {
      return fail(*array.refusal);
    }
    if (arrays.size() == 1) {
      keep = handle_access::anchor(*each.array);
      first_name = each.name;
    }
    if (const auto alike = check_alike(*arrays.front(), first_name, array, each.name); !alike) {
      return fail(alike.error());
    }
    inputs.push_back({each.name, array.shape.element});
  }
  return formula_code::make(std::move(role), given.text, std::move(inputs))
      .map([&](formula_code code) {
        return bound_formula{std::move(code), std::move(arrays), std::move(keep)};
      });
}

} // namespace gpubridge::client
