#include "actors/transfer/combination.hpp"

#include <cstring>

#include "actors/transfer/arithmetic.hpp"
#include "messages/chunk_memory.hpp"
#include "os/float_environment.hpp"

namespace gpubridge::actors {

namespace {

using messages::combiner;
using namespace arithmetic;

/// The data may have any alignment.
template <class T>
T element(const std::byte* data, std::size_t index) {
  T value{};
  std::memcpy(static_cast<void*>(&value), data + (index * sizeof(T)), sizeof(T));
  return value;
}

template <class Make>
shared_bytes generate(std::size_t count, Make make) {
  constexpr std::size_t width = sizeof(make(0));
  const auto storage = messages::allocate_chunk(count * width);
  std::byte* const to = storage.get();
  const os::default_float_environment rounding;
  for (std::size_t index = 0; index < count; ++index) {
    const auto value = make(index);
    std::memcpy(to + (index * width), &value, width);
  }
  return {storage, {to, count * width}};
}

template <class From, class Convert>
shared_bytes converted(const shared_bytes& elements, Convert convert) {
  return generate(elements.size() / sizeof(From),
                  [convert, data = elements.span().data()](std::size_t index) {
                    return convert(element<From>(data, index));
                  });
}

template <rule Rule, class Stored>
shared_bytes all_combined(const shared_bytes& left, const shared_bytes& right) {
  return generate(left.size() / sizeof(Stored), [one = left.span().data(),
                                                 other = right.span().data()](std::size_t index) {
    return combined<Rule>(element<Stored>(one, index), element<Stored>(other, index));
  });
}

/// Calls `visit` with a value of the real type.
template <class Visit>
shared_bytes with_real_type(dtype type, Visit visit) {
  switch (type) {
  case dtype::i8: return visit(std::int8_t{});
  case dtype::i16: return visit(std::int16_t{});
  case dtype::i32: return visit(std::int32_t{});
  case dtype::i64: return visit(std::int64_t{});
  case dtype::u8: return visit(std::uint8_t{});
  case dtype::u16: return visit(std::uint16_t{});
  case dtype::u32: return visit(std::uint32_t{});
  case dtype::u64: return visit(std::uint64_t{});
  case dtype::f16: return visit(stored_half{});
  case dtype::bf16: return visit(stored_bfloat16{});
  case dtype::f32: return visit(0.0F);
  default: return visit(0.0);
  }
}

} // namespace

shared_bytes combination::begin(const shared_bytes& elements) const {
  if (op != combiner::mean || part_of(type) == dtype::f32 || part_of(type) == dtype::f64) {
    return elements;
  }
  return with_real_type(type, [&]<class Stored>(Stored) {
    // NOLINTNEXTLINE(bugprone-signed-char-misuse): they are numbers.
    return converted<Stored>(elements,
                             [](Stored each) -> widened<Stored> { return value_of(each); });
  });
}

shared_bytes combination::combine(const shared_bytes& left, const shared_bytes& right) const {
  if (type == dtype::boolean) {
    return op == combiner::min || op == combiner::product
               ? all_combined<rule::min, stored_bool>(left, right)
               : all_combined<rule::max, stored_bool>(left, right);
  }
  if (is_complex(type) && op == combiner::product) {
    return type == dtype::c64 ? all_combined<rule::product, complex_number<float>>(left, right)
                              : all_combined<rule::product, complex_number<double>>(left, right);
  }
  return with_real_type(part_of(type), [&]<class Stored>(Stored) {
    switch (op) {
    case combiner::min: return all_combined<rule::min, Stored>(left, right);
    case combiner::max: return all_combined<rule::max, Stored>(left, right);
    case combiner::product: return all_combined<rule::product, Stored>(left, right);
    case combiner::mean: return all_combined<rule::sum, widened<Stored>>(left, right);
    default: return all_combined<rule::sum, Stored>(left, right);
    }
  });
}

shared_bytes combination::conclude(const shared_bytes& partial) const {
  if (op != combiner::mean) {
    return partial;
  }
  return with_real_type(part_of(type), [&]<class Stored>(Stored) {
    return converted<widened<Stored>>(partial, [count = members](widened<Stored> total) {
      return mean_of<Stored>(total, count);
    });
  });
}

} // namespace gpubridge::actors
