#include "actors/transfer/transfer_agent.hpp"

#include <algorithm>

#include "actors/transfer/last_write.hpp"
#include "messages/chunk_memory.hpp"

namespace gpubridge::actors {

namespace {

// 4 MiB for a copy, and 32 MiB for all of them.
constexpr unsigned max_chunks_of_a_job = 16;
constexpr unsigned max_chunks = 128;

} // namespace

transfer_agent::~transfer_agent() {
  while (!jobs_.empty()) {
    finish(jobs_.begin()->first, fail(errc::node_lost, "the node is stopping", outcome::unknown));
  }
}

void transfer_agent::serve_as(cluster client) {
  client_.emplace(std::move(client));
}

void transfer_agent::admit(job_id id, const messages::transfer& wanted, responder respond) {
  const auto from = client_->adopt(wanted.from);
  const auto to = client_->adopt(wanted.to);
  jobs_.emplace(id, job{from, to, from.device().queue(), to.device().queue(), std::move(respond)});
  if (from.size_bytes() == 0) {
    finish(id, {});
  }
  start_chunks();
}

void transfer_agent::start_chunks() {
  for (auto next = jobs_.begin(); next != jobs_.end() && chunks_under_way_ < max_chunks; ++next) {
    auto& copy = next->second;
    while (copy.started_bytes < copy.from.size_bytes() &&
           copy.chunks_under_way < max_chunks_of_a_job && chunks_under_way_ < max_chunks) {
      const auto size =
          std::min(messages::chunk_bytes, copy.from.size_bytes() - copy.started_bytes);
      const auto offset = std::exchange(copy.started_bytes, copy.started_bytes + size);
      const auto storage = messages::allocate_chunk(size);
      const std::span chunk(storage.get(), size);
      ++copy.chunks_under_way;
      ++chunks_under_way_;
      copy.reading.read(copy.from.slice_bytes(offset, size), chunk, storage)
          .on_ready(self_.callback(&transfer_agent::on_read, next->first, offset,
                                   shared_bytes(storage, chunk)));
    }
  }
}

void transfer_agent::on_read(job_id id, std::uint64_t offset, const shared_bytes& chunk,
                             const result<void>& outcome) {
  const auto found = jobs_.find(id);
  if (found == jobs_.end() || !outcome) {
    on_chunk_ended(id, outcome);
    return;
  }
  const auto& copy = found->second;
  copy.writing.write(copy.to.slice_bytes(offset, chunk.size()), chunk);
  copy.writing.flush().on_ready(self_.callback(&transfer_agent::on_chunk_ended, id));
}

void transfer_agent::on_chunk_ended(job_id id, const result<void>& outcome) {
  --chunks_under_way_;
  if (const auto found = jobs_.find(id); found != jobs_.end()) {
    auto& copy = found->second;
    if (!outcome ||
        (--copy.chunks_under_way == 0 && copy.started_bytes == copy.from.size_bytes())) {
      finish(id, outcome);
    }
  }
  start_chunks();
}

void transfer_agent::finish(job_id id, const result<void>& outcome) {
  const auto ended = jobs_.extract(id);
  if (!ended) {
    return;
  }
  const auto& copy = ended.mapped();
  if (outcome) {
    copy.respond(messages::done{});
    return;
  }
  copy.reading.cancel();
  auto cause = outcome.error();
  cause.work = copy.started_bytes > 0 ? outcome::unknown : cause.work;
  fail_after_last_write(copy.writing, copy.respond, std::move(cause));
}

} // namespace gpubridge::actors
