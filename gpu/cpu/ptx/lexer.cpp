#include "gpu/cpu/ptx/lexer.hpp"

#include <algorithm>
#include <bit>

#include "os/text.hpp"

namespace gpubridge::gpu::cpu::ptx {
namespace {

std::optional<std::uint64_t> parse_integer(std::string_view text) {
  if (text.ends_with('U')) {
    text.remove_suffix(1);
  }
  switch (ptx_tokens::radix_letter(text)) {
  case 'x': return whole_number<std::uint64_t>(text.substr(2), 16);
  case 'b': return whole_number<std::uint64_t>(text.substr(2), 2);
  default: return whole_number<std::uint64_t>(text, text.starts_with('0') ? 8 : 10);
  }
}

std::optional<operand> parse_literal(std::string_view text, bool negative) {
  const auto make = [](operand::form is, std::uint64_t bits) {
    return operand{is, 0, static_cast<std::int64_t>(bits)};
  };
  const std::uint64_t sign = negative ? 1 : 0;
  if (const char letter = ptx_tokens::radix_letter(text); letter == 'f' || letter == 'd') {
    const auto bits = whole_number<std::uint64_t>(text.substr(2), 16);
    if (!bits) {
      return std::nullopt;
    }
    return letter == 'f' ? make(operand::form::immediate, *bits ^ (sign << 31))
                         : make(operand::form::real, *bits ^ (sign << 63));
  }
  if (const auto whole = parse_integer(text)) {
    return make(operand::form::immediate, negative ? 0 - *whole : *whole);
  }
  if (const auto real = whole_number<double>(text);
      real && text.find_first_of(".eE") < text.size()) {
    return make(operand::form::real, std::bit_cast<std::uint64_t>(*real) ^ (sign << 63));
  }
  return std::nullopt;
}

} // namespace

lexer::lexer(std::string_view text) : start_(text.data()), tokens_(text) {
  advance();
}

bool lexer::at_name() const {
  return ptx_tokens::is_name(token_);
}

std::string_view lexer::take() {
  const auto token = token_;
  advance();
  return token;
}

bool lexer::accept(std::string_view token) {
  if (token_ != token) {
    return false;
  }
  advance();
  return true;
}

void lexer::expect(std::string_view token) {
  if (!accept(token)) {
    complain_expected('\'' + std::string(token) + '\'');
  }
}

bool lexer::before(std::string_view closer) {
  if (!at_end() && token_ != closer) {
    return true;
  }
  expect(closer);
  return false;
}

std::string_view lexer::take_name() {
  if (!at_name()) {
    complain_expected("a name");
    return "?";
  }
  return take();
}

operand lexer::take_literal() {
  const bool negative = accept("-");
  const auto literal = parse_literal(token_, negative);
  if (!literal) {
    complain_expected("a number");
  }
  advance();
  return literal.value_or(operand::of_immediate(0));
}

std::uint64_t lexer::take_count(std::uint64_t limit) {
  const auto count = parse_integer(token_);
  if (!count || *count > limit) {
    complain_expected("a count up to " + std::to_string(limit));
    return 0;
  }
  advance();
  return *count;
}

std::int64_t lexer::take_offset() {
  return accept("+") || token_ == "-" ? take_literal().value : 0;
}

void lexer::skip_past(std::string_view token) {
  while (before(token)) {
    advance();
  }
}

void lexer::complain(const std::string& message) {
  if (!failure_) {
    const auto line = 1 + std::count(start_, tokens_.position() - token_.size(), '\n');
    failure_ =
        fail(errc::compile_failed, "PTX line " + std::to_string(line) + ": " + message).value();
  }
  tokens_ = ptx_tokens({});
  token_ = {};
}

void lexer::complain_expected(std::string_view wanted) {
  constexpr std::size_t shown = 40;
  complain("expected " + std::string(wanted) + " but found " +
           (at_end() ? "the end" : '\'' + std::string(token_.substr(0, shown)) + '\''));
}

} // namespace gpubridge::gpu::cpu::ptx
