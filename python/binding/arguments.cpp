#include "python/binding/arguments.hpp"

#include <array>
#include <cmath>
#include <cstring>

#include <fmt/core.h>

#include <gpubridge/gemm_shape.hpp>

#include "client/hosting/untyped.hpp"
#include "messages/argument_check.hpp"

namespace gpubridge::python {

namespace {

using namespace nb::literals;

/// What follows the words that say what a value must be and what it is.
using packed = tl::expected<void, const char*>;

constexpr const char* out_of_range = ", which is outside that range";

packed refuse(const char* detail = "") {
  return tl::unexpected(detail);
}

bool is_integer(dtype type) {
  return type >= dtype::i8 && type <= dtype::u64;
}

template <class T>
void append(bytes& to, const T& value, std::size_t size_bytes = sizeof(T)) {
  const auto raw = std::as_bytes(std::span(&value, 1)).first(size_bytes);
  to.insert(to.end(), raw.begin(), raw.end());
}

packed pack_integer(nb::handle number, dtype type, bytes& to) {
  const auto unused_bits = 64 - (8 * size_of(type));
  if (std::int64_t value = 0; is_signed_integer(type) && nb::try_cast(number, value) &&
                              value >= INT64_MIN >> unused_bits &&
                              value <= INT64_MAX >> unused_bits) {
    append(to, value, size_of(type));
    return {};
  }
  if (std::uint64_t value = 0; !is_signed_integer(type) && nb::try_cast(number, value) &&
                               value <= UINT64_MAX >> unused_bits) {
    append(to, value, size_of(type));
    return {};
  }
  return refuse(out_of_range);
}

/// Gives the value as it was rounded.
double append_real(bytes& to, double value, dtype type) {
  const auto store = [&](auto rounded) {
    append(to, rounded);
    return static_cast<double>(rounded);
  };
  switch (type) {
  case dtype::f16: return store(half::from(value));
  case dtype::bf16: return store(bfloat16::from(value));
  case dtype::f32: return store(static_cast<float>(value));
  default: return store(value);
  }
}

packed pack_floating(nb::handle number, dtype type, bytes& to) {
  if (PyComplex_Check(number.ptr()) && !is_complex(type)) {
    return refuse();
  }
  const auto value = PyComplex_AsCComplex(number.ptr());
  if (PyErr_Occurred() != nullptr) {
    PyErr_Clear();
    return refuse(out_of_range);
  }
  const double real = append_real(to, value.real, part_of(type));
  const double imaginary = is_complex(type) ? append_real(to, value.imag, part_of(type)) : 0;
  if (std::isinf(real) != std::isinf(value.real) ||
      std::isinf(imaginary) != std::isinf(value.imag)) {
    return refuse(out_of_range);
  }
  if (PyLong_Check(number.ptr()) && !number.equal(nb::float_(real))) {
    return refuse(", which that type cannot hold exactly");
  }
  return {};
}

packed pack_number(nb::handle number, dtype type, bytes& to) {
  auto* const object = number.ptr();
  if (type == dtype::boolean && PyBool_Check(object)) {
    append(to, object == Py_True);
    return {};
  }
  if (is_integer(type) && PyLong_Check(object)) {
    return pack_integer(nb::int_(number), type, to);
  }
  const bool is_number = PyLong_Check(object) || PyFloat_Check(object) || PyComplex_Check(object);
  return is_number && is_floating(part_of(type)) ? pack_floating(number, type, to) : refuse();
}

/// Of a number, where the code records its kind and its size but not its type.
dtype type_for(const parameter& wanted, nb::handle given) {
  if (wanted.type != dtype::opaque || !std::has_single_bit(wanted.size_bytes)) {
    return wanted.type;
  }
  if (wanted.kind == parameter_kind::integer && wanted.size_bytes <= 8) {
    const bool is_negative = PyLong_Check(given.ptr()) && nb::borrow(given) < nb::int_(0);
    return static_cast<dtype>(static_cast<int>(is_negative ? dtype::i8 : dtype::u8) +
                              std::countr_zero(wanted.size_bytes));
  }
  if (wanted.kind == parameter_kind::floating && wanted.size_bytes >= 4) {
    return wanted.size_bytes == 4 ? dtype::f32 : dtype::f64;
  }
  if (PyComplex_Check(given.ptr()) && wanted.size_bytes == 2 * size_of(wanted.scalar)) {
    return wanted.scalar == dtype::f32   ? dtype::c64
           : wanted.scalar == dtype::f64 ? dtype::c128
                                         : dtype::opaque;
  }
  return dtype::opaque;
}

packed pack_vector(const nb::tuple& numbers, const parameter& wanted, bytes& to) {
  if (wanted.type != dtype::opaque ||
      numbers.size() * size_of(wanted.scalar) != wanted.size_bytes) {
    return refuse();
  }
  for (const auto each : numbers) {
    if (auto done = pack_number(each, wanted.scalar, to); !done) {
      return done;
    }
  }
  return {};
}

packed pack_for(const parameter& wanted, nb::handle given, typed_value& value) {
  if (wanted.kind == parameter_kind::pointer) {
    return refuse();
  }
  value.type = type_for(wanted, given);
  if (value.type == dtype::opaque && wanted.scalar == dtype::opaque) {
    return refuse("; the compiled code records no type for it, so give a NumPy scalar");
  }
  return nb::isinstance<nb::tuple>(given)
             ? pack_vector(nb::borrow<nb::tuple>(given), wanted, value.bits)
             : pack_number(given, value.type, value.bits);
}

std::string shown(nb::handle given) {
  constexpr std::size_t longest = 80;
  const std::string text = nb::repr(given).c_str();
  return text.size() > longest ? text.substr(0, longest) + "…" : text;
}

nb::int_ integer_in(const typed_value& value) {
  const bool is_negative = is_signed_integer(value.type) && value.bits.back() >= std::byte{0x80};
  std::uint64_t bits = is_negative ? UINT64_MAX : 0;
  std::memcpy(&bits, value.bits.data(), std::min(value.bits.size(), sizeof bits));
  return is_negative ? nb::int_(static_cast<std::int64_t>(bits)) : nb::int_(bits);
}

argument borrowing(const typed_value& value) {
  const auto made = value.type == dtype::opaque ? argument(value.bits, value.pointers)
                                                : argument(value.type, value.bits);
  return value.slot ? client::untyped::as_slot(made, *value.slot) : made;
}

bytes copy_of(const nb::bytes& raw) {
  const auto* const first = static_cast<const std::byte*>(raw.data());
  return {first, first + raw.size()};
}

extent extent_of(const std::vector<std::uint32_t>& sizes) {
  return {sizes.at(0), sizes.at(1), sizes.at(2)};
}

} // namespace

dtype dtype_named(const std::string& name) {
  return parse_dtype(name).value_or(dtype::opaque);
}

reduce_op operation_named(const std::string& name) {
  constexpr std::array names{"sum", "min", "max", "mean", "argmin", "argmax", "product"};
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) {
    raise(errc::invalid_argument,
          fmt::format("'{}' is not sum, min, max, mean, argmin, argmax or product", name));
  }
  return static_cast<reduce_op>(found - names.begin());
}

nb::object number_of(const scalar& number) {
  if (is_complex(number.type)) {
    return nb::steal(PyComplex_FromDoubles(number.as<double>(), number.imaginary));
  }
  if (number.type == dtype::boolean) {
    return nb::bool_(number.as<bool>());
  }
  return std::visit([](auto value) { return nb::cast(value); }, number.value);
}

typed_value value_for(const signature& kernel, std::size_t index, nb::handle given) {
  const auto& wanted = kernel.parameters[index];
  if (nb::isinstance<typed_value>(given)) {
    const auto& own = nb::cast<const typed_value&>(given);
    // NumPy makes an int64 of any count.
    const bool converts = is_integer(own.type) && is_integer(wanted.type) && !own.slot &&
                          wanted.kind != parameter_kind::pointer;
    return converts ? value_for(kernel, index, integer_in(own)) : own;
  }
  typed_value value;
  if (const auto done = pack_for(wanted, given, value); !done) {
    raise(errc::argument_mismatch,
          fmt::format("argument {} of {} must be {}, but is {}{}", index + 1, kernel.code.name(),
                      messages::describe(wanted), shown(given), done.error()));
  }
  return value;
}

void check_count(const signature& kernel, std::size_t given) {
  if (given != kernel.parameters.size()) {
    throw bad_result(messages::wrong_count(kernel.code.name(), kernel.parameters, given));
  }
}

argument argument_of(nb::handle given) {
  if (nb::isinstance<any_buffer>(given)) {
    return nb::cast<const any_buffer&>(given);
  }
  if (nb::isinstance<typed_value>(given)) {
    return borrowing(nb::cast<const typed_value&>(given));
  }
  if (!given.is_none()) {
    raise(errc::argument_mismatch,
          fmt::format("no type is known for {} here, so give a NumPy scalar", shown(given)));
  }
  return nullptr;
}

argument_list::argument_list(const nb::list& given) {
  for (const auto each : given) {
    all_.push_back(argument_of(each));
  }
}

argument_list::argument_list(const signature& kernel, const nb::list& given) {
  check_count(kernel, given.size());
  converted_.reserve(given.size());
  all_.reserve(given.size());
  for (const auto each : given) {
    all_.push_back(each.is_none() || nb::isinstance<any_buffer>(each)
                       ? argument_of(each)
                       : borrowing(converted_.emplace_back(value_for(kernel, all_.size(), each))));
  }
}

void bind_arguments(nb::module_& module) {
  nb::class_<any_buffer>(module, "Buffer")
      .def_prop_ro("type", [](const any_buffer& self) { return text_of(to_string(self.type())); })
      .def_prop_ro("size_bytes", &any_buffer::size_bytes)
      .def("ready", [](const any_buffer& self) { return pending(self.ready()); })
      .def("slice_bytes", &any_buffer::slice_bytes)
      .def("reinterpret", [](const any_buffer& self, const std::string& type) {
        return self.reinterpret(dtype_named(type));
      });

  nb::class_<typed_value>(module, "Value")
      .def(
          "__init__",
          [](typed_value* self, const std::string& type, const nb::bytes& bits,
             std::optional<std::uint32_t> slot) {
            new (self) typed_value{dtype_named(type), copy_of(bits), {}, slot};
          },
          "type"_a, "bits"_a, "slot"_a = nb::none())
      .def("point", [](typed_value& self, std::uint64_t offset_bytes, const any_buffer& target) {
        self.pointers.push_back({offset_bytes, target});
      });

  const nb::class_<signature> opaque_signature(module, "Signature");
  nb::class_<launch_shape>(module, "Shape")
      .def("__init__",
           [](launch_shape* self, std::uint64_t threads, std::uint32_t shared_bytes) {
             new (self) launch_shape(over(threads, shared_bytes));
           })
      .def("__init__", [](launch_shape* self, const std::vector<std::uint32_t>& grid,
                          const std::vector<std::uint32_t>& block,
                          const std::vector<std::uint32_t>& cluster, std::uint32_t shared_bytes) {
        new (self)
            launch_shape{extent_of(grid), extent_of(block), shared_bytes, {}, extent_of(cluster)};
      });

  module.def("pack_number", [](nb::handle number, const std::string& type) {
    bytes bits;
    if (const auto done = pack_number(number, dtype_named(type), bits); !done) {
      raise(errc::argument_mismatch,
            fmt::format("the value must be {}, but is {}{}", type, shown(number), done.error()));
    }
    return nb::bytes(bits.data(), bits.size());
  });

  module.def("gemm_shape",
             [](std::uint64_t m, std::uint64_t n, std::uint64_t k, std::uint32_t transpose_a,
                std::uint32_t transpose_b, std::uint64_t batch, bool shares_a, bool shares_b) {
               const gemm_shape shape{.m = m,
                                      .n = n,
                                      .k = k,
                                      .transpose_a = transpose{transpose_a},
                                      .transpose_b = transpose{transpose_b},
                                      .batch = batch,
                                      .stride_a = shares_a ? 0 : gemm_shape::packed,
                                      .stride_b = shares_b ? 0 : gemm_shape::packed};
               return typed_value{dtype::opaque, detail::bytes_of(shape)};
             });
}

} // namespace gpubridge::python
