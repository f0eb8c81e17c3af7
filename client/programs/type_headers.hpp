#pragma once

#include <string>
#include <string_view>

namespace gpubridge::client {

/// The `#include` lines for the library types that `code` names. Each such header takes longer to
/// compile than the code itself, so the others are left out.
std::string type_headers_for(std::string_view code);

} // namespace gpubridge::client
