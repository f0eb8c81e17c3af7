#include "client/arrays/statistics/ranking.hpp"

#include <gpubridge/collective.hpp>

namespace gpubridge::client {

namespace {

// As in ranking.cu.
constexpr std::uint64_t rank_bits = 11;
constexpr std::uint64_t search_words = 6;

struct rank_passes {
  future<joint_result> operator()(const joint_view& view) const {
    const auto elements = view.by_elements();
    const std::uint64_t total = elements.end();
    std::vector<std::array<any_buffer, 3>> own;
    own.reserve(elements.parts.size());
    for (const auto& part : elements.parts) {
      own.push_back({part.commands.upload(wanted.quantiles),
                     part.commands.allocate(dtype::u64, search_words * wanted.count),
                     part.commands.allocate(dtype::f64, wanted.count)});
    }
    for (std::uint32_t pass = 0; pass * rank_bits < values.most_bits(); ++pass) {
      const auto rows = static_cast<std::uint32_t>(pass == 0 ? 1 : wanted.count);
      std::vector<member> counts;
      for (const auto& part : elements.parts) {
        const auto& searches = own[counts.size()][1];
        counts.push_back(
            {part.commands,
             part.commands.allocate(dtype::u64, 1 + (2 * std::uint64_t{rows} << rank_bits))});
        std::vector<argument> arguments;
        values.add_arguments(arguments, part.buffers);
        arguments.insert(arguments.end(), {part.count, pass, searches, counts.back().data});
        auto shape = counting_shape(part.commands, part.count);
        shape.grid.y = rows;
        part.commands.launch_with(kernels["count_ranks"], shape, arguments);
      }
      all_reduce(counts, reduce_op::sum);
      for (std::size_t index = 0; index < counts.size(); ++index) {
        const auto& [quantiles, searches, results] = own[index];
        counts[index].queue.launch_with(
            kernels["pick_ranks"], blocks_for(wanted.count, 1, 1),
            std::array<argument, 6>{total, pass, quantiles, searches, counts[index].data, results});
      }
    }
    return view.read({own.front()[2]});
  }

  formula_code values;
  wanted_code wanted;
  kernel_family kernels;
};

} // namespace

joint_steps_of find_quantiles(const cluster& owner, const formula_code& values,
                              std::span<const statistic> wanted) {
  return rank_passes{
      values,
      {values, wanted, true},
      {owner,
       {states_text(), ranking_text()},
       values.definition() +
           entry_text("count_ranks(" + values.parameters() +
                          "u64 count, unsigned pass, const void* searches, void* counts)",
                      "ranking<formula>(pass).count(" + values.instance() +
                          ", count, (const rank_search*)searches, (u64*)counts);") +
           entry_text("pick_ranks(u64 total, unsigned pass, const void* wanted, void* searches, "
                      "const void* counts, void* results)",
                      "ranking<formula>(pass).pick(total, (const quantile*)wanted, "
                      "(rank_search*)searches, (const u64*)counts, (double*)results);")}};
}

} // namespace gpubridge::client
