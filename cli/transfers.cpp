#include "cli/transfers.hpp"

#include <deque>

#include <fmt/format.h>

#include "cli/console.hpp"
#include "cli/progress_bar.hpp"

namespace gpubridge::cli {

namespace {

/// Enough to keep the disk, the network and the device busy together.
constexpr std::size_t pieces_in_flight = 4;

future<shared_bytes> read_piece(const queue& commands, const any_buffer& from,
                                std::uint64_t offset) {
  const auto count = std::min<std::uint64_t>(piece_bytes, from.size_bytes() - offset);
  const std::shared_ptr<std::byte[]> storage = std::make_unique_for_overwrite<std::byte[]>(count);
  const std::span piece(storage.get(), count);
  return commands.read(from.slice_bytes(offset, count), piece, storage).transform([=] {
    return shared_bytes(storage, piece);
  });
}

} // namespace

result<array_reader> open_array(const std::filesystem::path& path, std::optional<dtype> type,
                                const std::string& tensor) {
  auto reader = array_reader::open(path, type, {}, tensor);
  if (reader && reader->surplus_bytes() != 0) {
    print_warning(fmt::format("{}: the {} bytes after its first array are ignored", reader->name(),
                              reader->surplus_bytes()));
  }
  return reader;
}

result<std::uint64_t> stream(array_reader& from, const piece_sink& sink) {
  progress_bar progress(from.name(), from.size_bytes());
  for (std::uint64_t offset = 0;;) {
    const auto piece = from.next();
    if (!piece) {
      return fail(piece.error());
    }
    if (piece->size() == 0) {
      return offset;
    }
    if (const auto taken = sink(offset, *piece); !taken) {
      return fail(taken.error());
    }
    offset += piece->size();
    progress.advance(piece->size());
  }
}

result<void> upload(array_reader& from, const queue& commands, const any_buffer& to) {
  std::deque<event> written;
  const auto write = [&](std::uint64_t offset, const shared_bytes& piece) -> result<void> {
    commands.write(to.slice_bytes(offset, piece.size()), piece);
    written.push_back(commands.barrier());
    if (written.size() < pieces_in_flight) {
      return {};
    }
    auto oldest = written.front().ready();
    written.pop_front();
    return oldest.get();
  };
  return stream(from, write).and_then([&](std::uint64_t) { return commands.flush().get(); });
}

result<void> download(const queue& commands, const any_buffer& from, const std::string& name,
                      const piece_sink& sink) {
  progress_bar progress(name, from.size_bytes());
  std::deque<future<shared_bytes>> reads;
  result<void> outcome;
  std::uint64_t requested = 0;
  for (std::uint64_t offset = 0; outcome && offset < from.size_bytes(); offset += piece_bytes) {
    for (; reads.size() < pieces_in_flight && requested < from.size_bytes();
         requested += piece_bytes) {
      reads.push_back(read_piece(commands, from, requested));
    }
    outcome = reads.front().get().and_then([&](const shared_bytes& piece) {
      progress.advance(piece.size());
      return sink(offset, piece);
    });
    reads.pop_front();
  }
  // Left alone, each would log the failure that is being returned.
  for (auto& abandoned : reads) {
    abandoned.on_ready([](const result<shared_bytes>&) {});
  }
  return outcome;
}

} // namespace gpubridge::cli
