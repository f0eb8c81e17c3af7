// Calls to grains, and topics. Their values are JSON's, and travel as CBOR.

#include <fmt/core.h>
#include <nanobind/ndarray.h>

#include <gpubridge/detail/grain_buffers.hpp>
#include <gpubridge/topic.hpp>

#include "python/binding/interpreter.hpp"

namespace gpubridge::python {

namespace {

using nlohmann::json;
using namespace nb::literals;

using vector_view = nb::ndarray<nb::ro, nb::ndim<1>, nb::c_contig, nb::device::cpu>;

/// As a `std::vector<T>` travels, if it is one of these.
template <class... T>
std::optional<json> typed_array_of(const vector_view& array) {
  std::optional<std::uint64_t> tag;
  ((tag = array.dtype() == nb::dtype<T>() ? detail::typed_array_tag<T>() : tag), ...);
  if (!tag) {
    return std::nullopt;
  }
  const auto* const first = static_cast<const std::uint8_t*>(array.data());
  return json::binary({first, first + array.nbytes()}, *tag);
}

std::optional<json> typed_array_of(nb::handle value) {
  vector_view array;
  return nb::try_cast(value, array, false)
             ? typed_array_of<std::uint8_t, std::int8_t, std::uint16_t, std::int16_t, std::uint32_t,
                              std::int32_t, std::uint64_t, std::int64_t, float, double>(array)
             : std::nullopt;
}

std::string utf8_of(nb::handle text) {
  Py_ssize_t size = 0;
  const char* const first = PyUnicode_AsUTF8AndSize(text.ptr(), &size);
  if (first == nullptr) {
    throw nb::python_error();
  }
  return {first, first + size};
}

json integer_of(const nb::int_& number) {
  if (std::uint64_t value = 0; nb::try_cast(number, value)) {
    return value;
  }
  if (std::int64_t value = 0; nb::try_cast(number, value)) {
    return value;
  }
  raise(errc::argument_mismatch, "an integer has over 64 bits");
}

json json_of(nb::handle value, unsigned depth = 0) {
  if (depth > max_json_depth) {
    raise(errc::limit_exceeded,
          fmt::format("a value nests deeper than the limit of {}", max_json_depth));
  }
  auto* const object = value.ptr();
  if (value.is_none() || PyBool_Check(object)) {
    return value.is_none() ? json() : json(object == Py_True);
  }
  if (PyLong_Check(object)) {
    return integer_of(nb::int_(value));
  }
  if (PyFloat_Check(object)) {
    return PyFloat_AsDouble(object);
  }
  if (PyUnicode_Check(object)) {
    return utf8_of(value);
  }
  if (PyList_Check(object) || PyTuple_Check(object)) {
    auto list = json::array();
    for (const auto each : value) {
      list.push_back(json_of(each, depth + 1));
    }
    return list;
  }
  if (PyDict_Check(object)) {
    auto members = json::object();
    for (const auto [key, each] : nb::borrow<nb::dict>(value)) {
      if (!PyUnicode_Check(key.ptr())) {
        raise(errc::argument_mismatch,
              fmt::format("a dict's keys must be str, not {}", nb::inst_name(key).c_str()));
      }
      members[utf8_of(key)] = json_of(each, depth + 1);
    }
    return members;
  }
  if (auto packed = typed_array_of(value)) {
    return std::move(*packed);
  }
  if (nb::hasattr(value, "tolist")) {
    // NumPy's long double stays what it is.
    if (const nb::object plain = value.attr("tolist")(); !plain.type().is(value.type())) {
      return json_of(plain, depth + 1);
    }
  }
  raise(errc::argument_mismatch,
        fmt::format("a {} cannot be sent; give numbers, text, lists, dicts "
                    "or arrays",
                    nb::inst_name(value).c_str()));
}

nb::object object_of(const json& value) {
  switch (value.type()) {
  case json::value_t::boolean: return nb::bool_(value.get<bool>());
  case json::value_t::number_integer: return nb::int_(value.get<std::int64_t>());
  case json::value_t::number_unsigned: return nb::int_(value.get<std::uint64_t>());
  case json::value_t::number_float: return nb::float_(value.get<double>());
  case json::value_t::string: return text_of(value.get_ref<const std::string&>());
  case json::value_t::binary:
    return nb::bytes(value.get_binary().data(), value.get_binary().size());
  case json::value_t::array: {
    nb::list list;
    for (const auto& each : value) {
      list.append(object_of(each));
    }
    return list;
  }
  case json::value_t::object: {
    nb::dict members;
    for (const auto& [key, each] : value.get_ref<const json::object_t&>()) {
      members[text_of(key)] = object_of(each);
    }
    return members;
  }
  default: return nb::none();
  }
}

/// A call's arguments, of which any may be a buffer.
class call_arguments {
public:
  explicit call_arguments(const std::vector<nb::object>& given) {
    for (const auto& each : given) {
      if (nb::isinstance<any_buffer>(each)) {
        buffers_.emplace_back(values_.size(), nb::cast<const any_buffer&>(each));
        values_.push_back(nullptr);
      } else {
        values_.push_back(json_of(each));
      }
    }
  }

  /// Needs no GIL.
  template <class Send>
  auto give(Send send, const any_grain& callee, const std::string& method) {
    std::vector<shared_buffer> claims;
    for (const auto& [place, memory] : buffers_) {
      values_[place] = detail::send_buffer(memory, claims);
    }
    return send(callee, method, unwrap(detail::write_cbor(std::move(values_))), std::move(claims));
  }

private:
  json values_ = json::array();
  std::vector<std::pair<std::size_t, any_buffer>> buffers_;
};

struct grain {
  cluster client;
  any_grain callee;
};

/// For a buffer, that is a future of it.
nb::object answer_of(const cluster& client, const bytes& encoded) {
  const auto answer = unwrap(from_cbor<json>(encoded));
  const bool is_buffer = answer.is_object() && answer.contains("gpubridge.buffer");
  return is_buffer ? nb::cast(pending(detail::receive_buffer(client, answer, {})))
                   : object_of(answer);
}

} // namespace

void bind_grains(nb::module_& module) {
  using arguments = const std::vector<nb::object>&;
  nb::class_<grain>(module, "Grain")
      .def("__init__",
           [](grain* self, const cluster& client, const std::string& type, const std::string& key) {
             new (self) grain{client, client.grain(type, key)};
           })
      .def("call",
           [](const grain& self, const std::string& method, arguments given) {
             call_arguments all(given);
             return start([&] { return all.give(detail::call_with_buffers, self.callee, method); },
                          std::bind_front(answer_of, self.client));
           })
      .def("send",
           [](const grain& self, const std::string& method, arguments given) {
             call_arguments all(given);
             without_gil([&] { all.give(detail::send_with_buffers, self.callee, method); });
           })
      .def("flush", [](const grain& self) { return pending(self.callee.flush()); })
      .def("credit", [](const grain& self) { return pending(self.callee.credit()); })
      .def("place_near",
           [](const grain& self, const device& holder) { self.callee.place_near(holder); });

  using json_feed = feed<json>;
  nb::class_<json_feed>(module, "Feed")
      .def("ready", [](const json_feed& self) { return pending(self.ready()); })
      .def("next", [](const json_feed& self) { return pending(self.next(), object_of); })
      .def("cancel", [](const json_feed& self) { without_gil([&] { self.cancel(); }); });

  using topic = topic_ref<json>;
  nb::class_<topic>(module, "Topic")
      .def(nb::init<const cluster&, const std::string&>())
      .def(
          "publish",
          [](const topic& self, nb::handle given) {
            const auto message = json_of(given);
            without_gil([&] { self.publish(message); });
          },
          "message"_a.none())
      .def("subscribe", [](const topic& self) { return self.subscribe(); })
      .def("flush", [](const topic& self) { return pending(self.flush()); })
      .def("credit", [](const topic& self) { return pending(self.credit()); });
}

} // namespace gpubridge::python
