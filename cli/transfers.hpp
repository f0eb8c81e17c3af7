#pragma once

#include <functional>

#include <gpubridge/queue.hpp>

#include "cli/arrays/array_reader.hpp"

/// Moves arrays between files and devices, a few pieces at a time and with a progress bar.
namespace gpubridge::cli {

/// Takes a piece of an array, and its offset in bytes.
using piece_sink = std::function<result<void>(std::uint64_t, const shared_bytes&)>;

/// `array_reader::open`, with a warning if part of the file goes unread.
result<array_reader> open_array(const std::filesystem::path& path, std::optional<dtype> type = {},
                                const std::string& tensor = {});

/// Hands all of `from` to `sink`, and returns the count of bytes.
result<std::uint64_t> stream(array_reader& from, const piece_sink& sink);

/// Returns once the data is on the device.
result<void> upload(array_reader& from, const queue& commands, const any_buffer& to);

/// `name` labels the progress bar.
result<void> download(const queue& commands, const any_buffer& from, const std::string& name,
                      const piece_sink& sink);

} // namespace gpubridge::cli
