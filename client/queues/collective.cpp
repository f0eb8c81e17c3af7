// Checks sends and collectives, and turns each into its members' steps.

#include <gpubridge/collective.hpp>

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "client/queues/group.hpp"
#include "client/session/handle_access.hpp"
#include "messages/exchange_plan.hpp"

namespace gpubridge {

namespace {

using client::exchange_role;
using client::group;
using client::handle_access;
using messages::combiner;
using messages::exchange_kind;
using messages::exchange_part;

std::string describe(const any_buffer& data) {
  if (const auto width = handle_access::element_bytes(data);
      data.type() == dtype::opaque && width > 1) {
    return fmt::format("{} structs of {} bytes", data.size_bytes() / width, width);
  }
  return fmt::format("{} bytes of {}", data.size_bytes(), to_string(data.type()));
}

/// A struct whose size is not known may be any.
bool have_one_type(const any_buffer& one, const any_buffer& other) {
  const auto [least, most] =
      std::minmax({handle_access::element_bytes(one), handle_access::element_bytes(other)});
  return one.type() == other.type() && (least == most || least == 1);
}

bool is_same(const any_buffer& one, const any_buffer& other) {
  return handle_access::state(one) == handle_access::state(other) &&
         handle_access::offset(one) == handle_access::offset(other);
}

/// Each is false once the group has a flaw.
class checks {
public:
  explicit checks(group& members) : group_(members) {}

  template <class... Values>
  bool require(bool holds, errc code, fmt::format_string<const Values&...> text,
               const Values&... values) const {
    if (!holds) {
      group_.refuse({code, fmt::format(text, values...), {}});
    }
    return !group_.flaw();
  }

  bool passes(const result<void>& outcome) const {
    if (!outcome) {
      group_.refuse(outcome.error());
    }
    return !group_.flaw();
  }

  bool is_member(std::size_t rank, const char* role) const {
    return require(rank < group_.size(), errc::invalid_argument,
                   "the {} is member {}, but there are only {}", role, rank, group_.size());
  }

  bool is_at(std::size_t rank, const any_buffer& data, const char* role = "buffer") const {
    const auto& memory = *handle_access::state(data);
    if (memory.is_on(*group_.queues[rank].device)) {
      return passes(client::check_transfer(data, 0)) &&
             passes(client::check_no_addresses(data, "copied between devices"));
    }
    const auto cause = memory.node().closed_by();
    return passes(cause ? fail(*cause) : result<void>()) &&
           require(false, errc::invalid_argument,
                   "the {} of member {} is not on its queue's device", role, rank);
  }

  bool has_one_each(const buffer_list& data) const {
    bool holds =
        require(data.size() == group_.size(), errc::argument_mismatch,
                "{} members need as many buffers, but there are {}", group_.size(), data.size());
    for (std::size_t rank = 0; holds && rank < data.size(); ++rank) {
      holds = is_at(rank, data[rank]);
    }
    return holds;
  }

  bool are_like(const buffer_list& data, const any_buffer& model) const {
    for (std::size_t rank = 0; rank < data.size(); ++rank) {
      if (data[rank].size_bytes() != model.size_bytes() || !have_one_type(data[rank], model)) {
        return require(false, errc::argument_mismatch, "member {} has {}, but member 0 has {}",
                       rank, describe(data[rank]), describe(model));
      }
    }
    return true;
  }

  bool are_alike(const buffer_list& data) const {
    return has_one_each(data) && are_like(data, data[0]);
  }

  bool make_up(const buffer_list& parts, const any_buffer& whole) const {
    std::uint64_t total = 0;
    for (std::size_t rank = 0; rank < parts.size(); total += parts[rank++].size_bytes()) {
      if (!have_one_type(parts[rank], whole)) {
        return require(false, errc::argument_mismatch, "part {} has {}, but the whole has {}", rank,
                       describe(parts[rank]), describe(whole));
      }
    }
    return require(parts.size() == group_.size() && total == whole.size_bytes(),
                   errc::argument_mismatch,
                   "{} parts of {} bytes in all do not fit {} members and a whole of {}",
                   parts.size(), total, group_.size(), describe(whole)) &&
           has_one_each(parts);
  }

  bool splits_evenly(const any_buffer& whole) const {
    return require(whole.size_bytes() % (handle_access::element_bytes(whole) * group_.size()) == 0,
                   errc::argument_mismatch, "{} make no {} equal blocks", describe(whole),
                   group_.size());
  }

  /// Whether `output` is apart from `input`, or is exactly its slice `own`.
  bool is_apart_or(const any_buffer& output, const any_buffer& input, const any_buffer& own) const {
    return require(is_same(output, own) || !client::overlap(output, input), errc::invalid_argument,
                   "a member's result overlaps its data, and is not exactly in place");
  }

  bool can_take_results(const buffer_list& results, const buffer_list& data) const {
    bool holds = has_one_each(results) && are_like(results, data[0]);
    for (std::size_t rank = 0; holds && rank < data.size(); ++rank) {
      holds = is_apart_or(results[rank], data[rank], data[rank]);
    }
    return holds;
  }

  bool can_combine(const any_buffer& data, reduce_op op) const {
    const auto type = data.type();
    return require(type != dtype::opaque && data.size_bytes() % size_of(type) == 0,
                   errc::invalid_argument, "only numbers can be combined, not {}",
                   describe(data)) &&
           require(op != reduce_op::argmin && op != reduce_op::argmax, errc::invalid_argument,
                   "a collective combines by sum, product, mean, min or max") &&
           require(messages::can_combine(type, combiner_for(op)), errc::invalid_argument, "{}",
                   is_complex(type) ? "complex numbers have no order, and so no min or max"
                                    : "bools have no mean");
  }

  static combiner combiner_for(reduce_op op) {
    switch (op) {
    case reduce_op::min: return combiner::min;
    case reduce_op::max: return combiner::max;
    case reduce_op::mean: return combiner::mean;
    case reduce_op::product: return combiner::product;
    default: return combiner::sum;
    }
  }

private:
  group& group_;
};

/// The slice of `whole` for each of `parts`.
std::vector<any_buffer> cut_like(const buffer_list& parts, const any_buffer& whole) {
  std::vector<any_buffer> slices;
  slices.reserve(parts.size());
  for (std::uint64_t offset = 0; slices.size() < parts.size();
       offset += slices.back().size_bytes()) {
    slices.push_back(whole.slice_bytes(offset, parts[slices.size()].size_bytes()));
  }
  return slices;
}

/// Block N of buffer N.
std::vector<any_buffer> own_blocks(const buffer_list& wholes) {
  std::vector<any_buffer> blocks;
  blocks.reserve(wholes.size());
  for (const auto size = wholes[0].size_bytes() / wholes.size(); blocks.size() < wholes.size();) {
    blocks.push_back(wholes[blocks.size()].slice_bytes(blocks.size() * size, size));
  }
  return blocks;
}

void copy_unless_in_place(group& members, std::size_t rank, const any_buffer& from,
                          const any_buffer& to) {
  if (!is_same(from, to) &&
      checks(members).require(!client::overlap(from, to), errc::invalid_argument,
                              "the two ranges of a copy overlap")) {
    members.copy(static_cast<std::uint32_t>(rank), from, to);
  }
}

/// Each member reads its input and writes its output.
void exchange_among_all(group& members, exchange_part common, const buffer_list& inputs,
                        const buffer_list& outputs) {
  common.members = members.size();
  if (common.members == 1) {
    copy_unless_in_place(members, 0, inputs[0], outputs[0]);
    return;
  }
  std::vector<exchange_role> roles;
  roles.reserve(common.members);
  for (; common.rank < common.members; ++common.rank) {
    roles.push_back({common, {inputs[common.rank], outputs[common.rank]}});
  }
  members.exchange(std::move(roles));
}

exchange_part reducing(exchange_kind kind, const any_buffer& data, reduce_op op) {
  return {.kind = kind, .type = data.type(), .op = checks::combiner_for(op)};
}

std::vector<std::uint64_t> sizes_of(const buffer_list& parts) {
  std::vector<std::uint64_t> sizes(parts.size());
  std::ranges::transform(parts, sizes.begin(), &any_buffer::size_bytes);
  return sizes;
}

/// Between each other member's part and its slice of the root's whole.
void exchange_with_root(group& members, exchange_kind kind, const buffer_list& parts,
                        const std::vector<any_buffer>& slices, std::uint32_t root) {
  std::vector<exchange_role> roles;
  roles.reserve(members.size());
  for (std::uint32_t rank = 0; rank < members.size(); ++rank) {
    roles.push_back({{.kind = kind, .members = members.size(), .rank = rank, .root = root}, {}});
  }
  for (std::uint32_t rank = 0; rank < members.size(); ++rank) {
    if (rank != root) {
      roles[rank].part.legs.push_back({0, root, kind == exchange_kind::gather});
      roles[rank].buffers.push_back(parts[rank]);
      roles[root].part.legs.push_back({0, rank, kind == exchange_kind::scatter});
      roles[root].buffers.push_back(slices[rank]);
    }
  }
  if (members.size() > 1) {
    members.exchange(std::move(roles));
  }
}

/// Has `describe(recorder, data)` say what the members' queues do.
template <class Describe>
void enqueue(std::span<const member> members, Describe describe) {
  std::vector<client::queue_state> queues;
  std::vector<any_buffer> data;
  queues.reserve(members.size());
  data.reserve(members.size());
  for (const auto& each : members) {
    if (client::is_meant_for_list(*handle_access::state(each.queue))) {
      return;
    }
    queues.push_back(*handle_access::state(each.queue));
    data.push_back(each.data);
  }
  client::direct_group all(std::move(queues));
  describe(group_recorder(all), buffer_list(std::move(data)));
  all.enqueue();
}

} // namespace

void group_recorder::send(const member_buffer& from, const member_buffer& to) const {
  const checks check(*target_);
  if (!check.is_member(from.member, "sender") || !check.is_member(to.member, "receiver") ||
      !check.is_at(from.member, from.data) || !check.is_at(to.member, to.data) ||
      !check.require(have_one_type(from.data, to.data), errc::argument_mismatch,
                     "{} cannot be sent to {}; if that is meant, say so with reinterpret(), or "
                     "view() in Python",
                     describe(from.data), describe(to.data)) ||
      !check.passes(client::check_transfer(to.data, from.data.size_bytes()))) {
    return;
  }
  const auto filled = to.data.slice_bytes(0, from.data.size_bytes());
  if (!check.require(!client::overlap(from.data, filled), errc::invalid_argument,
                     "the two ranges of a copy overlap")) {
    return;
  }
  const auto sender = static_cast<std::uint32_t>(from.member);
  const auto receiver = static_cast<std::uint32_t>(to.member);
  if (sender == receiver) {
    target_->copy(sender, from.data, filled);
    return;
  }
  const auto members = target_->size();
  target_->exchange(
      {{{.members = members, .rank = sender, .legs = {{0, receiver, true}}}, {from.data}},
       {{.members = members, .rank = receiver, .legs = {{0, sender, false}}}, {filled}}});
}

void group_recorder::broadcast(const buffer_list& data, std::size_t root) const {
  if (const checks check(*target_); check.is_member(root, "root") && check.are_alike(data)) {
    exchange_among_all(*target_,
                       {.kind = exchange_kind::broadcast, .root = static_cast<std::uint32_t>(root)},
                       data, data);
  }
}

void group_recorder::reduce(const buffer_list& data, reduce_op op, std::size_t root) const {
  if (const checks check(*target_);
      check.is_member(root, "root") && check.are_alike(data) && check.can_combine(data[0], op)) {
    auto common = reducing(exchange_kind::reduce, data[0], op);
    common.root = static_cast<std::uint32_t>(root);
    exchange_among_all(*target_, std::move(common), data, data);
  }
}

void group_recorder::all_reduce(const buffer_list& data, reduce_op op) const {
  if (const checks check(*target_); check.are_alike(data) && check.can_combine(data[0], op)) {
    exchange_among_all(*target_, reducing(exchange_kind::all_reduce, data[0], op), data, data);
  }
}

void group_recorder::all_reduce(const buffer_list& data, reduce_op op,
                                const buffer_list& results) const {
  const checks check(*target_);
  if (check.are_alike(data) && check.can_combine(data[0], op) &&
      check.can_take_results(results, data)) {
    exchange_among_all(*target_, reducing(exchange_kind::all_reduce, data[0], op), data, results);
  }
}

void group_recorder::all_gather(const buffer_list& wholes, const buffer_list& parts) const {
  if (const checks check(*target_); !check.are_alike(wholes) || !check.make_up(parts, wholes[0])) {
    return;
  }
  for (std::uint64_t rank = 0, offset = 0; rank < parts.size();
       offset += parts[rank++].size_bytes()) {
    copy_unless_in_place(*target_, rank, parts[rank],
                         wholes[rank].slice_bytes(offset, parts[rank].size_bytes()));
  }
  exchange_among_all(*target_, {.kind = exchange_kind::all_gather, .part_bytes = sizes_of(parts)},
                     wholes, wholes);
}

void group_recorder::all_gather(const buffer_list& wholes) const {
  if (const checks check(*target_); check.are_alike(wholes) && check.splits_evenly(wholes[0])) {
    all_gather(wholes, own_blocks(wholes));
  }
}

void group_recorder::reduce_scatter(const buffer_list& wholes, reduce_op op,
                                    const buffer_list& parts) const {
  const checks check(*target_);
  bool holds = check.are_alike(wholes) && check.make_up(parts, wholes[0]);
  for (std::uint64_t rank = 0, offset = 0; holds && rank < parts.size();
       offset += parts[rank++].size_bytes()) {
    holds = check.can_combine(parts[rank], op) &&
            check.is_apart_or(parts[rank], wholes[rank], wholes[rank].slice_bytes(offset, 0));
  }
  if (holds) {
    auto common = reducing(exchange_kind::reduce_scatter, wholes[0], op);
    common.part_bytes = sizes_of(parts);
    exchange_among_all(*target_, std::move(common), wholes, parts);
  }
}

void group_recorder::reduce_scatter(const buffer_list& wholes, reduce_op op) const {
  if (const checks check(*target_); check.are_alike(wholes) && check.splits_evenly(wholes[0])) {
    reduce_scatter(wholes, op, own_blocks(wholes));
  }
}

void group_recorder::all_to_all(const buffer_list& data, const buffer_list& results) const {
  const checks check(*target_);
  if (!check.are_alike(data) || !check.splits_evenly(data[0]) ||
      !check.can_take_results(results, data)) {
    return;
  }
  const auto kept = own_blocks(data);
  const auto places = own_blocks(results);
  for (std::size_t rank = 0; data.size() > 1 && rank < data.size(); ++rank) {
    copy_unless_in_place(*target_, rank, kept[rank], places[rank]);
  }
  exchange_among_all(*target_, {.kind = exchange_kind::all_to_all}, data, results);
}

void group_recorder::gather(const buffer_list& parts, const any_buffer& whole,
                            std::size_t root) const {
  if (const checks check(*target_); check.is_member(root, "root") &&
                                    check.is_at(root, whole, "whole") &&
                                    check.make_up(parts, whole)) {
    const auto slices = cut_like(parts, whole);
    copy_unless_in_place(*target_, root, parts[root], slices[root]);
    exchange_with_root(*target_, exchange_kind::gather, parts, slices,
                       static_cast<std::uint32_t>(root));
  }
}

void group_recorder::scatter(const buffer_list& parts, const any_buffer& whole,
                             std::size_t root) const {
  if (const checks check(*target_); check.is_member(root, "root") &&
                                    check.is_at(root, whole, "whole") &&
                                    check.make_up(parts, whole)) {
    const auto slices = cut_like(parts, whole);
    exchange_with_root(*target_, exchange_kind::scatter, parts, slices,
                       static_cast<std::uint32_t>(root));
    copy_unless_in_place(*target_, root, slices[root], parts[root]);
  }
}

void send(const member& from, const member& to) {
  const std::array both{from, to};
  const std::size_t count = from.queue.id() == to.queue.id() ? 1 : 2;
  enqueue(std::span(both).first(count), [&](const group_recorder& all, const buffer_list&) {
    all.send({0, from.data}, {count - 1, to.data});
  });
}

void broadcast(std::span<const member> members, std::size_t root) {
  enqueue(members, [&](const auto& all, const auto& data) { all.broadcast(data, root); });
}

void reduce(std::span<const member> members, reduce_op op, std::size_t root) {
  enqueue(members, [&](const auto& all, const auto& data) { all.reduce(data, op, root); });
}

void all_reduce(std::span<const member> members, reduce_op op) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_reduce(data, op); });
}

void all_reduce(std::span<const member> members, reduce_op op, const buffer_list& results) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_reduce(data, op, results); });
}

void all_gather(std::span<const member> members, const buffer_list& parts) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_gather(data, parts); });
}

void all_gather(std::span<const member> members) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_gather(data); });
}

void reduce_scatter(std::span<const member> members, reduce_op op, const buffer_list& parts) {
  enqueue(members, [&](const auto& all, const auto& data) { all.reduce_scatter(data, op, parts); });
}

void reduce_scatter(std::span<const member> members, reduce_op op) {
  enqueue(members, [&](const auto& all, const auto& data) { all.reduce_scatter(data, op); });
}

void all_to_all(std::span<const member> members, const buffer_list& results) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_to_all(data, results); });
}

void all_to_all(std::span<const member> members) {
  enqueue(members, [&](const auto& all, const auto& data) { all.all_to_all(data); });
}

void gather(std::span<const member> parts, const any_buffer& whole, std::size_t root) {
  enqueue(parts, [&](const auto& all, const auto& data) { all.gather(data, whole, root); });
}

void scatter(std::span<const member> parts, const any_buffer& whole, std::size_t root) {
  enqueue(parts, [&](const auto& all, const auto& data) { all.scatter(data, whole, root); });
}

} // namespace gpubridge
