#include "actors/transfer/file_agent.hpp"

#include <algorithm>
#include <string_view>

#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t block_bytes = std::uint64_t{4} << 20U;

/// It has to be quick, and need not withstand an attack. Should two nodes' libraries hash
/// differently, a shard that moves between them is refused, never wrong.
std::uint64_t extended(std::uint64_t checksum, std::span<const std::byte> block) {
  return (checksum * 0x9e3779b97f4a7c15U) +
         std::hash<std::string_view>{}({reinterpret_cast<const char*>(block.data()), block.size()});
}

tl::unexpected<error> has_changed(const std::string& path) {
  return fail(errc::corrupt,
              path + " has changed since it was loaded, or differs between the nodes");
}

} // namespace

void file_agent::describe(const messages::describe_file& wanted, asker who,
                          const net::channel::reply_handler& respond) const {
  const auto file = open(wanted.path, who);
  respond(file ? messages::reply_body(file->facts()) : from_here(file.error()));
}

result<npy_file> file_agent::open(const std::string& path, asker who) const {
  if (who == asker::in_process) {
    return npy_file::open(path);
  }
  std::error_code failure;
  const auto real = fs::weakly_canonical(path, failure);
  const auto within = read_dir_.empty() || failure
                          ? fs::path()
                          : real.lexically_relative(fs::canonical(read_dir_, failure));
  if (failure || within.empty() || *within.begin() == "..") {
    return fail(errc::invalid_argument, path + " is not under the node's --read-dir");
  }
  return npy_file::open(real);
}

void file_agent::read_next(const std::shared_ptr<cursor>& load,
                           const gpu::callback<block>& done) const {
  done(next_block(*load).map_error([this](error cause) { return from_here(std::move(cause)); }));
}

result<file_agent::block> file_agent::next_block(cursor& load) const {
  const auto& wanted = load.wanted;
  if (!load.file) {
    auto opened = open(wanted.path, load.who);
    if (!opened) {
      return fail(std::move(opened.error()));
    }
    load.file.emplace(std::move(*opened));
  }
  const auto& facts = load.file->facts();
  if (facts.fingerprint != wanted.fingerprint || wanted.to.size_bytes % size_of(facts.type) != 0) {
    return has_changed(wanted.path);
  }
  const auto size = std::min(block_bytes, wanted.to.size_bytes - load.read_bytes);
  const auto storage = messages::allocate_chunk(size);
  const std::span room(storage.get(), size);
  const auto first =
      (wanted.first_row * facts.row_length) + (load.read_bytes / size_of(facts.type));
  if (auto read = size != 0 ? load.file->read(first, room) : result<void>(); !read) {
    return fail(std::move(read.error()));
  }
  load.checksum = extended(load.checksum, room);
  load.read_bytes += size;
  if (load.read_bytes < wanted.to.size_bytes) {
    return block{{storage, room}};
  }
  if (wanted.checksum.value_or(load.checksum) != load.checksum) {
    return has_changed(wanted.path);
  }
  return load.file->check_unchanged().map([&] { return block{{storage, room}, load.checksum}; });
}

error file_agent::from_here(error cause) const {
  cause.origin = cause.origin.empty() ? address_ : cause.origin;
  return cause;
}

} // namespace gpubridge::actors
