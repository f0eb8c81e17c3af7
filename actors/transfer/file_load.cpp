#include "actors/transfer/file_load.hpp"

namespace gpubridge::actors {

file_load::file_load(const messages::load_step& wanted, file_agent::asker who,
                     std::shared_ptr<gpu::memory> to, net::actor_ref<file_agent> files,
                     step_queue& queue)
    : cursor_(std::make_shared<file_agent::cursor>(file_agent::cursor{wanted, who})),
      to_(std::move(to)), files_(std::move(files)), queue_(queue) {
  ask();
}

void file_load::ask() {
  files_.tell(&file_agent::read_next, cursor_,
              [resume = queue_.own_resumer(), next = next_](result<file_agent::block> read) {
                resume([next, read = std::move(read)] { *next = read; });
              });
}

eventually<void> file_load::advance() {
  if (!*next_ || !queue_.has_succeeded(last_write_)) {
    return std::nullopt;
  }
  auto read = *std::exchange(*next_, std::nullopt);
  if (!read) {
    read.error().work = written_bytes_ > 0 ? outcome::unknown : read.error().work;
    return fail(std::move(read.error()));
  }
  if (read->data.size() != 0) {
    last_write_ = queue_.issue(
        gpu::write_operation{to_, cursor_->wanted.to.offset + written_bytes_, read->data});
    written_bytes_ += read->data.size();
  }
  if (!read->checksum) {
    ask();
    return std::nullopt;
  }
  queue_.answer(shared_bytes(std::vector{*read->checksum}));
  return result<void>();
}

std::optional<messages::trace_span> file_load::describe() const {
  const auto& wanted = cursor_->wanted;
  return messages::trace_span{
      .row = "files", .name = wanted.path, .size_bytes = wanted.to.size_bytes};
}

} // namespace gpubridge::actors
