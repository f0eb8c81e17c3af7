#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

#include <gpubridge/error.hpp>

#include "gpu/cpu/ptx/syntax.hpp"
#include "gpu/ptx_tokens.hpp"

namespace gpubridge::gpu::cpu::ptx {

/// A parser's place among the tokens of PTX.
///
/// The first complaint is kept and ends the input, so a parser needs no error paths of its own:
/// its loops just stop at the end.
class lexer {
public:
  explicit lexer(std::string_view text);

  bool at_end() const { return token_.empty(); }
  std::string_view peek() const { return token_; }
  bool at_name() const;
  bool at_directive() const { return token_.starts_with('.'); }

  std::string_view take();
  bool accept(std::string_view token);
  void expect(std::string_view token);
  /// Whether a list goes on: it takes `closer` if that comes next, and complains at the end.
  bool before(std::string_view closer);

  std::string_view take_name();
  /// An integer or floating-point constant, with its sign.
  operand take_literal();
  /// An integer from 0 to `limit`.
  std::uint64_t take_count(std::uint64_t limit);
  /// Any `+4` or `+-4` that comes next.
  std::int64_t take_offset();

  void skip_past(std::string_view token);

  void complain(const std::string& message);
  /// Complains that the next token is not `wanted`.
  void complain_expected(std::string_view wanted);
  const std::optional<error>& failure() const { return failure_; }

private:
  void advance() { token_ = tokens_.next(); }

  const char* start_;
  ptx_tokens tokens_;
  std::string_view token_;
  std::optional<error> failure_;
};

} // namespace gpubridge::gpu::cpu::ptx
