// Swarms. Keys and messages come as contiguous arrays, which Python has laid out.

#include <gpubridge/swarm.hpp>

#include "python/binding/arguments.hpp"

namespace gpubridge::python {

namespace {

/// Its size, and the type, the offset and the count of each run of numbers.
nb::tuple layout_facts(const value_layout& layout) {
  nb::list runs;
  for (const auto& run : layout.members) {
    runs.append(nb::make_tuple(text_of(to_string(run.type)), run.offset_bytes, run.count));
  }
  return nb::make_tuple(layout.size_bytes, runs);
}

nb::dict swarm_facts(const swarm_info& info) {
  nb::dict handlers;
  for (const auto& each : info.handlers) {
    handlers[text_of(each.name)] =
        nb::make_tuple(layout_facts(each.message), layout_facts(each.answer));
  }
  nb::dict facts;
  facts["partitions"] = info.partitions;
  facts["actors"] = info.actors;
  facts["set_aside"] = info.set_aside;
  facts["state"] = layout_facts(info.state);
  facts["handlers"] = handlers;
  return facts;
}

nb::list set_aside_facts(const std::vector<set_aside_message>& messages) {
  nb::list all;
  for (const auto& each : messages) {
    all.append(nb::make_tuple(each.key, text_of(each.handler),
                              nb::bytes(each.message.data(), each.message.size()),
                              exception_for(each.cause)));
  }
  return all;
}

nb::list top_facts(const std::vector<ranked_actor>& found) {
  nb::list best;
  for (const auto& each : found) {
    best.append(nb::make_tuple(each.key, number_of(each.value)));
  }
  return best;
}

struct batch {
  batch(nb::handle given_keys, nb::handle given_messages)
      : raw_keys(given_keys, host_memory::use::read),
        messages(given_messages, host_memory::use::read) {}

  std::span<const std::uint64_t> keys() const {
    return {reinterpret_cast<const std::uint64_t*>(raw_keys.range.data()),
            raw_keys.range.size() / sizeof(std::uint64_t)};
  }

  host_memory raw_keys;
  host_memory messages;
};

void bind_handler(nb::module_& module) {
  nb::class_<any_handler>(module, "Handler")
      .def("send",
           [](const any_handler& self, nb::handle keys, nb::handle messages) {
             const batch all(keys, messages);
             without_gil([&] { self.send_bytes(all.keys(), all.messages.range); });
           })
      .def("ask",
           [](const any_handler& self, nb::handle keys, nb::handle messages, bool at_once) {
             const batch all(keys, messages);
             const auto when = at_once ? answering::at_once : answering::when_saved;
             return start([&] { return self.ask_bytes(all.keys(), all.messages.range, when); },
                          array_of);
           })
      .def("broadcast", [](const any_handler& self, nb::handle given) {
        const host_memory message(given, host_memory::use::read);
        without_gil([&] { self.broadcast_bytes(message.range); });
      });
}

} // namespace

void bind_swarms(nb::module_& module) {
  using text = const std::string&;
  bind_handler(module);
  nb::class_<swarm>(module, "Swarm")
      .def("ready", [](const swarm& self) { return pending(self.ready()); })
      .def("info", [](const swarm& self) { return pending(self.info(), swarm_facts); })
      .def("handler",
           [](const swarm& self, text name, std::uint32_t message_bytes,
              std::uint32_t answer_bytes) {
             return self.handler(name, {dtype::opaque, message_bytes},
                                 {dtype::opaque, answer_bytes});
           })
      .def("flush", [](const swarm& self) { return pending(self.flush()); })
      .def("credit", [](const swarm& self) { return pending(self.credit()); })
      .def("reduce",
           [](const swarm& self, text op, text expression) {
             return pending(self.reduce(operation_named(op), expression), number_of);
           })
      .def("top", [](const swarm& self, std::size_t count,
                     text expression) { return pending(self.top(count, expression), top_facts); })
      .def("histogram",
           [](const swarm& self, text expression, std::size_t bins, double low, double high) {
             return pending(self.histogram(expression, bins, low, high));
           })
      .def("snapshot",
           [](const swarm& self, text expression) {
             return pending(self.snapshot(expression), [](const swarm_snapshot& taken) {
               return nb::make_tuple(static_cast<const any_sharded&>(taken.keys), taken.values);
             });
           })
      .def("set_aside",
           [](const swarm& self) { return pending(self.set_aside(), set_aside_facts); })
      .def("retry_set_aside", [](const swarm& self) { return pending(self.retry_set_aside()); })
      .def("drop_set_aside", [](const swarm& self) { return pending(self.drop_set_aside()); })
      .def("remove", [](const swarm& self) { return pending(self.remove()); });

  module.def("key_of", [](text name) { return key_of(name); });
  module.def("find_swarm", [](const cluster& nodes, text name) { return nodes.swarm(name); });
  module.def("define_swarm",
             [](const cluster& nodes, text name, const source& code, std::uint32_t partitions,
                std::uint32_t max_hops, std::uint64_t waiting_bytes, double handler_time) {
               return nodes.swarm(name, code,
                                  {partitions, max_hops, waiting_bytes, duration_of(handler_time)});
             });
}

} // namespace gpubridge::python
