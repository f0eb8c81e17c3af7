#pragma once

#include "messages/commands.hpp"

namespace gpubridge::actors {

/// The layout with all its strides and steps, if a GPU takes it and the tensor lies within
/// `memory`. The message of an error says only what is wrong, and not with which argument.
result<tensor_layout> complete_layout(const messages::tensor_use& tensor,
                                      const messages::buffer_range& memory);

} // namespace gpubridge::actors
