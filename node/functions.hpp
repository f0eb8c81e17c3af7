#pragma once

// Where a node's native functions come from.

#include <memory>
#include <vector>

#include <gpubridge/node.hpp>

namespace gpubridge::actors {
class function_table;
}

namespace gpubridge::node {

/// The application's own and those of its plugins, which stay loaded.
result<std::vector<native_function>> gather_functions(const embedded_options& resources);

/// Those and the built-in ones, for one device.
std::shared_ptr<const actors::function_table> functions_for(const device_info& device,
                                                            std::vector<native_function> gathered);

} // namespace gpubridge::node
