#include "gpu/cpu/ptx/line_table.hpp"

#include <algorithm>

namespace gpubridge::gpu::cpu::ptx {
namespace {

constexpr std::uint64_t max_number = 0xffff'ffff;

} // namespace

void line_table::parse_file(lexer& in) {
  auto& name = files_[in.take_count(max_number)];
  // A folder may come first, and a time and a size last.
  while (in.peek().size() >= 2 && in.peek().starts_with('"')) {
    name = in.take().substr(1);
    name.remove_suffix(1);
  }
  while (in.accept(",")) {
    in.take();
  }
}

line_table::position line_table::parse_position(lexer& in) {
  return {line{in.take_count(max_number), in.take_count(max_number)}, in.take_count(max_number)};
}

std::uint32_t line_table::parse_place(lexer& in) {
  const auto own = parse_position(in);
  auto outermost = own.first;
  while (in.accept(",")) {
    if (in.accept("inlined_at")) {
      const auto call = parse_position(in);
      outermost = callers_.try_emplace(call, call.first).first->second;
    } else {
      in.expect("function_name");
      in.take();
      in.take_offset();
    }
  }
  callers_[own] = outermost;
  if (own.first.second == 0) {
    return 0;
  }
  const auto next = static_cast<std::uint32_t>(numbers_.size() + 1);
  return numbers_.try_emplace({own.first, outermost}, next).first->second;
}

std::string line_table::describe(line where) const {
  const auto file = files_.find(where.first);
  const auto path = file != files_.end() ? file->second : "?";
  // The folders are those of whichever machine compiled it, so they only tell namesakes apart.
  auto start = path.rfind('/');
  const auto is_namesake = [&](const auto& other) {
    return other.second != path && other.second.ends_with(path.substr(start));
  };
  while (start != 0 && start != std::string_view::npos &&
         std::ranges::any_of(files_, is_namesake)) {
    start = path.rfind('/', start - 1);
  }
  return std::string(path.substr(start + 1)) + ':' + std::to_string(where.second);
}

std::vector<std::string> line_table::describe_places() const {
  std::vector<std::string> places(numbers_.size() + 1);
  for (const auto& [lines, number] : numbers_) {
    const auto& [own, outermost] = lines;
    places[number] = describe(own);
    if (own != outermost) {
      places[number] += ", called from " + describe(outermost);
    }
  }
  return places;
}

} // namespace gpubridge::gpu::cpu::ptx
