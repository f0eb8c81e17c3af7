// The video instructions pick parts of their operands, widen them, and put the results back into
// parts of a word. Here all of them work in 64 bits, where nothing overflows.

#include "gpu/cpu/ptx/expansion.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

/// Bits of a register.
struct field {
  unsigned position = 0;
  unsigned bits = 32;
};

struct signs {
  bool d;
  bool a;
  bool b;
};

/// `vset` has no type for its result, which is unsigned.
std::optional<signs> signs_of(const expansion& out) {
  std::vector<bool> found(out.original().name().starts_with("vset") ? 1 : 0);
  for (const auto modifier : out.modifiers()) {
    if (modifier.ends_with("32")) {
      found.push_back(modifier == "s32");
    }
  }
  return found.size() == 3 ? std::optional(signs{found[0], found[1], found[2]}) : std::nullopt;
}

/// The fields that a selector such as `b3210` names, the last first; none if one ends past `limit`.
std::vector<field> fields_of(std::string_view selector, unsigned limit) {
  const unsigned bits = selector[0] == 'b' ? 8 : 16;
  std::vector<field> found;
  for (; selector.size() > 1; selector.remove_suffix(1)) {
    found.push_back({static_cast<unsigned>(selector.back() - '0') * bits, bits});
    if (found.back().position >= limit) {
      return {};
    }
  }
  return found;
}

/// The fields of d, a and b in a scalar instruction.
std::optional<std::array<field, 3>> scalar_fields(const expansion& out) {
  std::array<field, 3> found;
  for (std::size_t i = 0; i < found.size(); ++i) {
    if (const auto selector = out.written(i).selector; !selector.empty()) {
      const auto named = fields_of(selector, 32);
      if (named.size() != 1) {
        return std::nullopt;
      }
      found[i] = named[0];
    }
  }
  return found;
}

operand extract(expansion& out, const operand& source, field part, bool is_signed) {
  return out.compute(is_signed ? "bfe.s64" : "bfe.u64", {source, part.position, part.bits});
}

operand read(expansion& out, std::size_t index, field part, bool is_signed) {
  return extract(out, out.compute("cvt.u64.u32", {out[index]}), part, is_signed);
}

operand saturate(expansion& out, const operand& number, unsigned bits, bool is_signed) {
  const auto end = std::int64_t{1} << (is_signed ? bits - 1 : bits);
  return out.compute("min.s64", {out.compute("max.s64", {number, is_signed ? -end : 0}), end - 1});
}

std::optional<operand> compare(expansion& out, const operand& a, const operand& b) {
  for (const std::string_view test :
       {"setp.eq.s64", "setp.ne.s64", "setp.lt.s64", "setp.le.s64", "setp.gt.s64", "setp.ge.s64"}) {
    if (out.has(test.substr(5, 2))) {
      return out.compute("selp.s64", {1, 0, out.compute(test, {a, b})});
    }
  }
  return std::nullopt;
}

operand shift(expansion& out, const operand& a, const operand& b) {
  const auto count =
      out.has("clamp") ? out.compute("min.u64", {b, 32}) : out.compute("and.b64", {b, 31});
  if (out.original().name() == "vshr") {
    return out.compute("shr.s64", {a, count});
  }
  // The intermediate result has 34 bits.
  return extract(out, out.compute("shl.b64", {a, count}), {0, 34}, true);
}

/// Halves go away from zero.
operand average(expansion& out, const operand& a, const operand& b) {
  const auto sum = out.compute("add.s64", {a, b});
  const auto up = out.compute("selp.s64", {1, 0, out.compute("setp.ge.s64", {sum, 0})});
  return out.compute("shr.s64", {out.compute("add.s64", {sum, up}), 1});
}

std::optional<operand> operate(expansion& out, const operand& a, const operand& b) {
  const auto name = out.original().name().substr(1, 3);
  for (const std::string_view plain : {"add.s64", "sub.s64", "min.s64", "max.s64"}) {
    if (plain.starts_with(name)) {
      return out.compute(plain, {a, b});
    }
  }
  if (name == "set") {
    return compare(out, a, b);
  }
  if (name == "abs") {
    return out.compute("abs.s64", {out.compute("sub.s64", {a, b})});
  }
  return name == "avr" ? average(out, a, b) : shift(out, a, b);
}

verdict finish(expansion& out, const operand& result) {
  out.add("cvt.u32.u64", {out[0]}, {result});
  return verdict::expanded;
}

} // namespace

verdict expand_scalar_video(expansion& out) {
  const auto sign = signs_of(out);
  const auto fields = scalar_fields(out);
  if (!sign) {
    return verdict::unsupported;
  }
  const bool combines = out.has("add") || out.has("min") || out.has("max");
  const bool merges = !out.written(0).selector.empty();
  if (!fields || out.operand_count() != (combines || merges ? 4 : 3)) {
    return verdict::bad_operands;
  }
  const auto [d, a_part, b_part] = *fields;
  const auto a = read(out, 1, a_part, sign->a);
  const auto exact = operate(out, a, read(out, 2, b_part, sign->b));
  if (!exact) {
    return verdict::unsupported;
  }
  const auto result = out.has("sat") ? saturate(out, *exact, d.bits, sign->d) : *exact;
  if (!combines && !merges) {
    return finish(out, result);
  }
  const auto c = read(out, 3, {}, sign->d);
  if (merges) {
    return finish(out, out.compute("bfi.b64", {result, c, d.position, d.bits}));
  }
  const auto* const second = out.has("add") ? "add.s64" : out.has("min") ? "min.s64" : "max.s64";
  return finish(out, out.compute(second, {extract(out, result, {0, 33}, true), c}));
}

verdict expand_simd_video(expansion& out) {
  const auto sign = signs_of(out);
  if (!sign) {
    return verdict::unsupported;
  }
  const bool in_bytes = out.original().name().ends_with('4');
  const auto chosen = [&](std::size_t index, std::string_view usual, unsigned limit) {
    const auto selector = out.written(index).selector.empty() ? usual : out.written(index).selector;
    return selector[0] == usual[0] ? fields_of(selector, limit) : std::vector<field>();
  };
  const auto d = chosen(0, in_bytes ? "b3210" : "h10", 32);
  const auto a_parts = chosen(1, in_bytes ? "b3210" : "h10", 64);
  const auto b_parts = chosen(2, in_bytes ? "b7654" : "h32", 64);
  if (d.empty() || a_parts.size() != (in_bytes ? 4 : 2) || b_parts.size() != a_parts.size()) {
    return verdict::bad_operands;
  }
  const auto both = out.compute("mov.b64", {out[1], out[2]});
  auto result = out.compute("cvt.u64.u32", {out[3]});
  for (const auto [position, bits] : d) {
    const auto a = extract(out, both, a_parts[position / bits], sign->a);
    const auto exact = operate(out, a, extract(out, both, b_parts[position / bits], sign->b));
    if (!exact) {
      return verdict::unsupported;
    }
    const auto part = out.has("sat") ? saturate(out, *exact, bits, sign->d) : *exact;
    result = out.has("add") ? out.compute("add.s64", {result, part})
                            : out.compute("bfi.b64", {part, result, position, bits});
  }
  return finish(out, result);
}

verdict expand_vmad(expansion& out) {
  const auto sign = signs_of(out);
  const auto fields = scalar_fields(out);
  if (!sign || !fields) {
    return sign ? verdict::bad_operands : verdict::unsupported;
  }
  const bool negates = out.written(1).minus != out.written(2).minus;
  const bool subtracts = out.written(3).minus;
  const bool is_signed = sign->a || sign->b || negates || subtracts;
  const auto a = read(out, 1, (*fields)[1], sign->a);
  auto sum = out.compute("mul.lo.s64", {a, read(out, 2, (*fields)[2], sign->b)});
  if (out.has("sat") && !sign->a && !sign->b) {
    // A larger product saturates too, but would pass for a negative one.
    sum = out.compute("min.u64", {sum, std::int64_t{1} << 62});
  }
  sum = negates ? out.compute("neg.s64", {sum}) : sum;
  sum = out.compute(subtracts ? "sub.s64" : "add.s64", {sum, read(out, 3, {}, is_signed)});
  sum = out.compute("add.s64", {sum, out.has("po") ? 1 : 0});
  sum = out.compute("shr.s64", {sum, out.has("shr7") ? 7 : out.has("shr15") ? 15 : 0});
  return finish(out, out.has("sat") ? saturate(out, sum, 32, is_signed) : sum);
}

} // namespace gpubridge::gpu::cpu::ptx
