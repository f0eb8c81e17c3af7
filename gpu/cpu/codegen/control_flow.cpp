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
  bool is_lockstep = flow.is_lockstep();
  frame_layout frame{code, flow};
};

class segment_emitter {
public:
  segment_emitter(whole_function& whole, segment_table& segments, std::size_t own)
      : code_(whole.code), flow_(whole.flow), is_lockstep_(whole.is_lockstep), frame_(whole.frame),
        segments_(segments), own_(own), first_(code_.segment_starts[own]),
        end_(own + 1 < code_.segment_starts.size() ? code_.segment_starts[own + 1]
                                                   : static_cast<block_id>(code_.blocks.size())),
        lanes_(segments.function(own), code_, flow_, frame_), out_(lanes_.out()),
        mask_type_(out_.integer_type(abi::warp_size)), arriving_(out_.variable(mask_type_)),
        finished_(out_.new_label()) {
    for (auto id = first_; id < end_; ++id) {
      segments.set_entry(id, place_of(id).test);
    }
  }

  void run() {
    const auto given = lanes_.given_lanes();
    out_.store(flow_.shapes().layout() == abi::warp_layout::single ? 1 << given : given, arriving_);
    segments_.begin(own_, out_, first_ == 0 ? body_of(0) : finished_);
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
    }
  }

  block_id first_bystander(block_id id) const {
    const auto& pending = flow_.around(id).pending;
    return pending.empty() ? no_block : pending.front();
  }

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
      lanes_.set_place(step.place);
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
    const auto count_address = lanes_.warp_field(offsetof(warp_state, group_count));
    const auto count = out_.load(out_.integer_type(32), count_address);
    const auto group =
        out_.offset(lanes_.warp_field(offsetof(warp_state, groups)), count * sizeof(parked_group));
    out_.store(lanes_.active(), out_.offset(group, offsetof(parked_group, lanes)));
    out_.store(point, out_.offset(group, offsetof(parked_group, resume_point)));
    out_.store(out_.constant(32, code_.blocks[id].wait_place),
               out_.offset(group, offsetof(parked_group, place)));
    out_.store(out_.constant(8, static_cast<std::uint8_t>(reason)),
               out_.offset(group, offsetof(parked_group, reason)));
    out_.store(count + 1, count_address);
    add_to_mask(lanes_.warp_field(offsetof(warp_state, parked)), lanes_.active());
    out_.jump(test_of(first_bystander(id)));
  }

  void complete_at_once(const ptx::instruction& step, const value& brought) {
    if (code_.checks_bounds) {
      lanes_.pass_operand(0, lanes_.read(step.inputs.back(), 32));
      lanes_.serve({.what = abi::service::note_meeting}, lanes_.active());
    }
    emit_collective(lanes_, step, brought, lanes_.active());
  }

  /// A collective whose members may be elsewhere. If none is, it completes at once.
  void emit_meeting(block_id id) {
    const auto& current = code_.blocks[id];
    const auto& step = current.body.back();
    const auto brought = contribution(lanes_, step);
    const auto partners = lanes_.read(step.inputs.back(), 32);
    auto elsewhere = out_.load(mask_type_, lanes_.warp_field(offsetof(warp_state, parked)));
    for (const auto other : flow_.around(id).pending) {
      elsewhere = elsewhere | out_.load(mask_type_, place_of(other).pending);
    }
    lanes_.enter(id, lanes_.active()); // Both paths need what has been stored so far.
    auto* const apart = out_.new_label();
    out_.expect(equal(nonzero(partners & elsewhere).to_mask() & lanes_.active(), 0), apart);
    complete_at_once(step, brought);
    send_all(id, current.next);

    out_.continue_at(apart);
    publish(offsetof(warp_state, partners), partners);
    publish(offsetof(warp_state, offered), brought.resize(64));
    auto* const resumed = out_.new_label();
    park(id, wait::meeting, resumed);

    out_.continue_at(resumed);
    lanes_.enter(id, lanes_.given_lanes());
    const auto delivered =
        out_.load(out_.lanes_type(64), lanes_.warp_field(offsetof(warp_state, delivered)));
    emit_collective(lanes_, step, delivered.resize(brought.bits()),
                    out_.load(mask_type_, lanes_.warp_field(offsetof(warp_state, met))));
    out_.jump(body_of(current.next));
  }

  void publish(std::size_t member, const value& own) {
    const auto address = lanes_.warp_field(member);
    const auto others = out_.load(out_.lanes_type(own.bits()), address);
    out_.store(select(lanes_.active().to_lanes(), own, others), address);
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
  ir::label finished_;
  /// Of its own blocks, and of the others that it refers to.
  std::map<block_id, place> places_;
};

} // namespace

emitted_function emit_warp_function(LLVMValueRef function, const kernel& code,
                                    abi::warp_layout layout,
                                    const std::function<LLVMValueRef()>& add_segment) {
  whole_function whole{code, divergence(code, layout)};
  segment_table segments(function, code, add_segment);
  for (std::size_t own = 0; own < code.segment_starts.size(); ++own) {
    segment_emitter(whole, segments, own).run();
  }
  segments.finish();
  return {whole.frame.size_bytes(), segments.has_resume_points(), whole.is_lockstep};
}

} // namespace gpubridge::gpu::cpu::codegen
