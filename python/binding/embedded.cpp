// All that differs between the whole package and the client-only one.

#include "python/binding/interpreter.hpp"

#if GPUBRIDGE_WITH_NODE
#include <gpubridge/node.hpp>
#endif

namespace gpubridge::python {

void bind_embedded(nb::module_& module) {
  using texts = std::vector<std::string>;
  module.def("version", [] { return GPUBRIDGE_VERSION; });
  module.def("embedded",
             []([[maybe_unused]] const texts& devices,
                [[maybe_unused]] const std::string& cache_dir,
                [[maybe_unused]] const std::string& data_dir, [[maybe_unused]] bool in_memory,
                [[maybe_unused]] const texts& plugins,
                [[maybe_unused]] const client_options& options) -> cluster {
#if GPUBRIDGE_WITH_NODE
               const embedded_options node{.devices = devices,
                                           .cache_dir = cache_dir,
                                           .data_dir = data_dir,
                                           .in_memory = in_memory,
                                           .plugins = {plugins.begin(), plugins.end()}};
               return without_gil([&] { return closing_without_gil(embedded(node, options)); });
#else
               raise(errc::unsupported, "this is the client-only package, which has no node; "
                                        "connect to one, or install the whole package");
#endif
             });
}

} // namespace gpubridge::python
