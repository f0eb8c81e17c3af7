#include "actors/transfer/file_agent.hpp"

#include <algorithm>
#include <string_view>

#include "actors/transfer/last_write.hpp"
#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

namespace fs = std::filesystem;

constexpr std::uint64_t block_bytes = std::uint64_t{4} << 20U;
/// One is read while the other goes to the device.
constexpr unsigned max_blocks_under_way = 2;

/// It has to be quick, and need not withstand an attack. Should two nodes' libraries hash
/// differently, a shard that moves between them is refused, never wrong.
std::uint64_t extended(std::uint64_t checksum, std::span<const std::byte> block) {
  return (checksum * 0x9e3779b97f4a7c15U) +
         std::hash<std::string_view>{}({reinterpret_cast<const char*>(block.data()), block.size()});
}

} // namespace

void file_agent::describe(const messages::describe_file& wanted, asker who,
                          const responder& respond) const {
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

void file_agent::admit(job_id id, const messages::load_rows& wanted, asker who, responder respond) {
  const auto to = client_->adopt(wanted.to);
  auto file = open(wanted.path, who);
  if (file && (file->facts().fingerprint != wanted.fingerprint ||
               to.size_bytes() % size_of(file->facts().type) != 0)) {
    file = fail(errc::corrupt,
                wanted.path + " has changed since it was loaded, or differs between the nodes");
  }
  if (!file) {
    respond(from_here(std::move(file.error())));
    return;
  }
  const auto first = wanted.first_row * file->facts().row_length;
  jobs_.emplace(id, job{std::move(*file), to, to.device().queue(), first, std::move(respond)});
  advance(id);
}

void file_agent::advance(job_id id) {
  auto& work = jobs_.at(id);
  while (work.read_bytes < work.to.size_bytes() && work.blocks_under_way < max_blocks_under_way) {
    const auto size = std::min(block_bytes, work.to.size_bytes() - work.read_bytes);
    const auto storage = messages::allocate_chunk(size);
    const std::span block(storage.get(), size);
    if (const auto read = work.file.read(
            work.first_element + (work.read_bytes / size_of(work.file.facts().type)), block);
        !read) {
      finish(id, read);
      return;
    }
    work.checksum = extended(work.checksum, block);
    work.commands.write(work.to.slice_bytes(work.read_bytes, size), shared_bytes(storage, block));
    work.commands.flush().on_ready(self_.callback(&file_agent::on_written, id));
    work.read_bytes += size;
    ++work.blocks_under_way;
  }
  if (work.blocks_under_way == 0) {
    finish(id, work.file.check_unchanged());
  }
}

void file_agent::on_written(job_id id, const result<void>& outcome) {
  if (!outcome) {
    finish(id, outcome);
  } else if (const auto found = jobs_.find(id); found != jobs_.end()) {
    --found->second.blocks_under_way;
    advance(id);
  }
}

void file_agent::finish(job_id id, const result<void>& outcome) {
  const auto ended = jobs_.extract(id);
  if (!ended) {
    return;
  }
  const auto& work = ended.mapped();
  if (outcome) {
    work.respond(messages::loaded_rows{work.checksum});
  } else {
    fail_after_last_write(work.commands, work.respond, from_here(outcome.error()));
  }
}

error file_agent::from_here(error cause) const {
  cause.origin = cause.origin.empty() ? address_ : cause.origin;
  return cause;
}

} // namespace gpubridge::actors
