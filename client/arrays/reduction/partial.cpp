#include "client/arrays/reduction/partial.hpp"

#include <bit>
#include <cmath>

#include <fmt/format.h>

namespace gpubridge::client {

namespace {

double as_double(std::uint64_t bits) {
  return std::bit_cast<double>(bits);
}

std::uint64_t sum_of_doubles(std::uint64_t left, std::uint64_t right) {
  return std::bit_cast<std::uint64_t>(as_double(left) + as_double(right));
}

__extension__ using wide_integer = __int128;

template <class Integer>
result<scalar> fitted(const partial& total) {
  const auto exact = (wide_integer{static_cast<std::int64_t>(total.more_bits)} << 64U) + total.bits;
  if (exact != static_cast<Integer>(exact)) {
    return fail(errc::out_of_range,
                fmt::format("the sum, {}, does not fit {}; the map 'double(x)' gives it rounded",
                            exact, to_string(dtype_of<Integer>)));
  }
  return scalar{dtype_of<Integer>, static_cast<Integer>(exact)};
}

bool is_less(std::uint64_t left, std::uint64_t right, number_kind kind) {
  switch (kind) {
  case number_kind::floating: return as_double(left) < as_double(right);
  case number_kind::unsigned_integer: return left < right;
  default: return static_cast<std::int64_t>(left) < static_cast<std::int64_t>(right);
  }
}

bool is_nan(const partial& tile) {
  return tile.kind == number_kind::floating && std::isnan(as_double(tile.bits));
}

dtype sized(dtype narrowest, std::size_t size_bytes) {
  return static_cast<dtype>(static_cast<int>(narrowest) + std::countr_zero(size_bytes));
}

} // namespace

std::uint64_t subtree_at(std::uint64_t first, std::uint64_t end) {
  const auto fits = std::bit_floor(end - first);
  return std::uint64_t{1} << std::countr_zero(first | fits);
}

void tile_combiner::add(const subtree& next) {
  if (tiles_ == 0) {
    chosen_ = next.combined;
  }
  if (is_sum()) {
    auto total = next.combined;
    for (auto carries = std::countr_one(tiles_ / next.tiles); carries > 0; --carries) {
      total = plus(subtrees_.back(), total);
      subtrees_.pop_back();
    }
    subtrees_.push_back(total);
  } else {
    choose(next.combined);
  }
  tiles_ += next.tiles;
}

void tile_combiner::add(std::span<const partial> tiles) {
  for (const auto& tile : tiles) {
    add(subtree{tile});
  }
}

partial tile_combiner::plus(const partial& left, const partial& right) const {
  if (op_ == reduce_op::mean || chosen_.kind == number_kind::floating ||
      chosen_.kind == number_kind::complex) {
    return {sum_of_doubles(left.bits, right.bits), sum_of_doubles(left.more_bits, right.more_bits)};
  }
  const auto lower = left.bits + right.bits;
  return {lower, left.more_bits + right.more_bits + (lower < left.bits ? 1 : 0)};
}

void tile_combiner::choose(const partial& tile) {
  const bool wins = op_ == reduce_op::min || op_ == reduce_op::argmin
                        ? is_less(tile.bits, chosen_.bits, tile.kind)
                        : is_less(chosen_.bits, tile.bits, tile.kind);
  if (wins || (is_nan(tile) && !is_nan(chosen_))) {
    chosen_ = tile;
    chosen_tile_ = tiles_;
  }
}

result<scalar> tile_combiner::total_of(std::uint64_t elements) const {
  partial total;
  for (auto left = subtrees_.size(); left > 0; --left) {
    total = plus(subtrees_[left - 1], total);
  }
  const double divisor = op_ == reduce_op::mean ? static_cast<double>(elements) : 1;
  if (chosen_.kind == number_kind::complex) {
    return scalar{dtype::c128, as_double(total.bits) / divisor,
                  as_double(total.more_bits) / divisor};
  }
  if (op_ == reduce_op::mean || chosen_.kind == number_kind::floating) {
    return scalar{dtype::f64, as_double(total.bits) / divisor};
  }
  return chosen_.kind == number_kind::unsigned_integer ? fitted<std::uint64_t>(total)
                                                       : fitted<std::int64_t>(total);
}

result<scalar> tile_combiner::finish(std::uint64_t elements) const {
  if (is_sum()) {
    return total_of(elements);
  }
  if (elements == 0) {
    return fail(errc::invalid_argument, "an empty array has no least or greatest element");
  }
  if (op_ == reduce_op::argmin || op_ == reduce_op::argmax) {
    const auto tile = chosen_tile_ + chosen_.more_bits;
    return scalar{dtype::u64, (tile * (tile_bytes / size_of(element_))) + chosen_.index};
  }
  return chosen_value();
}

scalar tile_combiner::chosen_value() const {
  const auto bits = chosen_.bits;
  const std::size_t size_bytes = chosen_.size_bytes;
  switch (chosen_.kind) {
  case number_kind::floating:
    return {mapped_ ? sized(dtype::f16, size_bytes / 2) : element_, as_double(bits)};
  case number_kind::unsigned_integer: return {sized(dtype::u8, size_bytes), bits};
  case number_kind::signed_integer:
    return {sized(dtype::i8, size_bytes), static_cast<std::int64_t>(bits)};
  default: return {dtype::boolean, static_cast<std::int64_t>(bits)};
  }
}

} // namespace gpubridge::client
