// Clusters, devices, programs and kernels. Descriptions go to Python as dicts, which it names.

#include "client/hosting/untyped.hpp"
#include "python/binding/arguments.hpp"

namespace gpubridge::python {

namespace {

using texts = std::vector<std::string>;

template <class T, class Describe>
nb::tuple tuple_of(const std::vector<T>& all, Describe describe) {
  nb::list described;
  for (const auto& each : all) {
    described.append(describe(each));
  }
  return nb::tuple(described);
}

nb::object device_facts(const device_info& info) {
  nb::dict facts;
  facts["name"] = text_of(info.name);
  facts["model"] = text_of(info.model);
  facts["node"] = text_of(info.node);
  facts["architecture"] = text_of(info.target.architecture);
  facts["memory_bytes"] = info.memory_bytes;
  facts["compute_units"] = info.compute_units;
  facts["max_threads_per_block"] = info.max_threads_per_block;
  facts["max_shared_bytes"] = info.max_shared_bytes;
  facts["is_lost"] = info.is_lost;
  facts["uuid"] = text_of(info.uuid);
  return facts;
}

nb::dict node_facts(const node_info& info) {
  nb::dict facts;
  facts["address"] = text_of(info.address);
  facts["process_id"] = info.process_id;
  facts["compiler"] = text_of(info.compiler);
  facts["devices"] = tuple_of(info.devices, device_facts);
  facts["problems"] = tuple_of(info.problems, text_of);
  facts["grain_types"] = tuple_of(info.grain_types, text_of);
  facts["holds_store"] = info.holds_store;
  facts["is_draining"] = info.is_draining;
  facts["is_starting"] = info.is_starting;
  facts["parent"] = text_of(info.parent);
  return facts;
}

nb::dict memory_facts(const memory_statistics& memory) {
  nb::dict facts;
  facts["free_bytes"] = memory.free_bytes;
  facts["pooled_bytes"] = memory.pooled_bytes;
  facts["own_bytes"] = memory.own_bytes;
  facts["own_buffers"] = memory.own_buffers;
  facts["own_peak_bytes"] = memory.own_peak_bytes;
  facts["quota_bytes"] = memory.quota_bytes;
  return facts;
}

nb::dict kernel_facts(const kernel_info& info) {
  nb::dict facts;
  facts["name"] = text_of(info.name);
  facts["signature"] = text_of(info.signature);
  facts["registers"] = info.metadata.required_registers;
  facts["shared_bytes"] = info.metadata.required_shared_memory;
  facts["max_threads_per_block"] = info.metadata.max_threads_per_block;
  facts["preferred_block_size"] = info.metadata.preferred_block_size;
  facts["unsupported"] = tuple_of(info.unsupported, text_of);
  return facts;
}

nb::dict code_facts(const compilation& built) {
  const auto& code = *built.code;
  nb::dict facts;
  facts["architecture"] = text_of(code.target.architecture);
  facts["kernels"] = tuple_of(code.kernels, kernel_facts);
  facts["diagnostics"] = tuple_of(code.diagnostics, [](const diagnostic& each) {
    return text_of(each.file + ":" + std::to_string(each.line) + ": " + each.message);
  });
  facts["cache"] = text_of(to_string(built.cache));
  facts["compile_seconds"] = std::chrono::duration<double>(code.compile_time).count();
  facts["ptx"] = text_of(code.ptx);
  return facts;
}

/// The kernel's facts, and its signature.
pending when_built(const any_kernel& code, future<compiled_kernel> built) {
  return {std::move(built), [code](const compiled_kernel& found) {
            return nb::make_tuple(kernel_facts(found.info),
                                  signature{code, found.info.metadata.extended.parameters});
          }};
}

language language_named(const std::string& name) {
  constexpr std::array names{"cuda", "ptx", "opencl"};
  const auto* const found = std::ranges::find(names, name);
  if (found == names.end()) {
    raise(errc::invalid_argument, "the language '" + name + "' is not cuda, ptx or opencl");
  }
  return static_cast<language>(found - names.begin());
}

void bind_sources(nb::module_& module) {
  nb::class_<compile_options>(module, "CompileOptions")
      .def("__init__", [](compile_options* self, std::uint8_t optimization, bool debug_info,
                          bool line_info, bool fast_math, std::uint32_t max_registers,
                          std::uint32_t min_block_size, texts defines,
                          const std::vector<std::pair<std::string, std::string>>& headers,
                          texts flags, bool check_bounds) {
        new (self) compile_options{optimization,     debug_info,     line_info,          fast_math,
                                   max_registers,    min_block_size, std::move(defines), {},
                                   std::move(flags), check_bounds};
        for (const auto& [name, text] : headers) {
          self->headers.push_back({name, text});
        }
      });

  nb::class_<source>(module, "Source")
      .def("__init__",
           [](source* self, std::string text, std::string name, const std::string& written_in,
              compile_options options) {
             new (self) source{std::move(text), std::move(name), language_named(written_in),
                               std::move(options)};
           })
      .def_ro("name", &source::name);
  module.def("read_sources", [](const texts& files, const compile_options& options,
                                const texts& folders) {
    return unwrap(without_gil([&] {
      return read_sources({files.begin(), files.end()}, options, {folders.begin(), folders.end()});
    }));
  });
}

void bind_programs(nb::module_& module) {
  nb::class_<any_kernel>(module, "Kernel")
      .def_prop_ro("name", &any_kernel::name)
      .def("ready", [](const any_kernel& self) { return when_built(self, self.ready()); })
      .def("warm", [](const any_kernel& self,
                      const device& where) { return when_built(self, self.warm(where)); })
      .def("best_device", [](const any_kernel& self) { return pending(self.best_device()); });

  nb::class_<program>(module, "Program")
      .def("ready", [](const program& self) { return pending(self.ready(), code_facts); })
      .def("warm", [](const program& self) { return pending(self.warm()); })
      .def("entry", &program::entry)
      .def("variable", [](const program& self, const device& where, std::string name,
                          const std::string& type, std::size_t element_bytes, std::uint64_t count) {
        return client::untyped::variable(self, where, std::move(name),
                                         {dtype_named(type), element_bytes}, count);
      });
}

} // namespace

void bind_cluster(nb::module_& module) {
  nb::class_<client_options>(module, "ClientOptions")
      .def("__init__", [](client_options* self, double timeout, double node_timeout,
                          double grain_patience, const std::string& tls_dir) {
        new (self) client_options{duration_of(timeout), duration_of(node_timeout),
                                  duration_of(grain_patience), tls_dir};
      });

  nb::class_<device_filter>(module, "DeviceFilter")
      .def("__init__", [](device_filter* self, std::string name, std::string node,
                          std::uint64_t min_memory_bytes) {
        new (self) device_filter{std::move(name), std::move(node), min_memory_bytes};
      });

  nb::class_<device>(module, "Device")
      .def("info", [](const device& self) { return device_facts(self.info()); })
      .def("ready", [](const device& self) { return pending(self.ready()); })
      .def("queue", &device::queue)
      .def("default_queue", &device::default_queue)
      .def("synchronize", [](const device& self) { return pending(self.synchronize()); })
      .def("memory", [](const device& self) { return pending(self.memory(), memory_facts); });
  module.def("device_of", [](const any_buffer& memory) { return memory.device(); });

  bind_sources(module);
  bind_programs(module);

  nb::class_<cluster>(module, "Cluster")
      .def("ready", [](const cluster& self) { return pending(self.ready()); })
      .def("nodes",
           [](const cluster& self) {
             return pending(self.nodes(), [](const std::vector<node_info>& nodes) {
               return tuple_of(nodes, node_facts);
             });
           })
      .def("wait_for_nodes",
           [](const cluster& self, std::size_t count, double seconds) {
             return pending(self.wait_for_nodes(count, duration_of(seconds)));
           })
      .def("devices", &cluster::devices)
      .def("device", &cluster::device)
      .def("compile", [](const cluster& self, const source& code, const texts& entries,
                         const std::string& architecture) {
        return without_gil([&] { return self.compile(code, {entries, architecture}); });
      });

  module.def("connect_or_fail_later",
             [](const std::string& address, const client_options& options) {
               return without_gil([&] { return closing_without_gil(connect(address, options)); });
             });
  module.def("connect", [](const std::string& address, const client_options& options) {
    return start([&] { return connect_async(address, options); },
                 [](const cluster& opened) { return nb::cast(closing_without_gil(opened)); });
  });
}

} // namespace gpubridge::python
