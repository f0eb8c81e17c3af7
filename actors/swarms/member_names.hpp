#pragma once

#include <string>
#include <string_view>
#include <vector>

#include <gpubridge/source.hpp>

namespace gpubridge::actors::swarms {

/// The words and signs of the source and its headers, without comments and directives.
std::vector<std::string_view> tokens_of(const source& code);

/// The data members of the struct `name`, with those of the structs among them: "a b{x y}". Device
/// code cannot tell them, and without them two members of one type could trade places unseen.
/// Empty where the text does not show them.
std::string member_names(const std::vector<std::string_view>& tokens, std::string_view name);

/// The type of the parameter of the function `name`, without its namespace.
std::string_view parameter_type(const std::vector<std::string_view>& tokens, std::string_view name);

} // namespace gpubridge::actors::swarms
