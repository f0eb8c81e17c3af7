// New arrays from a formula: its values, and the elements for which it holds.

#include <algorithm>
#include <numeric>

#include <fmt/core.h>

#include "client/arrays/moving.hpp"
#include "client/arrays/scanner.hpp"
#include "client/arrays/statistics/formula_code.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/handle_access.hpp"
#include "client/session/open_cluster.hpp"

namespace gpubridge {

namespace {

using client::array_list;
using client::array_state;
using client::entry_text;
using client::handle_access;
using client::joint_result;

// As in filtering.cu.
constexpr std::uint64_t filter_span = 4096;
constexpr std::uint32_t warp_lanes = 32;
constexpr std::uint32_t block_threads = 256;

/// Its arrays are the one that is filtered, and then those of the condition.
class filter_steps {
public:
  filter_steps(const array_state& array, client::formula_code condition, bool picks_rows)
      : condition_(std::move(condition)), picks_rows_(picks_rows),
        shape_(picks_rows ? array.shape : client::array_shape{array.shape.element}),
        unit_bytes_(shape_.row_length * shape_.element.size_bytes),
        word_bytes_(std::gcd(unit_bytes_, 16)),
        kernels_(
            array.owner, {client::filtering_text()},
            condition_.definition() +
                entry_text("count_kept(" + condition_.parameters() + "u64 count, void* counts)",
                           "count_chosen(" + condition_.instance() + ", count, (u64*)counts);") +
                entry_text(
                    "copy_kept(" + condition_.parameters() +
                        "u64 count, const void* ends, const void* from, u64 words, void* to)",
                    fmt::format("copy_chosen({0}, count, (const u64*)ends, (const "
                                "word<{1}>*)from, {2}, (word<{1}>*)to);",
                                condition_.instance(), word_bytes_,
                                word_bytes_ == unit_bytes_ ? "1" : "words"))) {}

  future<joint_result> operator()(const client::joint_view& view) const {
    std::vector<any_buffer> ends;
    std::vector<any_buffer> totals;
    for (const auto& part : view.rows.parts) {
      const auto spans = client::groups_of(count_in(view, part), filter_span);
      ends.push_back(part.commands.allocate(dtype::u64, spans));
      launch(view, part, "count_kept", {ends.back()});
      totals.push_back(client::sum_counts(view.owner, part.commands, ends.back()));
    }
    return view.read_then(totals, [*this, view, ends](const std::vector<bytes>& found) {
      return copy(view, ends, found);
    });
  }

private:
  std::uint64_t count_in(const client::joint_view& view, const client::stretch& part) const {
    return part.count * (picks_rows_ ? 1 : view.row_length);
  }

  void launch(const client::joint_view& view, const client::stretch& part, const std::string& entry,
              std::initializer_list<argument> rest) const {
    const auto count = count_in(view, part);
    std::vector<argument> arguments;
    condition_.add_arguments(arguments, std::span(part.buffers).subspan(1));
    arguments.emplace_back(count);
    arguments.insert(arguments.end(), rest);
    part.commands.launch_with(kernels_[entry],
                              client::blocks_for(count, block_threads, filter_span / warp_lanes),
                              arguments);
  }

  future<joint_result> copy(const client::joint_view& view, const std::vector<any_buffer>& ends,
                            const std::vector<bytes>& totals) const {
    std::vector<any_buffer> kept;
    std::uint64_t total = 0;
    for (const auto& part : view.rows.parts) {
      const auto index = kept.size();
      const auto count = detail::values_in<std::uint64_t>(totals[index]).front();
      total += count;
      kept.push_back(
          client::allocate_for_overwrite(part.commands, dtype::opaque, count * unit_bytes_));
      launch(view, part, "copy_kept",
             {ends[index], part.buffers[0], unit_bytes_ / word_bytes_, kept.back()});
    }
    auto shape = shape_;
    if (shape.axes) {
      shape.axes->front() = total;
    }
    return view.read({}).transform([view, shape, kept](const joint_result&) {
      return joint_result{.arrays = {view.array_of(shape, kept)}};
    });
  }

  client::formula_code condition_;
  bool picks_rows_;
  client::array_shape shape_;
  std::uint64_t unit_bytes_;
  std::uint64_t word_bytes_;
  client::kernel_family kernels_;
};

client::array_ptr evaluated(const client::bound_formula& values, const detail::element& type) {
  const auto& first = *values.arrays.front();
  const auto& code = values.code;
  const std::uint64_t each =
      std::min(code.per_load(), 16 % type.size_bytes == 0 ? 16 / type.size_bytes : 1);
  const client::kernel_family kernels(
      first.owner, {client::filtering_text()},
      fmt::format("{}\nusing gpubridge_out = {};\n", detail::definitions_of({type}),
                  client::stored_name(type)) +
          code.definition(true) +
          entry_text("evaluate(void* __restrict__ to, " + code.parameters() + "u64 count)",
                     fmt::format("evaluate_packs<{}>({}, count, (gpubridge_out*)to);", each,
                                 code.instance())));
  const auto fill = [kernel = kernels["evaluate"], code, each, length = first.shape.row_length](
                        const client::shard_view& view, const any_buffer& into) {
    const std::uint64_t count = view.place.rows * length;
    std::vector<argument> arguments{into};
    code.add_arguments(arguments, view.buffers);
    arguments.emplace_back(count);
    view.commands.launch_with(kernel, client::blocks_for(count, block_threads, each), arguments);
  };
  return array_state::create(
      first.owner, first.layout, {type, first.shape.row_length, first.shape.axes},
      client::fitted(values.arrays, first.layout), fill, true, client::coverage::whole);
}

} // namespace

any_sharded detail::evaluate_as(const formula& values, element type) {
  const auto bound = client::check_known(type).and_then([&] { return client::bind(values); });
  if (bound) {
    return any_sharded({evaluated(*bound, type), bound->keep});
  }
  const auto array = std::ranges::find_if(
      values.operands, [](const operand& each) { return each.array.has_value(); });
  if (array == values.operands.end()) {
    return any_sharded(
        {array_state::failed(client::failed_cluster(bound.error()), {type}, 0, bound.error()),
         nullptr});
  }
  const auto& first = *handle_access::state(*array->array);
  return any_sharded(
      {array_state::failed(first.owner, {type, first.shape.row_length, first.shape.axes},
                           first.layout->rows(), bound.error()),
       handle_access::anchor(*array->array)});
}

any_sharded evaluate(const formula& values, dtype type) {
  return detail::evaluate_as(values, {type, size_of(type)});
}

future<any_sharded> filter(const any_sharded& array, const formula& condition) {
  const auto& from = handle_access::state(array);
  auto bound = from->refusal ? fail(*from->refusal) : client::bind(condition, "condition");
  if (!bound) {
    return future<any_sharded>(fail(bound.error()));
  }
  const auto& model = *bound->arrays.front();
  const bool picks_rows = array.shape().size() > 1 && model.axes() == std::vector{array.rows()} &&
                          handle_access::state(model.owner) == handle_access::state(from->owner);
  if (const auto alike = client::check_alike(*from, "the array", model, "the condition");
      !alike && !picks_rows) {
    return future<any_sharded>(fail(alike.error()));
  }
  bound->arrays.insert(bound->arrays.begin(), from);
  auto kept = client::repeatable(
      bound->arrays,
      [steps = filter_steps(*from, bound->code, picks_rows)](const array_list& given) {
        return client::across_shards(client::fitted(given, given.front()->layout), steps,
                                     {.reads_later = true});
      });
  return handle_access::anchored(std::move(kept), bound->keep)
      .transform([alive = std::weak_ptr(bound->keep)](const joint_result& made) {
        return any_sharded({made.arrays.front(), alive.lock()});
      });
}

future<any_sharded> filter(const any_sharded& array, const expression<bool>& condition) {
  return filter(array, formula(condition.text, {{"x", array}}));
}

} // namespace gpubridge
