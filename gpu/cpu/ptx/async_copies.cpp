// An asynchronous copy is done at once, which leaves nothing to commit or to wait for.
//
// An mbarrier has its expected arrivals in the low word and its phase in the top bit. The 31 bits
// between count up from minus the pending arrivals, so that the last one carries into the phase.

#include "gpu/cpu/ptx/expansion.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

constexpr std::int64_t counter_mask = 0x7fff'ffff;

void copy_bytes(expansion& out, const operand& to, const operand& from, const operand& count) {
  const auto again = out.new_label();
  const auto done = out.new_label();
  const auto index = out.compute("mov.u32", {0});
  out.place_label(again);
  out.branch(done, out.compute("setp.ge.u32", {index, count}));
  const auto byte = out.new_register(16);
  out.add("ld.global.u8", {byte}, {out.compute("mad.wide.u32", {index, 1, from})});
  out.add("st.shared.u8", {}, {out.compute("mad.wide.u32", {index, 1, to}), byte});
  out.add("add.u32", {index}, {index, 1});
  out.branch(again);
  out.place_label(done);
}

/// The counter at the start of a phase, in its place.
operand counter_for(expansion& out, const operand& expected) {
  const auto counter = out.compute("and.b64", {out.compute("neg.s64", {expected}), counter_mask});
  return out.compute("shl.b64", {counter, 32});
}

/// Gives the barrier's state from before.
operand add_to_barrier(expansion& out, const operand& barrier, const term& added) {
  const auto before = out.new_register(64);
  out.add("atom.acq_rel.cta.add.u64", {before}, {barrier, added}).where = out.original().where;
  return before;
}

operand arrive(expansion& out, const operand& barrier, const term& count, bool drops) {
  const auto arrivals = out.compute("cvt.u64.u32", {count});
  const auto counted = out.compute("shl.b64", {arrivals, 32});
  const auto added = drops ? out.compute("sub.s64", {counted, arrivals}) : counted;
  const auto before = add_to_barrier(out, barrier, added);
  const auto after = out.compute("add.s64", {before, added});
  const auto completes = out.compute("setp.lt.s64", {out.compute("xor.b64", {before, after}), 0});
  add_to_barrier(out, barrier, out.compute("selp.b64", {counter_for(out, after), 0, completes}));
  return before;
}

} // namespace

verdict expand_async_copy(expansion& out) {
  const auto size_bytes = out[2].is_immediate() ? out[2].value : 0;
  const auto operands = out.operand_count() - (out.has("L2::cache_hint") ? 1 : 0);
  if ((size_bytes != 4 && size_bytes != 8 && size_bytes != 16) || operands > 4) {
    return verdict::bad_operands;
  }
  const auto to = out.address(0, space::shared);
  const auto from = out.address(1, space::global);
  const auto words = out.new_words(static_cast<std::size_t>(size_bytes / 4));
  // The bytes to read, or whether to read none. Zeros stand in for the rest.
  const auto& limit = out[operands > 3 ? 3 : 2];
  if (limit.is_immediate() && limit.value >= size_bytes) {
    out.load(space::global, from, words);
    out.store(space::shared, to, words);
    return verdict::expanded;
  }
  const auto is_whole = out.is_predicate(limit) ? negation_of(limit)
                                                : out.compute("setp.ge.u32", {limit, size_bytes});
  for (const auto& word : words) {
    out.add("mov.b32", {word}, {0});
  }
  out.load(space::global, from, words).guard = is_whole;
  out.store(space::shared, to, words);
  if (!out.is_predicate(limit)) {
    copy_bytes(out, to, from, out.compute("selp.u32", {0, limit, is_whole}));
  }
  return verdict::expanded;
}

/// Without `.noinc`, the arrival is one that was not expected, and only publishes the copies.
verdict expand_copy_arrival(expansion& out) {
  const auto barrier = out.address(0, out.original().where);
  if (out.has("noinc")) {
    arrive(out, barrier, 1, false);
  } else {
    add_to_barrier(out, barrier, 0);
  }
  return verdict::expanded;
}

verdict expand_mbarrier_init(expansion& out) {
  const auto where = out.original().where;
  const auto barrier = out.address(0, where);
  const auto expected = out.compute("cvt.u64.u32", {out[1]});
  const auto state = out.compute("or.b64", {counter_for(out, expected), expected});
  out.add("st.b64", {}, {barrier, state}).where = where;
  return verdict::expanded;
}

verdict expand_mbarrier_arrival(expansion& out) {
  const auto count = out.operand_count() > 2 ? term(out[2]) : term(1);
  const auto barrier = out.address(1, out.original().where);
  out.add("mov.b64", {out[0]}, {arrive(out, barrier, count, out.has("arrive_drop"))});
  return verdict::expanded;
}

/// The loop around it yields, as does any whose end depends on an acquiring load.
verdict expand_mbarrier_test(expansion& out) {
  const auto where = out.original().where;
  const auto state = out.new_register(64);
  out.add("ld.acquire.cta.b64", {state}, {out.address(1, where)}).where = where;
  const auto awaited = out.has("parity")
                           ? out.compute("shl.b64", {out.compute("cvt.u64.u32", {out[2]}), 63})
                           : out[2];
  out.add("setp.lt.s64", {out[0]}, {out.compute("xor.b64", {state, awaited}), 0});
  return verdict::expanded;
}

verdict expand_pending_count(expansion& out) {
  const auto counter = out.compute("cvt.u32.u64", {out.compute("shr.u64", {out[1], 32})});
  out.add("and.b32", {out[0]}, {out.compute("neg.s32", {counter}), counter_mask});
  return verdict::expanded;
}

} // namespace gpubridge::gpu::cpu::ptx
