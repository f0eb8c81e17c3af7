// Collectives, on queues and in lists.

#include <gpubridge/collective.hpp>

#include "python/binding/arguments.hpp"
#include "python/binding/recording.hpp"

namespace gpubridge::python {

namespace {

using buffers = std::vector<any_buffer>;

/// The members of one command, with the calls of a `group_recorder`.
struct direct {
  std::vector<member> with(const buffers& data) const {
    if (data.size() != queues.size()) {
      raise(errc::invalid_argument, "a collective needs as many buffers as queues");
    }
    std::vector<member> members;
    members.reserve(data.size());
    for (const auto& each : data) {
      members.push_back({queues[members.size()], each});
    }
    return members;
  }

  void send(const member_buffer& from, const member_buffer& to) const {
    gpubridge::send({queues.at(from.member), from.data}, {queues.at(to.member), to.data});
  }
  void broadcast(const buffers& data, std::size_t root) const {
    gpubridge::broadcast(with(data), root);
  }
  void reduce(const buffers& data, reduce_op op, std::size_t root) const {
    gpubridge::reduce(with(data), op, root);
  }
  void all_reduce(const buffers& data, reduce_op op, const auto&... results) const {
    gpubridge::all_reduce(with(data), op, results...);
  }
  void all_gather(const buffers& wholes, const auto&... parts) const {
    gpubridge::all_gather(with(wholes), parts...);
  }
  void reduce_scatter(const buffers& wholes, reduce_op op, const auto&... parts) const {
    gpubridge::reduce_scatter(with(wholes), op, parts...);
  }
  void all_to_all(const buffers& data, const auto&... results) const {
    gpubridge::all_to_all(with(data), results...);
  }
  void gather(const buffers& parts, const any_buffer& whole, std::size_t root) const {
    gpubridge::gather(with(parts), whole, root);
  }
  void scatter(const buffers& parts, const any_buffer& whole, std::size_t root) const {
    gpubridge::scatter(with(parts), whole, root);
  }

  std::vector<queue> queues;
};

/// Where collectives go: to queues, or into a list.
struct group {
  void give(const auto& command) const {
    if (list) {
      command(**list);
    } else {
      without_gil([&] { command(now); });
    }
  }

  direct now;
  std::optional<recording<group_recorder>> list{};
};

using other_buffers = const std::optional<buffers>&;

void bind_group(nb::module_& module) {
  using namespace nb::literals;
  nb::class_<group>(module, "Group")
      .def("__init__",
           [](group* self, std::vector<queue> queues) { new (self) group{{std::move(queues)}}; })
      .def("on",
           [](const group& self, std::size_t member) {
             const auto& list = self.list.value();
             return recording<recorder>{list->on(member), list.scope};
           })
      .def("send",
           [](const group& self, std::size_t from, const any_buffer& source, std::size_t to,
              const any_buffer& target) {
             self.give([&](const auto& all) { all.send({from, source}, {to, target}); });
           })
      .def("broadcast",
           [](const group& self, const buffers& data, std::size_t root) {
             self.give([&](const auto& all) { all.broadcast(data, root); });
           })
      .def("reduce",
           [](const group& self, const buffers& data, const std::string& name, std::size_t root) {
             const auto op = operation_named(name);
             self.give([&](const auto& all) { all.reduce(data, op, root); });
           })
      .def(
          "all_reduce",
          [](const group& self, const buffers& data, const std::string& name, other_buffers out) {
            const auto op = operation_named(name);
            self.give([&](const auto& all) {
              out ? all.all_reduce(data, op, *out) : all.all_reduce(data, op);
            });
          },
          "data"_a, "op"_a, "out"_a.none())
      .def(
          "all_gather",
          [](const group& self, const buffers& wholes, other_buffers parts) {
            self.give([&](const auto& all) {
              parts ? all.all_gather(wholes, *parts) : all.all_gather(wholes);
            });
          },
          "wholes"_a, "parts"_a.none())
      .def(
          "reduce_scatter",
          [](const group& self, const buffers& data, const std::string& name, other_buffers out) {
            const auto op = operation_named(name);
            self.give([&](const auto& all) {
              out ? all.reduce_scatter(data, op, *out) : all.reduce_scatter(data, op);
            });
          },
          "data"_a, "op"_a, "out"_a.none())
      .def(
          "all_to_all",
          [](const group& self, const buffers& data, other_buffers out) {
            self.give(
                [&](const auto& all) { out ? all.all_to_all(data, *out) : all.all_to_all(data); });
          },
          "data"_a, "out"_a.none())
      .def("gather",
           [](const group& self, const buffers& parts, const any_buffer& whole, std::size_t root) {
             self.give([&](const auto& all) { all.gather(parts, whole, root); });
           })
      .def("scatter",
           [](const group& self, const buffers& parts, const any_buffer& whole, std::size_t root) {
             self.give([&](const auto& all) { all.scatter(parts, whole, root); });
           });
}

} // namespace

void bind_collectives(nb::module_& module) {
  bind_group(module);
  nb::class_<group_list>(module, "GroupList")
      .def("repeat",
           [](const group_list& self, std::uint64_t at_most, const buffers& until) {
             return start([&] { return self.repeat({at_most, until}); });
           })
      .def("rounds", [](const group_list& self) { return pending(self.rounds()); });

  module.def("record_group", [](const std::vector<queue>& queues, nb::handle body) {
    return record(queues, [&](const group_recorder& commands) {
      const auto scope = std::make_shared<bool>();
      body(group{{}, recording<group_recorder>{commands, scope}});
    });
  });
}

} // namespace gpubridge::python
