#pragma once

#include <optional>

#include <gpubridge/cluster.hpp>

namespace gpubridge::client::hosting {

/// If a grain's answer is a buffer, this frees it and tells what it was.
std::optional<shared_buffer> free_buffer_in(const cluster& client, const bytes& answer);

} // namespace gpubridge::client::hosting
