// Every access is checked inline against the bounds of its space. Most checks are exact: their
// failure ends the launch, so no path leads back and no register has to be kept for one. The rest
// may be too strict but are never too lax. What fails those goes to the runtime, which takes the
// lanes one by one and either does the access or reports it.

#include "gpu/cpu/codegen/access_site.hpp"

#include <bit>

#include <fmt/core.h>

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::block_state;
using abi::space;
using ptx::opcode;

/// In elements.
constexpr std::int64_t max_dense_stride = 4;

/// An address is mostly an array's plus an index. Subtracting from the first can leave a loop.
value offset_from(const value& start, const value& address) {
  const auto terms = address.operands_of(LLVMAdd);
  return terms ? terms->first - start + terms->second : address - start;
}

/// The index that a distance was made from, for elements of this size; else a literal.
value index_of(const value& distance, unsigned size_bytes) {
  if (const auto factors = distance.operands_of(LLVMMul)) {
    return factors->second.is(size_bytes) ? factors->first : value();
  }
  const auto shifted = distance.operands_of(LLVMShl);
  return shifted && shifted->second.is(std::countr_zero(size_bytes)) ? shifted->first : value();
}

linear_value read_address(warp& lanes, const ptx::instruction& step) {
  const unsigned bits = step.where > space::global ? 32 : 64;
  return lanes.shapes().of(step.inputs[0], bits).linear
             ? lanes.read_linear(step.inputs[0], bits)
             : linear_value{varying, lanes.read(step.inputs[0], bits).spread()};
}

} // namespace

access_site::access_site(warp& lanes, const ptx::instruction& step, unsigned elements)
    : access_site(lanes, step, elements, read_address(lanes, step)) {}

access_site::access_site(warp& lanes, const ptx::instruction& step, unsigned elements,
                         const linear_value& address)
    : lanes_(&lanes), step_(&step), elements_(elements),
      size_bytes_(step.types[0].bits / 8 * elements), address_(address),
      offset_(ptx::is_near(step.offset) ? step.offset : 0) {
  if (offset_ != step.offset) {
    address_.base = address_.base + step.offset;
  }
  pattern_ = classify();
  must_serve_ = (step.where <= space::shared && lanes.code().checks_bounds) ||
                step.types[0].bits > 64 ||
                (step.where == space::parameter && step.op != opcode::load);
}

pattern access_site::classify() const {
  const auto& form = address_.form;
  const auto irregular = step_->where > space::global ? pattern::scattered : pattern::far_flung;
  if (step_->op == opcode::atomic) {
    return irregular;
  }
  if (step_->where == space::local) {
    return form.is_uniform() ? pattern::local_rows : irregular;
  }
  if (step_->op == opcode::store && lanes_->code().checks_bounds) {
    return irregular; // The race check compares what each lane writes.
  }
  if (form.is_uniform()) {
    const bool may_be_local = step_->where == space::generic && lanes_->code().exposes_local_memory;
    return may_be_local ? irregular : pattern::single;
  }
  if (!form.linear || form.stride == 0 || !ptx::is_near(form.stride) ||
      form.stride % size_bytes_ != 0) {
    return irregular;
  }
  if (form.stride == size_bytes_) {
    return pattern::contiguous;
  }
  const auto element_bytes = size_bytes_ / elements_;
  // Few processors can mask a store in pieces that small.
  const bool needs_fine_mask =
      step_->op == opcode::store && step_->where <= space::global && element_bytes < 4;
  return std::abs(form.stride) <= max_dense_stride * element_bytes && !needs_fine_mask
             ? pattern::dense
             : pattern::strided;
}

/// Accesses that share a check agree in this. The runtime's are a call already.
bool access_site::is_bulky() const {
  const bool is_one_move = pattern_ == pattern::single || pattern_ == pattern::local_rows ||
                           (pattern_ == pattern::contiguous && step_->op == opcode::load);
  return !lanes_->code().checks_bounds && !(is_one_move && is_check_exact());
}

std::vector<value> access_site::emit(const std::vector<value>& data, const mover& move) const {
  if (!lanes_->calls_routines() || !is_bulky()) {
    return move(*lanes_, *step_, *this, data);
  }
  const auto& form = address_.form;
  auto& out = lanes_->out();
  std::vector arguments{address_.base, out.constant(address_.base.bits(), offset_),
                        form.wrap_step != 0 ? address_.last_unwrapped : out.constant(32, 0)};
  arguments.insert(arguments.end(), data.begin(), data.end());
  auto name = fmt::format("{} {} {} {} {} {}", step_->spelling, static_cast<int>(step_->where),
                          size_bytes_, step_->outputs.size(), form.stride, form.wrap_step);
  return lanes_->emit_bulky(std::move(name), arguments, [&](warp& lanes, const auto& given) {
    auto alone = *step_;
    alone.offset = 0;
    alone.checked = ptx::offset_range{};
    const access_site site(lanes, alone, elements_, {form, given[0] + given[1], given[2]});
    return move(lanes, alone, site, {given.begin() + 3, given.end()});
  });
}

value access_site::each_address() const {
  return address_.form.linear ? address_.expand().spread() : address_.base;
}

/// Vectors cover inactive lanes too, and only shared memory has a margin for those.
bool access_site::is_check_exact() const {
  const bool as_vectors = pattern_ == pattern::contiguous || pattern_ == pattern::dense;
  return step_->where != space::generic && !assumption_ &&
         (address_.form.wrap_step == 0 || pattern_ >= pattern::scattered) &&
         (!as_vectors || step_->where == space::shared);
}

std::optional<access_site> access_site::guess() const {
  if (address_.form.linear || must_serve_) {
    return std::nullopt;
  }
  const bool is_local = step_->where == space::local;
  const auto& each = address_.base;
  const auto first = lanes_->first_active();
  auto guessed = *this;
  guessed.pattern_ = is_local ? pattern::local_rows : pattern::contiguous;
  const std::int64_t stride = is_local ? 0 : size_bytes_;
  guessed.address_ = {{.stride = stride}, each.lane(first) - first.resize(each.bits()) * stride};
  guessed.assumption_ = lanes_->holds_for_all(equal(each, guessed.address_.expand()));
  return guessed;
}

access_site::region access_site::locate(space where, const value& address) const {
  auto& out = lanes_->out();
  const auto start = [&](std::size_t member) {
    return lanes_->block_constant(member, out.pointer_type());
  };
  const auto number = [&](std::size_t member, unsigned bits) {
    return lanes_->block_constant(member, out.integer_type(bits)).resize(address.bits());
  };
  switch (where) {
  case space::shared:
    return {start(offsetof(block_state, shared)), address,
            number(offsetof(block_state, shared_bytes), 32)};
  case space::local:
    return {out.load(out.pointer_type(), lanes_->warp_field(offsetof(abi::warp_state, local)),
                     ir::access::constant),
            address, out.constant(32, lanes_->code().local_bytes)};
  case space::parameter:
    return {out.readable(start(offsetof(block_state, arguments)), lanes_->code().argument_bytes),
            address, out.constant(32, lanes_->code().argument_bytes)};
  default:
    // A check that the runtime backs up keeps to the limit of stores, and can then serve one too.
    const bool may_overread = step_->op == opcode::load && is_check_exact();
    return {start(offsetof(block_state, global)),
            offset_from(number(offsetof(block_state, global_address), 64), address),
            number(may_overread ? offsetof(block_state, readable_global_bytes)
                                : offsetof(block_state, global_bytes),
                   64)};
  }
}

access_site::region access_site::locate(const value& address) const {
  const auto usual = locate(step_->where, address);
  if (step_->where != space::generic) {
    return usual;
  }
  const auto shared = locate(space::shared, address - abi::window(space::shared));
  const auto is_shared = below(address, abi::global_floor);
  return {select(is_shared, shared.start, usual.start),
          select(is_shared, shared.offset, usual.offset),
          select(is_shared, shared.size_bytes, usual.size_bytes)};
}

/// Rotating turns a misaligned offset into a huge one, so that one comparison tests both.
value access_site::fits(const region& space, const value& lowest, const value& distance) const {
  const auto unit = abi::required_alignment(step_->where, size_bytes_);
  const auto shift = std::countr_zero(unit);
  const auto room =
      intrinsic("llvm.usub.sat",
                {space.size_bytes, distance.beside(space.size_bytes) + (size_bytes_ - unit)});
  return below(intrinsic("llvm.fshr", {lowest, lowest, shift}), room >> shift);
}

value access_site::linear_fits(const region& space, ptx::offset_range offsets) const {
  const auto step = std::abs(stride());
  const auto bits = space.offset.bits();
  auto first = lanes_->out().constant(bits, 0);
  auto last = first + (lanes_->out().width() - 1);
  std::int64_t beyond = offsets.highest - offsets.lowest;
  if (step != 0 && (pattern_ == pattern::strided || is_check_exact())) {
    first = lanes_->first_active().resize(bits);
    last = lanes_->last_active().resize(bits);
  } else if (step != 0) {
    beyond += step - size_bytes_;
  }
  const auto lowest = space.offset + offsets.lowest + (stride() < 0 ? last : first) * stride();
  auto safe = fits(space, lowest, (last - first) * step + beyond);
  if (address_.form.wrap_step != 0) {
    safe = safe & ~below(address_.last_unwrapped, lanes_->out().width() - 1);
  }
  return safe;
}

ir::label access_site::require(const value& safe, ptx::offset_range offsets) const {
  auto& out = lanes_->out();
  auto* const otherwise = out.new_label();
  if (assumption_) {
    auto* const next = out.new_label();
    out.branch(assumption_ & safe, next, otherwise);
    out.continue_at(next);
    return otherwise;
  }
  out.expect(safe, otherwise);
  if (!is_check_exact() || step_->op == opcode::atomic) {
    return otherwise;
  }
  auto* const next = out.current();
  out.continue_at(otherwise);
  out.store(out.constant(32, offsets.highest - offsets.lowest), lanes_->service_values());
  if (pattern_ != pattern::far_flung) {
    pass_addresses();
  }
  const auto what = step_->op == opcode::load ? abi::service::bad_load : abi::service::bad_store;
  lanes_->give_up(describe({.what = what}, offsets.lowest));
  out.continue_at(next);
  return nullptr;
}

/// Scalar code pays for a check in every thread. Where the address is that of an array's element,
/// all but one comparison of the index can leave the loops; few indices are negative or fail.
value access_site::check_index(const region& space,
                               const std::optional<ptx::offset_range>& offsets) const {
  const auto terms = space.offset.operands_of(LLVMAdd);
  const bool suits = lanes_->shapes().layout() == abi::warp_layout::single &&
                     pattern_ == pattern::single && step_->where == space::global && terms;
  const auto index = suits ? index_of(terms->second, size_bytes_) : value();
  if (!index) {
    return {};
  }
  auto& out = lanes_->out();
  if (offsets) {
    const auto shift = std::countr_zero(size_bytes_);
    const auto first = terms->first + offsets->lowest;
    const auto limit =
        intrinsic("llvm.usub.sat", {space.size_bytes, offsets->highest - offsets->lowest}) >> shift;
    const auto room =
        intrinsic("llvm.usub.sat", {limit, intrinsic("llvm.fshr", {first, first, shift})});
    ir::junction paths(out);
    auto* const rare = out.new_label();
    out.expect(below(index, room), rare);
    paths.arrive();
    out.continue_at(rare);
    require(linear_fits(space, *offsets), *offsets);
    paths.arrive();
    paths.join();
  }
  return out.offset(out.element(out.offset(space.start, terms->first), index, size_bytes_),
                    offset_);
}

location access_site::check() const {
  auto& out = lanes_->out();
  const ptx::offset_range own{offset_, offset_};
  if (pattern_ == pattern::scattered) {
    const auto space = locate(each_address() + offset_);
    return {space.start, space.offset,
            require(lanes_->holds_for_all(fits(space, space.offset, 0)), own)};
  }
  const auto space = locate(address_.base);
  const bool is_merged = is_check_exact() && offset_ == step_->offset;
  const auto offsets = is_merged ? step_->checked : own;
  if (const auto element = check_index(space, offsets)) {
    return {element};
  }
  auto* const otherwise = offsets ? require(linear_fits(space, *offsets), *offsets) : nullptr;
  if (pattern_ == pattern::local_rows) {
    return {space.start, space.offset + offset_, otherwise};
  }
  // With the sign, as inactive lanes and the bare register may lie before the space.
  const auto start = out.offset(out.offset(space.start, space.offset.resize(64, true)), offset_);
  return {start, pattern_ == pattern::strided ? out.lane_numbers(32) * stride() : value(),
          otherwise};
}

void access_site::check_each(abi::service what,
                             const std::function<void(const value&, const value&)>& visit) const {
  auto& out = lanes_->out();
  const auto table = lanes_->block_field(offsetof(block_state, addresses));
  out.store(each_address(), table);
  value rest;
  ir::label otherwise = nullptr;
  out.repeat(lanes_->active(), 0, [&](const value& left) {
    const auto lane = intrinsic("llvm.cttz", {left}).resize(64);
    const auto space = locate(out.load(lane.type(), out.offset(table, lane * 8)) + offset_);
    rest = left;
    otherwise = require(fits(space, space.offset, 0), {offset_, offset_});
    visit(lane, out.offset(space.start, space.offset));
    return left & (left - 1);
  });
  if (otherwise != nullptr) {
    ir::junction paths(out);
    paths.arrive();
    out.continue_at(otherwise);
    lanes_->serve(describe({.what = what}, offset_), rest);
    paths.arrive();
    paths.join();
  }
}

void access_site::pass_addresses() const {
  if (!address_.form.linear) {
    lanes_->out().store(address_.base.resize(64),
                        lanes_->block_field(offsetof(block_state, addresses)));
  }
}

abi::request access_site::describe(abi::request request, std::int64_t offset) const {
  auto& out = lanes_->out();
  const auto put = [&](std::size_t member, const value& stored) {
    out.store(stored, lanes_->block_field(offsetof(block_state, linear) + member));
  };
  const auto& form = address_.form;
  auto base = form.linear ? address_.base.resize(64) : out.constant(64, 0);
  if (form.linear && step_->where == space::global) {
    // Worked back from its offset, so that the usual path need not keep both.
    base = locate(base).offset +
           out.load(base.type(), lanes_->block_field(offsetof(block_state, global_address)),
                    ir::access::signalling);
  }
  put(offsetof(abi::linear_addresses, base), base + offset);
  if (form.linear) {
    request.form = pattern_ == pattern::single ? abi::addressing::single : abi::addressing::linear;
  }
  if (request.form == abi::addressing::linear) {
    put(offsetof(abi::linear_addresses, stride), out.constant(64, form.stride));
    put(offsetof(abi::linear_addresses, wrap_step), out.constant(64, form.wrap_step));
  }
  if (form.wrap_step != 0) {
    put(offsetof(abi::linear_addresses, last_unwrapped), address_.last_unwrapped);
  }
  if (lanes_->code().checks_bounds) {
    out.store(out.constant(64, step_->origins),
              lanes_->block_field(offsetof(block_state, origins)));
    out.store(out.constant(8, static_cast<std::uint8_t>(step_->how_strong)),
              lanes_->block_field(offsetof(block_state, how_strong)));
    out.store(out.constant(8, step_->is_widened ? 1 : 0),
              lanes_->block_field(offsetof(block_state, is_widened)));
  }
  request.where = step_->where;
  request.element_bytes = static_cast<std::uint8_t>(size_bytes_ / elements_);
  request.elements = static_cast<std::uint8_t>(elements_);
  return request;
}

void access_site::serve(abi::request request) const {
  pass_addresses();
  lanes_->serve(describe(request, offset_), lanes_->active());
}

} // namespace gpubridge::gpu::cpu::codegen
