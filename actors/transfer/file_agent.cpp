#include "actors/transfer/file_agent.hpp"

#include <algorithm>
#include <string_view>

#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

namespace fs = std::filesystem;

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

/// `real` has no symbolic links.
bool is_under(const fs::path& real, const fs::path& folder) {
  std::error_code failure;
  const auto within =
      folder.empty() ? fs::path() : real.lexically_relative(fs::canonical(folder, failure));
  return !failure && !within.empty() && *within.begin() != "..";
}

/// Empty if that cannot be told.
fs::path without_links(const std::string& path) {
  std::error_code failure;
  if (path.find('\0') != std::string::npos) {
    return {};
  }
  // After a folder that is absent and "..", the first pass follows no more links.
  return fs::weakly_canonical(fs::weakly_canonical(path, failure), failure);
}

} // namespace

void file_agent::describe(const messages::describe_file& wanted, asker who,
                          const net::channel::reply_handler& respond) const {
  const auto file = open(wanted.path, wanted.format, who);
  respond(file ? messages::reply_body(file->facts()) : from_here(file.error()));
}

result<array_file> file_agent::open(const std::string& path, const messages::file_format& format,
                                    asker who) const {
  if (who == asker::in_process) {
    return array_file::open(path, format);
  }
  const auto real = without_links(path);
  if (!is_under(real, read_dir_) && !is_under(real, write_dir_)) {
    return fail(errc::invalid_argument, path + " is not under the node's --read-dir");
  }
  return array_file::open(real, format);
}

void file_agent::read_next(const std::shared_ptr<cursor>& load,
                           const gpu::callback<block>& done) const {
  done(next_block(*load).map_error([this](error cause) { return from_here(std::move(cause)); }));
}

result<file_agent::block> file_agent::next_block(cursor& load) const {
  const auto& wanted = load.wanted;
  if (!load.file) {
    auto opened = open(wanted.path, wanted.format, load.who);
    if (!opened) {
      return fail(std::move(opened.error()));
    }
    load.file.emplace(std::move(*opened));
  }
  const auto& facts = load.file->facts();
  if ((!wanted.fingerprint.empty() && facts.fingerprint != wanted.fingerprint) ||
      wanted.to.size_bytes % size_of(facts.type) != 0) {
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

void file_agent::save_next(const std::shared_ptr<save_cursor>& save, const shared_bytes& data,
                           const gpu::callback<std::uint64_t>& done) const {
  auto outcome = save_block(*save, data.span());
  if (!outcome) {
    discard(save);
  }
  done(outcome ? result<std::uint64_t>(save->checksum) : fail(from_here(outcome.error())));
}

result<void> file_agent::save_block(save_cursor& save, std::span<const std::byte> data) const {
  const auto& wanted = save.wanted;
  if (!save.draft) {
    const auto real = without_links(wanted.path);
    // The draft lies beside the file, so the folder itself is no such path.
    if (save.who == asker::remote && !is_under(real.parent_path(), write_dir_)) {
      return fail(errc::invalid_argument, wanted.path + " is not under the node's --write-dir");
    }
    if (!real.has_filename()) {
      return fail(errc::invalid_argument, "cannot write " + wanted.path + ": it names no file");
    }
    save.draft.emplace(real, wanted.draft);
  }
  switch (wanted.does) {
  case messages::save_step::phase::begin:
    return wanted.header.empty() ? result<void>()
                                 : save.draft->create(wanted.offset, wanted.header);
  case messages::save_step::phase::commit: return save.draft->commit();
  default: break;
  }
  return save.draft->write(wanted.offset + save.written_bytes, data).and_then([&] {
    save.checksum = extended(save.checksum, data);
    save.written_bytes += data.size();
    return save.written_bytes < wanted.from.size_bytes ? result<void>() : save.draft->close();
  });
}

// NOLINTNEXTLINE(readability-convert-member-functions-to-static): it is a message
void file_agent::discard(const std::shared_ptr<save_cursor>& save) const {
  if (save->draft) {
    save->draft->remove();
  }
}

error file_agent::from_here(error cause) const {
  cause.origin = cause.origin.empty() ? address_ : cause.origin;
  return cause;
}

} // namespace gpubridge::actors
