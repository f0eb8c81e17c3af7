#pragma once

#include <cstddef>
#include <mutex>
#include <string>
#include <string_view>

namespace gpubridge::actors {

/// What a queue's kernels have printed, on its way from the device's threads to the client. Kernels
/// cannot be made to wait, so a client that falls behind gets a line in place of some text. Any
/// thread may use it.
class printed_text {
public:
  static constexpr std::size_t max_gathered_bytes = std::size_t{32} << 20U;
  /// Above what a client's downloads may hold, and below what would close its connection.
  static constexpr std::size_t max_unsent_bytes = std::size_t{192} << 20U;
  static constexpr std::string_view gap =
      "\n[output was dropped: the client takes it too slowly]\n";

  /// True if it is the first since the last `take`.
  bool append(std::string_view more);

  /// What to send on a connection that already holds `unsent_bytes`.
  std::string take(std::size_t unsent_bytes);

private:
  std::mutex mutex_;
  std::string text_;
  bool is_full_ = false;
  bool is_client_behind_ = false;
};

} // namespace gpubridge::actors
