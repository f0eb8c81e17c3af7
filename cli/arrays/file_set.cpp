#include "cli/arrays/file_set.hpp"

#include <algorithm>

#include <fmt/format.h>

#include "cli/progress_bar.hpp"
#include "client/arrays/array_state.hpp"

namespace gpubridge::cli {

namespace {

std::optional<array_shape> shape_of(const array_reader& file) {
  if (file.has_shape()) {
    return file.shape();
  }
  const auto size_bytes = file.size_bytes();
  return size_bytes ? std::optional(array_shape{*size_bytes / size_of(file.type())}) : std::nullopt;
}

} // namespace

result<file_set> file_set::of(std::vector<array_reader> files) {
  file_set made(std::move(files));
  const auto& model = *std::ranges::max_element(made.files_, {}, [](const array_reader& each) {
    return std::pair(each.has_shape(), each.size_bytes().has_value());
  });
  const auto shape = shape_of(model);
  for (const auto& each : made.files_) {
    if (const auto own = shape_of(each);
        shape && own && (each.has_shape() ? own != shape : volume(*own) != volume(*shape))) {
      return fail(errc::argument_mismatch,
                  fmt::format("the shapes differ: {} for {}, and {} for {}",
                              client::shape_text(*shape), model.name(), client::shape_text(*own),
                              each.name()));
    }
  }
  made.shape_ = shape;
  return made;
}

result<void> file_set::refill(std::size_t file) {
  if (unread_[file].size() != 0) {
    return {};
  }
  return files_[file].next().map([&](shared_bytes piece) { unread_[file] = std::move(piece); });
}

result<shared_bytes> file_set::next(std::size_t file, std::uint64_t size_bytes) {
  auto& rest = unread_[file];
  const auto take = [&](std::uint64_t count) {
    return std::exchange(rest, rest.slice(count, rest.size() - count)).slice(0, count);
  };
  auto filled = refill(file);
  if (filled && rest.size() >= size_bytes) {
    auto whole = take(size_bytes);
    return refill(file).map([&] { return std::move(whole); });
  }
  bytes joined;
  if (const auto known = files_[file].size_bytes()) {
    joined.reserve(std::min(size_bytes, *known));
  }
  for (; filled && rest.size() != 0 && joined.size() < size_bytes; filled = refill(file)) {
    const auto part = take(std::min(rest.size(), size_bytes - joined.size()));
    joined.insert(joined.end(), part.span().begin(), part.span().end());
  }
  return filled.map([&] { return shared_bytes(std::move(joined)); });
}

result<void> file_set::read(const std::function<std::uint64_t()>& chunk_elements,
                            const chunk_sink& take) {
  progress_bar progress(files_.front().name(), files_.front().size_bytes());
  for (bool is_last = false; !is_last;) {
    const auto wanted = chunk_elements();
    std::vector<shared_bytes> chunks;
    std::uint64_t count = 0;
    for (std::size_t file = 0; file < files_.size(); ++file) {
      const auto each = size_of(files_[file].type());
      auto chunk = next(file, wanted * each);
      if (!chunk) {
        return fail(chunk.error());
      }
      const std::pair own(chunk->size() / each, unread_[file].size() == 0);
      if (file != 0 && own != std::pair(count, is_last)) {
        return fail(errc::argument_mismatch,
                    fmt::format("{} and {} have different numbers of elements",
                                files_.front().name(), files_[file].name()));
      }
      std::tie(count, is_last) = own;
      chunks.push_back(std::move(*chunk));
    }
    if (auto taken = take(chunks, is_last); !taken) {
      return taken;
    }
    elements_read_ += count;
    progress.advance(chunks.front().size());
  }
  return {};
}

} // namespace gpubridge::cli
