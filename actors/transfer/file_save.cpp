#include "actors/transfer/file_save.hpp"

#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

struct draft_guard : gpu::resource {
  draft_guard(net::actor_ref<file_agent> agent, std::shared_ptr<file_agent::save_cursor> save)
      : files(std::move(agent)), cursor(std::move(save)) {}
  ~draft_guard() override { files.tell(&file_agent::discard, cursor); }

  net::actor_ref<file_agent> files;
  std::shared_ptr<file_agent::save_cursor> cursor;
};

} // namespace

file_save::file_save(const messages::save_step& wanted, file_agent::asker who,
                     std::vector<std::shared_ptr<gpu::memory>> memory,
                     net::actor_ref<file_agent> files, step_queue& queue,
                     std::shared_ptr<void>& guard)
    : cursor_(std::make_shared<file_agent::save_cursor>(file_agent::save_cursor{wanted, who})),
      memory_(std::move(memory)), files_(std::move(files)), queue_(queue),
      fetching_(queue.latest_batch()) {
  const auto* const earlier = static_cast<const draft_guard*>(guard.get());
  if (earlier == nullptr || earlier->cursor->wanted.draft != wanted.draft) {
    guard = std::make_shared<draft_guard>(files_, cursor_);
  }
  if (writes()) {
    fetch_block();
  }
}

void file_save::fetch_block() {
  const auto& from = cursor_->wanted.from;
  const auto size = std::min(file_agent::block_bytes, from.size_bytes - fetched_bytes_);
  const auto storage = messages::allocate_chunk(size);
  const std::span room(storage.get(), size);
  if (size != 0) {
    fetching_ =
        queue_.issue(gpu::read_operation{memory_[0], from.offset + fetched_bytes_, room, storage});
  }
  next_ = shared_bytes(storage, room);
  fetched_bytes_ += size;
}

eventually<void> file_save::advance() {
  const auto& wanted = cursor_->wanted;
  if (writes() && wanted.checksum.size_bytes != sizeof(std::uint64_t)) {
    return fail(errc::protocol, "the step of a save is malformed");
  }
  const auto so_far = *checksum_;
  if (!so_far || !queue_.has_succeeded(fetching_)) {
    return std::nullopt;
  }
  if (!*so_far) {
    return fail(so_far->error());
  }
  if (!next_) {
    if (writes()) {
      queue_.issue(gpu::write_operation{memory_[1], wanted.checksum.offset,
                                        shared_bytes(std::vector{**so_far})});
    }
    return result<void>();
  }
  checksum_->reset();
  files_.tell(&file_agent::save_next, cursor_, *std::exchange(next_, std::nullopt),
              [resume = queue_.own_resumer(), checksum = checksum_](result<std::uint64_t> found) {
                resume([checksum, found = std::move(found)] { *checksum = found; });
              });
  if (writes() && fetched_bytes_ < wanted.from.size_bytes) {
    fetch_block();
  }
  return std::nullopt;
}

std::optional<messages::trace_span> file_save::describe() const {
  const auto& wanted = cursor_->wanted;
  return messages::trace_span{
      .row = "files", .name = wanted.path, .size_bytes = wanted.from.size_bytes};
}

} // namespace gpubridge::actors
