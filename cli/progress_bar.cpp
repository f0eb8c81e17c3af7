#include "cli/progress_bar.hpp"

#include <sys/ioctl.h>
#include <unistd.h>

#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/text_report.hpp"
#include "os/child_process.hpp"

namespace gpubridge::cli {

namespace {

constexpr std::string_view wipe_line = "\r\x1b[K";
constexpr std::chrono::milliseconds redraw_interval{100};
constexpr std::size_t bar_columns = 24;

bool stderr_is_screen() {
  return ::isatty(STDERR_FILENO) == 1 && os::variable("TERM") != "dumb";
}

std::size_t screen_columns() {
  winsize size{};
  return ::ioctl(STDERR_FILENO, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : 80;
}

} // namespace

progress_bar::progress_bar(std::string label, std::optional<std::uint64_t> total_bytes)
    : label_(std::move(label)), total_bytes_(total_bytes),
      visible_(total_bytes != 0 && stderr_is_screen()) {
  advance(0);
}

progress_bar::~progress_bar() {
  if (visible_) {
    print_aside(wipe_line);
  }
}

void progress_bar::advance(std::uint64_t count_bytes) {
  done_bytes_ += count_bytes;
  const auto now = std::chrono::steady_clock::now();
  if (visible_ && (now - drawn_at_ >= redraw_interval || done_bytes_ == total_bytes_)) {
    drawn_at_ = now;
    draw();
  }
}

void progress_bar::draw() const {
  auto line = format_size(done_bytes_);
  if (total_bytes_) {
    const double share = static_cast<double>(done_bytes_) / static_cast<double>(*total_bytes_);
    const std::string filled(static_cast<std::size_t>(share * bar_columns), '#');
    line = fmt::format("[{:<{}}] {:3}%  {} of {}", filled, bar_columns,
                       static_cast<int>(share * 100), line, format_size(*total_bytes_));
  }
  line += "  " + label_;
  // A line that wraps could not be wiped.
  print_aside(std::string(wipe_line) + line.substr(0, screen_columns() - 1));
}

} // namespace gpubridge::cli
