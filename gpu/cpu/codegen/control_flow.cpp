// Each block has a mask of the lanes that are pending there. A block adds its lanes to the masks
// of its successors and goes to the earliest block that may have any; that one tests its mask and,
// if it is empty, passes on to the next. Where no other lanes can be pending, as after a uniform
// branch, all of this is a plain jump.

#include "gpu/cpu/codegen/control_flow.hpp"

#include <algorithm>
#include <map>

#include "gpu/cpu/codegen/instructions.hpp"
#include "gpu/cpu/codegen/segments.hpp"

namespace gpubridge::gpu::cpu::codegen {
namespace {

using abi::parked_group;
using abi::wait;
using abi::warp_state;

/// What the segments of one warp function share.
struct whole_function {
  const kernel& code;
  divergence flow;
  routine_table routines;
  bool is_lockstep = flow.is_lockstep();
  frame_layout frame{code, flow};
};

/// Takes the resume point, the source line and the reason of a group of the active lanes.
results add_parked_group(warp& lanes, const results& given) {
  auto& out = lanes.out();
  const auto count_address = lanes.warp_field(offsetof(warp_state, group_count));
  const auto count = out.load(out.integer_type(32), count_address);
  const auto group =
      out.offset(lanes.warp_field(offsetof(warp_state, groups)), count * sizeof(parked_group));
  out.store(lanes.active(), out.offset(group, offsetof(parked_group, lanes)));
  out.store(given[0], out.offset(group, offsetof(parked_group, resume_point)));
  out.store(given[1], out.offset(group, offsetof(parked_group, place)));
  out.store(given[2], out.offset(group, offsetof(parked_group, reason)));
  out.store(count + 1, count_address);
  const auto parked = lanes.warp_field(offsetof(warp_state, parked));
  out.store(out.load(lanes.active().type(), parked) | lanes.active(), parked);
  return {};
}

/// Takes the partners of the active lanes, and what those lanes bring to a meeting.
results publish_offer(warp& lanes, const results& given) {
  auto& out = lanes.out();
  const auto publish = [&](std::size_t member, const value& own) {
    const auto address = lanes.warp_field(member);
    const auto others = out.load(out.lanes_type(own.bits()), address);
    out.store(select(lanes.active().to_lanes(), own, others), address);
  };
  publish(offsetof(warp_state, partners), given[0]);
  publish(offsetof(warp_state, offered), given[1].resize(64));
  return {};
}

class segment_emitter {
public:
  segment_emitter(whole_function& whole, segment_table& segments, std::size_t own)
      : code_(whole.code), flow_(whole.flow), is_lockstep_(whole.is_lockstep), frame_(whole.frame),
        segments_(segments), own_(own), first_(code_.segment_starts[own]),
        end_(code_.segment_end(own)),
        lanes_(segments.function(own), code_, flow_, frame_, whole.routines), out_(lanes_.out()),
        mask_type_(out_.integer_type(abi::warp_size)), arriving_(out_.variable(mask_type_)),
        finished_(out_.new_label()) {
    if (const auto offset = frame_.offset_of_alive()) {
      alive_ = lanes_.frame_field(*offset);
    }
    for (auto id = first_; id < end_; ++id) {
      segments.set_entry(id, place_of(id).test);
    }
  }

  void run() {
    const auto given = lanes_.given_lanes();
    out_.store(flow_.shapes().layout() == abi::warp_layout::single ? 1 << given : given, arriving_);
    if (first_ == 0 && alive_) {
      auto* const start = out_.new_label();
      segments_.begin(own_, out_, start);
      out_.continue_at(start);
      out_.store(out_.load(mask_type_, arriving_), alive_);
      out_.jump(body_of(0));
    } else {
      segments_.begin(own_, out_, first_ == 0 ? body_of(0) : finished_);
    }
    for (auto id = first_; id < end_; ++id) {
      emit_test(id);
      emit_block(id);
    }
    for (const auto& [id, labels] : places_) {
      if (id < first_ || id >= end_) {
        emit_exit(id);
      }
    }
    out_.continue_at(finished_);
    LLVMBuildRet(out_.ref(), out_.constant(8, 1).ref());
  }

private:
  struct place {
    ir::label test = nullptr;
    /// Runs the block for the lanes in `arriving_`.
    ir::label body = nullptr;
    value pending;
  };

  const place& place_of(block_id id) {
    auto& found = places_[id];
    if (found.test == nullptr) {
      const auto offset = frame_.offset_of_pending(id);
      found = {out_.new_label(), out_.new_label(),
               offset ? lanes_.frame_field(*offset) : out_.variable(mask_type_)};
    }
    return found;
  }

  ir::label body_of(block_id id) { return place_of(id).body; }

  /// Stands for a block of another segment.
  void emit_exit(block_id id) {
    const auto is_used = [](ir::label target) {
      return LLVMGetFirstUse(LLVMBasicBlockAsValue(target)) != nullptr;
    };
    auto* const body = body_of(id);
    auto* const test = test_of(id);
    if (is_used(body)) {
      out_.continue_at(body);
      add_pending(id, out_.load(mask_type_, arriving_));
      out_.jump(test);
    } else {
      LLVMDeleteBasicBlock(body);
    }
    if (is_used(test)) {
      out_.continue_at(test);
      segments_.go_to(out_, id);
    } else {
      LLVMDeleteBasicBlock(test);
    }
  }

  value take_pending(block_id id) {
    const auto taken = out_.load(mask_type_, place_of(id).pending);
    out_.store(out_.constant(abi::warp_size, 0), place_of(id).pending);
    return taken;
  }

  void add_to_mask(const value& address, const value& added) {
    out_.store(out_.load(mask_type_, address) | added, address);
  }

  void add_pending(block_id id, const value& added) {
    if (id != no_block) {
      add_to_mask(place_of(id).pending, added);
    } else if (alive_) {
      out_.store(out_.load(mask_type_, alive_) & ~added, alive_);
    }
  }

  block_id first_bystander(block_id id) const { return flow_.around(id).pending.first(); }

  ir::label test_of(block_id id) { return id == no_block ? finished_ : place_of(id).test; }

  void emit_test(block_id id) {
    out_.continue_at(place_of(id).test);
    const auto waiting = take_pending(id);
    out_.store(waiting, arriving_);
    out_.branch(nonzero(waiting), body_of(id), test_of(first_bystander(id)));
  }

  void emit_block(block_id id) {
    const auto& current = code_.blocks[id];
    out_.continue_at(body_of(id));
    lanes_.enter(id, out_.load(mask_type_, arriving_));
    for (const auto& step : current.body) {
      lanes_.set_place(out_.constant(32, step.place));
      if (!step.is_collective()) {
        emit_instruction(lanes_, step);
      } else if (flow_.wait_after(id) == wait::none) {
        complete_at_once(step, contribution(lanes_, step));
      }
    }
    if (current.is_latch) {
      lanes_.poll();
    }
    if (const auto reason = flow_.wait_after(id); reason == wait::meeting) {
      emit_meeting(id);
    } else if (reason != wait::none) {
      park(id, reason, body_of(current.next));
    } else if (current.condition) {
      emit_branch(id, lanes_.read(*current.condition, 1));
    } else {
      send_all(id, current.next);
    }
  }

  /// All active lanes go from block `id` to `target`.
  void send_all(block_id id, block_id target) {
    const auto earliest = first_bystander(id);
    if (target == no_block || earliest < target) {
      add_pending(target, lanes_.active());
      out_.jump(test_of(earliest));
      return;
    }
    out_.store(earliest == target ? lanes_.active() | take_pending(target) : lanes_.active(),
               arriving_);
    out_.jump(body_of(target));
  }

  void emit_branch(block_id id, const value& condition) {
    const auto& current = code_.blocks[id];
    if (!condition.is_vector()) {
      auto* const yes = out_.new_label();
      auto* const no = out_.new_label();
      out_.branch(condition, yes, no);
      out_.continue_at(yes);
      send_all(id, current.taken);
      out_.continue_at(no);
      send_all(id, current.next);
      return;
    }
    const auto taking = condition.to_mask();
    add_pending(current.taken, lanes_.active() & taking);
    add_pending(current.next, lanes_.active() & ~taking);
    out_.jump(test_of(std::min({first_bystander(id), current.taken, current.next})));
  }

  /// Sets the active lanes aside, to go on at `resumed`, and runs the others.
  void park(block_id id, wait reason, ir::label resumed) {
    const auto point = out_.constant(32, segments_.add_resume_point(own_, resumed));
    if (is_lockstep_) {
      out_.store(lanes_.active(), lanes_.warp_field(offsetof(warp_state, parked)));
      out_.store(point, lanes_.warp_field(offsetof(warp_state, groups) +
                                          offsetof(parked_group, resume_point)));
      out_.jump(finished_);
      return;
    }
    const results group{point, out_.constant(32, code_.blocks[id].wait_place),
                        out_.constant(8, static_cast<std::uint8_t>(reason))};
    lanes_.emit_bulky("park", group, add_parked_group);
    out_.jump(test_of(first_bystander(id)));
  }

  void note_meeting(const ptx::instruction& step) {
    if (code_.checks_bounds) {
      lanes_.pass_operand(0, lanes_.read(step.inputs.back(), 32));
      lanes_.serve({.what = abi::service::note_meeting}, lanes_.active());
    }
  }

  void complete_at_once(const ptx::instruction& step, const value& brought) {
    note_meeting(step);
    emit_collective(lanes_, step, brought, lanes_.active());
  }

  /// Those that are parked, or pending at other blocks.
  value lanes_elsewhere(block_id id) {
    if (alive_) {
      return out_.load(mask_type_, alive_) & ~lanes_.active();
    }
    auto found = out_.load(mask_type_, lanes_.warp_field(offsetof(warp_state, parked)));
    const auto& pending = flow_.around(id).pending;
    for (auto other = pending.first(); other != no_block; other = pending.first(other + 1)) {
      found = found | out_.load(mask_type_, place_of(other).pending);
    }
    return found;
  }

  /// A collective whose members may be elsewhere. If none is, it completes at once. In a long
  /// kernel, the lanes that had to wait complete it in the same code.
  void emit_meeting(block_id id) {
    const auto& current = code_.blocks[id];
    const auto& step = current.body.back();
    const auto brought = contribution(lanes_, step);
    const auto partners = lanes_.read(step.inputs.back(), 32);
    const auto elsewhere = lanes_elsewhere(id);
    lanes_.enter(id, lanes_.active()); // Both paths need what has been stored so far.
    auto* const apart = out_.new_label();
    out_.expect(equal(nonzero(partners & elsewhere).to_mask() & lanes_.active(), 0), apart);
    ir::junction paths(out_);
    if (code_.is_long()) {
      note_meeting(step);
      paths.arrive({lanes_.active(), brought.spread(), lanes_.active()});
    } else {
      complete_at_once(step, brought);
      send_all(id, current.next);
    }

    out_.continue_at(apart);
    lanes_.emit_bulky("offer", {partners, brought}, publish_offer);
    auto* const resumed = out_.new_label();
    park(id, wait::meeting, resumed);

    out_.continue_at(resumed);
    const auto delivered =
        out_.load(out_.lanes_type(64), lanes_.warp_field(offsetof(warp_state, delivered)));
    const auto met = out_.load(mask_type_, lanes_.warp_field(offsetof(warp_state, met)));
    paths.arrive({lanes_.given_lanes(), delivered.resize(brought.bits()), met});
    const auto meeting = paths.join();
    lanes_.enter(id, meeting[0]);
    emit_collective(lanes_, step, meeting[1], meeting[2]);
    if (code_.is_long()) {
      send_all(id, current.next);
    } else {
      out_.jump(body_of(current.next));
    }
  }

  const kernel& code_;
  const divergence& flow_;
  bool is_lockstep_;
  frame_layout& frame_;
  segment_table& segments_;
  std::size_t own_;
  block_id first_;
  block_id end_;
  warp lanes_;
  ir::builder& out_;
  LLVMTypeRef mask_type_;
  value arriving_;
  /// The address of that mask, if the frame has it.
  value alive_;
  ir::label finished_;
  /// Of its own blocks, and of the others that it refers to.
  std::map<block_id, place> places_;
};

} // namespace

emitted_function emit_warp_function(LLVMValueRef function, const kernel& code,
                                    abi::warp_layout layout, const function_maker& add_function) {
  whole_function whole{code, divergence(code, layout), routine_table(add_function)};
  segment_table segments(function, code, [&] { return add_function({}); });
  for (std::size_t own = 0; own < code.segment_starts.size(); ++own) {
    segment_emitter(whole, segments, own).run();
  }
  segments.finish();
  return {whole.frame.size_bytes(), segments.has_resume_points(), whole.is_lockstep};
}

} // namespace gpubridge::gpu::cpu::codegen
