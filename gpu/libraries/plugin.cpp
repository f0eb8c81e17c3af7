#include "gpu/libraries/plugin.hpp"

#include <fmt/core.h>

#include "gpu/shared_library.hpp"

namespace gpubridge::gpu::libraries {

result<std::vector<native_function>> load_plugin(const std::filesystem::path& file) {
  const auto refuse = [&](std::string_view reason) {
    return fail(errc::invalid_argument,
                fmt::format("cannot load the plugin {}: {}", file.string(), reason));
  };
  // The loader searches for a name without a slash.
  shared_library library({file.has_parent_path() ? file : "." / file});
  if (!library) {
    return refuse(library.problem());
  }
  std::uint64_t (*interface)() = nullptr;
  void (*list)(std::vector<native_function>&) = nullptr;
  library.bind(interface, "gpubridge_plugin_interface");
  library.bind(list, "gpubridge_plugin_functions");
  if (!library) {
    return refuse("it was not made with GPUBRIDGE_PLUGIN");
  }
  if (interface() != detail::plugin_interface) {
    return refuse("it was built for another version of gpubridge, or another standard library");
  }
  std::vector<native_function> functions;
  try {
    list(functions);
  } catch (const std::exception& thrown) {
    return refuse(thrown.what());
  } catch (...) {
    return refuse("it threw an exception");
  }
  return functions;
}

} // namespace gpubridge::gpu::libraries
