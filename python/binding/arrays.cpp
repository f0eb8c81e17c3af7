// Sharded arrays and their statistics.

#include <set>

#include <fmt/core.h>

#include <gpubridge/statistics.hpp>

#include "client/hosting/untyped.hpp"
#include "client/session/cluster_state.hpp"
#include "messages/statistic_names.hpp"
#include "python/binding/arguments.hpp"

namespace gpubridge::python {

namespace {

using client::untyped;
using namespace nb::literals;

/// Opens what `sharded<T>` has for every `T`.
struct any_type : any_sharded {
  explicit any_type(const any_sharded& same) : any_sharded(same) {}

  using any_sharded::scan_elements;
  using any_sharded::top_elements;
};

struct replicas {
  any_replicated copies;
  dtype type;
};

/// A `sharding` that keeps what it borrows.
struct own_sharding {
  sharding get() const { return {row_length, devices, like ? &*like : nullptr}; }

  std::uint64_t row_length = 1;
  device_filter devices;
  std::optional<any_sharded> like;
};

/// Arrays take a struct's text for a literal. There is one for each dtype that a program has.
const char* as_literal(const std::string& text) {
  static auto* const kept = new std::set<std::string>;
  return text.empty() ? nullptr : kept->insert(text).first->c_str();
}

statistic statistic_named(const std::string& name, std::optional<double> q) {
  const auto named = messages::parse_operation(name);
  if (!named) {
    raise(errc::invalid_argument,
          fmt::format("'{}' is no statistic: {}", name, named.error().message));
  }
  if (named->takes_fraction() != q.has_value()) {
    raise(errc::invalid_argument, fmt::format("{} {} q", name, q ? "takes no" : "needs"));
  }
  statistic wanted(named->which);
  wanted.fraction = q;
  return wanted;
}

operand operand_of(const std::string& name, nb::handle given) {
  if (nb::isinstance<any_sharded>(given)) {
    return {name, nb::cast<const any_sharded&>(given)};
  }
  const auto& number = nb::cast<const typed_value&>(given);
  operand made(name, 0);
  made.type = number.type;
  made.value = number.bits;
  return made;
}

detail::shard_argument shard_argument_of(const signature& kernel, std::size_t index,
                                         nb::handle given, bool is_written) {
  if (nb::isinstance<any_sharded>(given)) {
    const auto& array = nb::cast<const any_sharded&>(given);
    return {array, array.type(), is_written};
  }
  if (nb::isinstance<replicas>(given)) {
    const auto& [copies, type] = nb::cast<const replicas&>(given);
    return {copies, type};
  }
  if (shard_fact fact{}; nb::try_cast(given, fact, false)) {
    return {fact, dtype::u64};
  }
  if (given.is_none()) {
    return {bytes(sizeof(void*))};
  }
  auto value = value_for(kernel, index, given);
  if (!value.pointers.empty() || value.slot) {
    raise(errc::argument_mismatch, "a launch on every shard takes no buffers and no slots");
  }
  return {std::move(value.bits), value.type};
}

/// Each with whether it may be written.
using given_arguments = std::vector<std::pair<nb::object, bool>>;

/// The kernel's first `skipped` parameters are not given.
std::vector<detail::shard_argument> shard_arguments_of(const signature& kernel, std::size_t skipped,
                                                       const given_arguments& given) {
  check_count(kernel, skipped + given.size());
  std::vector<detail::shard_argument> arguments;
  for (const auto& [value, is_written] : given) {
    arguments.push_back(shard_argument_of(kernel, skipped + arguments.size(), value, is_written));
  }
  return arguments;
}

template <class T>
pending fold(const any_sharded& self, const typed_value& identity, const std::string& combine,
             const std::string& map) {
  return start(
      [&] { return self.fold<T>(detail::values_in<T>(identity.bits).at(0), combine, map); });
}

void bind_array(nb::module_& module) {
  nb::class_<any_sharded>(module, "Array")
      .def_prop_ro("type", [](const any_sharded& self) { return text_of(to_string(self.type())); })
      .def("shape", &any_sharded::shape)
      .def("reshape",
           [](const any_sharded& self, const std::vector<std::uint64_t>& lengths) {
             return without_gil([&] { return self.reshape(lengths); });
           })
      .def(
          "shards",
          [](const any_sharded& self, bool is_written) {
            nb::list parts;
            for (const auto& each :
                 without_gil([&] { return is_written ? self.shards() : self.read_shards(); })) {
              parts.append(nb::make_tuple(each.queue, each.data, each.first_element));
            }
            return parts;
          },
          nb::sig("def shards(self, is_written: bool, /) -> list[tuple[Queue, Buffer, int]]"))
      .def("ready", [](const any_sharded& self) { return start([&] { return self.ready(); }); })
      .def("gather",
           [](const any_sharded& self) {
             return start([&] { return self.gather_bytes(); }, array_of);
           })
      .def("save", [](const any_sharded& self,
                      const std::string& path) { return start([&] { return self.save(path); }); })
      .def("reduce",
           [](const any_sharded& self, const std::string& name, const std::string& map) {
             const auto op = operation_named(name);
             return start([&] { return self.reduce(op, map); }, number_of);
           })
      .def("histogram",
           [](const any_sharded& self, std::size_t bins, double low, double high) {
             return start([&] { return self.histogram(bins, low, high); });
           })
      .def("fold",
           [](const any_sharded& self, const typed_value& identity, const std::string& combine,
              const std::string& map) {
             switch (identity.type) {
             case dtype::i64: return fold<std::int64_t>(self, identity, combine, map);
             case dtype::u64: return fold<std::uint64_t>(self, identity, combine, map);
             case dtype::f64: return fold<double>(self, identity, combine, map);
             default: raise(errc::argument_mismatch, "a fold is of int64, uint64 or float64");
             }
           })
      .def("scan",
           [](const any_sharded& self) {
             return start([&] { return any_type(self).scan_elements(); });
           })
      .def("top", [](const any_sharded& self, std::size_t count) {
        return start([&] { return any_type(self).top_elements(count); },
                     [](const std::vector<ranked<scalar>>& found) {
                       nb::list best;
                       for (const auto& each : found) {
                         best.append(nb::make_tuple(each.index, number_of(each.value)));
                       }
                       return best;
                     });
      });
}

void bind_formulas(nb::module_& module) {
  using statistic_list = const std::vector<statistic>&;
  nb::class_<statistic>(module, "Statistic")
      .def(
          "__init__",
          [](statistic* self, const std::string& name, std::optional<double> q) {
            new (self) statistic(statistic_named(name, q));
          },
          "name"_a, "q"_a.none());

  nb::class_<formula>(module, "Formula")
      .def("__init__",
           [](formula* self, std::string text,
              const std::vector<std::pair<std::string, nb::object>>& given) {
             std::vector<operand> operands;
             operands.reserve(given.size());
             for (const auto& [name, value] : given) {
               operands.push_back(operand_of(name, value));
             }
             new (self) formula(std::move(text), std::move(operands));
           })
      .def("evaluate",
           [](const formula& self, const detail::element& element) {
             return without_gil([&] { return detail::evaluate_as(self, element); });
           })
      .def("statistics",
           [](const formula& self, statistic_list wanted) {
             return start([&] { return statistics(self, wanted); },
                          [](const std::vector<scalar>& found) {
                            nb::list numbers;
                            for (const auto& each : found) {
                              numbers.append(number_of(each));
                            }
                            return numbers;
                          });
           })
      .def("statistics_along",
           [](const formula& self, int axis, statistic_list wanted) {
             return start([&] { return statistics_along(self, axis, wanted); });
           })
      .def("statistics_by_key",
           [](const formula& self, const formula& keys, statistic_list wanted) {
             return start([&] { return statistics_by_key(keys, self, wanted); },
                          [](const grouped<std::vector<any_sharded>>& groups) {
                            auto keys_first = groups.values;
                            keys_first.insert(keys_first.begin(), groups.keys);
                            return nb::cast(std::move(keys_first));
                          });
           })
      .def("filter", [](const formula& self, const any_sharded& array) {
        return start([&] { return filter(array, self); });
      });
}

void bind_making(nb::module_& module) {
  using element = const detail::element&;
  using how = const own_sharding&;
  module.def("scatter", [](const cluster& nodes, element type, nb::handle data, how cut) {
    auto lent = lend(data, client::handle_access::state(nodes)->timeout());
    auto made = without_gil([&] {
      const auto values = std::move(lent.first);
      return untyped::scatter(nodes, type, values, cut.get());
    });
    return std::pair(std::move(made), std::move(lent.second));
  });
  module.def("replicate", [](const cluster& nodes, const std::string& type, nb::handle data,
                             const device_filter& devices) {
    auto lent = lend(data, client::handle_access::state(nodes)->timeout());
    auto made = without_gil([&] {
      return untyped::replicate(nodes, dtype_named(type), std::move(lent.first), devices);
    });
    return std::pair(replicas{std::move(made), dtype_named(type)}, std::move(lent.second));
  });
  module.def("generate", [](const cluster& nodes, element type, const signature& kernel,
                            std::uint64_t rows, how cut, const given_arguments& given) {
    const auto arguments = shard_arguments_of(kernel, 3, given);
    return without_gil(
        [&] { return untyped::generate(nodes, type, kernel.code, rows, cut.get(), arguments); });
  });
  module.def("launch_on_shards",
             [](const cluster& nodes, const signature& kernel, const given_arguments& given) {
               const auto arguments = shard_arguments_of(kernel, 0, given);
               return start([&] { return untyped::launch(nodes, kernel.code, arguments); });
             });
  module.def("load",
             [](const cluster& nodes, const std::string& path, const std::string& tensor, how cut) {
               return start([&] {
                 return tensor.empty() ? nodes.load(path, cut.get())
                                       : nodes.load_tensor(path, tensor, cut.get());
               });
             });
  module.def("load_raw", [](const cluster& nodes, const std::string& path, const std::string& type,
                            how cut, std::uint64_t offset_bytes) {
    return start([&] { return nodes.load_raw(path, dtype_named(type), cut.get(), offset_bytes); });
  });
  module.def("assemble",
             [](const cluster& nodes, const std::vector<std::pair<queue, any_buffer>>& given,
                std::uint64_t row_length) {
               std::vector<shard> parts;
               parts.reserve(given.size());
               for (const auto& [commands, data] : given) {
                 parts.push_back({commands, data});
               }
               return without_gil([&] { return nodes.assemble(parts, row_length); });
             });
}

} // namespace

void bind_arrays(nb::module_& module) {
  nb::class_<detail::element>(module, "Element")
      .def("__init__", [](detail::element* self, const std::string& type, std::size_t size_bytes,
                          const std::string& name, const std::string& body) {
        new (self)
            detail::element{dtype_named(type), size_bytes, as_literal(name), as_literal(body)};
      });
  nb::enum_<shard_fact>(module, "ShardFact")
      .value("ROWS", shard_fact::rows)
      .value("FIRST_ROW", shard_fact::first_row);
  bind_array(module);
  nb::class_<replicas>(module, "Replicated").def("on", [](const replicas& self, const queue& user) {
    return without_gil([&] { return self.copies.on(user); });
  });
  nb::class_<own_sharding>(module, "Sharding")
      .def(nb::init<std::uint64_t, device_filter, std::optional<any_sharded>>(), "row_length"_a,
           "devices"_a, "like"_a.none());
  bind_formulas(module);
  bind_making(module);
}

} // namespace gpubridge::python
