// Queues, events and command lists.

#include <nanobind/stl/tuple.h>

#include "client/hosting/untyped.hpp"
#include "client/session/device_state.hpp"
#include "python/binding/arguments.hpp"
#include "python/binding/recording.hpp"

namespace gpubridge::python {

namespace {

using client::handle_access;
using client::untyped;
using namespace nb::literals;

using claim_words = std::tuple<std::uint64_t, std::uint32_t, std::uint64_t, std::uint64_t,
                               std::uint64_t, std::uint64_t>;

void bind_queue(nb::module_& module) {
  nb::class_<queue>(module, "Queue")
      .def_prop_ro("id", &queue::id)
      .def("device", &queue::device)
      .def("allocate", [](const queue& self, const std::string& type,
                          std::uint64_t count) { return self.allocate(dtype_named(type), count); })
      .def("write",
           [](const queue& self, const any_buffer& to, nb::handle data) {
             auto lent = lend(data, handle_access::state(self)->device->node->timeout());
             without_gil([&] { self.write(to, std::move(lent.first)); });
             return std::move(lent.second);
           })
      .def("read",
           [](const queue& self, const any_buffer& from, nb::handle destination) {
             const host_memory memory(destination, host_memory::use::write);
             auto owner = hold(memory.view);
             return start([&] { return self.read(from, memory.range, std::move(owner)); });
           })
      .def("copy", [](const queue& self, const any_buffer& from,
                      const any_buffer& to) { without_gil([&] { self.copy(from, to); }); })
      .def("fill",
           [](const queue& self, const any_buffer& to, nb::handle value) {
             const auto pattern = argument_of(value);
             without_gil([&] { untyped::fill(self, to, pattern); });
           })
      .def(
          "launch",
          [](const queue& self, const signature& kernel, const launch_shape& shape,
             const nb::list& given) {
            const argument_list arguments(kernel, given);
            without_gil([&] { self.launch_with(kernel.code, shape, arguments.all()); });
          },
          nb::sig(
              "def launch(self, kernel: Signature, shape: Shape, given: list[object], /) -> None"))
      .def(
          "call",
          [](const queue& self, const std::string& function, const nb::list& given) {
            const argument_list arguments(given);
            without_gil([&] { self.call_with(function, arguments.all()); });
          },
          nb::sig("def call(self, function: str, given: list[object], /) -> None"))
      .def(
          "table",
          [](const queue& self, const nb::list& given) {
            const argument_list entries(given);
            return without_gil([&] { return self.table_with(entries.all()); });
          },
          nb::sig("def table(self, given: list[object], /) -> Buffer"))
      .def(
          "assign",
          [](const queue& self, const any_buffer& variable, nb::handle given) {
            const auto value = argument_of(given);
            without_gil([&] { self.assign(variable, value); });
          },
          "variable"_a, "given"_a.none())
      .def("replay",
           [](const queue& self, const command_list<>& list, nb::handle scalars) {
             const auto packed = host_memory(scalars, host_memory::use::read).range;
             without_gil([&] { untyped::replay(self, list, {packed.begin(), packed.end()}); });
           })
      .def("share",
           [](const queue& self, const any_buffer& memory, double seconds) {
             const auto keep_for = duration_of(seconds);
             const auto claim = without_gil([&] { return self.share(memory, keep_for); });
             return claim_words(claim.incarnation, claim.device, claim.token[0], claim.token[1],
                                claim.offset_bytes, claim.size_bytes);
           })
      .def("barrier", [](const queue& self) { return without_gil([&] { return self.barrier(); }); })
      .def("timestamp",
           [](const queue& self) { return without_gil([&] { return self.timestamp(); }); })
      .def("wait",
           [](const queue& self, const event& point) { without_gil([&] { self.wait(point); }); })
      .def("flush", [](const queue& self) { return pending(self.flush()); })
      .def("credit", [](const queue& self) { return pending(self.credit()); })
      .def("cancel", &queue::cancel);

  module.def("adopt", [](const cluster& nodes, const std::string& type, const claim_words& words) {
    const auto [incarnation, device, high, low, offset_bytes, size_bytes] = words;
    return nodes.adopt(
        {incarnation, device, dtype_named(type), {high, low}, offset_bytes, size_bytes});
  });
}

void bind_lists(nb::module_& module) {
  using list = recording<recorder>;
  const nb::class_<command_list<>> opaque_list(module, "CommandList");
  nb::class_<list>(module, "Recorder")
      .def(
          "launch",
          [](const list& self, const signature& kernel, const launch_shape& shape,
             const nb::list& given) {
            const argument_list arguments(kernel, given);
            self->launch_with(kernel.code, shape, arguments.all());
          },
          nb::sig(
              "def launch(self, kernel: Signature, shape: Shape, given: list[object], /) -> None"))
      .def(
          "call",
          [](const list& self, const std::string& function, const nb::list& given) {
            const argument_list arguments(given);
            self->call_with(function, arguments.all());
          },
          nb::sig("def call(self, function: str, given: list[object], /) -> None"))
      .def("copy", [](const list& self, const any_buffer& from,
                      const any_buffer& to) { self->copy(from, to); })
      .def("fill", [](const list& self, const any_buffer& to, nb::handle value) {
        const auto pattern = argument_of(value);
        untyped::fill(*self, to, pattern);
      });

  module.def("record", [](const device& where, nb::handle body) {
    return where.record([&](const recorder& commands) {
      const auto scope = std::make_shared<bool>();
      body(list{commands, scope});
    });
  });
}

} // namespace

void bind_queues(nb::module_& module) {
  nb::class_<event>(module, "Event")
      .def("ready", [](const event& self) { return pending(self.ready()); })
      .def("since", [](const event& self, const event& earlier) {
        return pending(self.since(earlier),
                       [](std::chrono::duration<double> time) { return nb::float_(time.count()); });
      });
  bind_lists(module);
  bind_queue(module);
}

} // namespace gpubridge::python
