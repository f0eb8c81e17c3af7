#include "actors/swarms/parcel_exchange.hpp"

#include "client/hosting/hosting.hpp"
#include "messages/swarm_hash.hpp"

namespace gpubridge::actors::swarms {

namespace {

any_grain grain_of(const parcel_exchange::setting& with, std::uint32_t index) {
  return with.client.grain(protocol::partition_type, protocol::partition_key(with.swarm, index));
}

} // namespace

void inlet::put(arrival next) {
  std::unique_lock lock(mutex_);
  arrivals_.push_back(std::move(next));
  is_wanted_ = true;
  call_if_due(lock);
}

void inlet::begin_turn() {
  const std::scoped_lock lock(mutex_);
  is_in_turn_ = true;
  is_called_ = false;
}

std::vector<arrival> inlet::take() {
  const std::scoped_lock lock(mutex_);
  is_wanted_ = false;
  return std::exchange(arrivals_, {});
}

void inlet::wake() {
  std::unique_lock lock(mutex_);
  is_wanted_ = true;
  call_if_due(lock);
}

void inlet::rest(bool has_more) {
  std::unique_lock lock(mutex_);
  is_in_turn_ = false;
  is_wanted_ |= has_more;
  call_if_due(lock);
}

void inlet::call_if_due(std::unique_lock<std::mutex>& lock) {
  if (is_wanted_ && !is_in_turn_ && !is_broken && !std::exchange(is_called_, true)) {
    lock.unlock();
    call(own_, parcel{run_}).on_ready(std::bind_front(&inlet::on_answer, shared_from_this()));
  }
}

void inlet::on_answer(const result<nothing>& answer) {
  if (!answer) {
    is_broken = true;
  }
}

void inlet_table::add(place where, const std::shared_ptr<inlet>& entry) {
  const std::scoped_lock lock(mutex_);
  std::erase_if(inlets_, [](const auto& each) { return each.second.expired(); });
  inlets_[where] = entry;
}

std::shared_ptr<inlet> inlet_table::find(place where) const {
  const std::scoped_lock lock(mutex_);
  const auto found = inlets_.find(where);
  return found != inlets_.end() ? found->second.lock() : nullptr;
}

parcel_exchange::parcel_exchange(setting given)
    : with_(std::move(given)),
      inlet_(std::make_shared<inlet>(grain_of(with_, with_.index), with_.run)),
      destinations_(with_.partitions) {
  with_.neighbours.add({with_.device, with_.run.tag, with_.index}, inlet_);
}

void parcel_exchange::accept(const parcel& given, std::uint32_t handlers) {
  const auto records = given.records.span();
  bool is_sound = records.size() % with_.record_bytes == 0;
  for (std::size_t offset = 0; is_sound && offset < records.size(); offset += with_.record_bytes) {
    const auto head = head_of(records.subspan(offset));
    is_sound = head.kind == abi::record_kind::send && head.handler < handlers &&
               head.status <= abi::record_status::waiting;
  }
  if (!is_sound) {
    throw bad_result({errc::protocol, "the parcel of messages is malformed"});
  }
  if (given.is_crowded == true) {
    crowded_.insert(given.sender);
  } else if (given.is_crowded == false) {
    crowded_.erase(given.sender);
  }
  if (!records.empty()) {
    add({given.cut, given.tag, nullptr, given.records});
  }
}

void parcel_exchange::add(arrival next) {
  balance_ -= next.tag;
  waiting_bytes_ += next.size_bytes();
  waiting_.push_back(std::move(next));
}

void parcel_exchange::gather() {
  for (auto& next : inlet_->take()) {
    add(std::move(next));
  }
  const bool was_crowded = crowded_.contains(with_.index);
  if (was_crowded == (waiting_bytes_ > share_bytes(with_.partitions) / (was_crowded ? 2 : 1))) {
    return;
  }
  if (was_crowded) {
    crowded_.erase(with_.index);
  } else {
    crowded_.insert(with_.index);
  }
  for (std::uint32_t index = 0; index < with_.partitions; ++index) {
    if (index != with_.index) {
      post(destination_of(index).grain,
           {.run = with_.run, .sender = with_.index, .is_crowded = !was_crowded});
    }
  }
}

void parcel_exchange::fill(stage& empty, const round_runner& runner, const queue& commands) {
  const auto size_bytes =
      std::min(waiting_bytes_, std::uint64_t{runner.stage_records()} * with_.record_bytes);
  const auto& to =
      runner.fill(empty, static_cast<std::uint32_t>(size_bytes / with_.record_bytes), false);
  waiting_bytes_ -= size_bytes;
  for (std::uint64_t offset = 0; offset != size_bytes;) {
    auto& next = waiting_.front();
    const auto taken = std::min(next.size_bytes(), size_bytes - offset);
    const auto left = next.size_bytes() - taken;
    if (next.on_device.is_null()) {
      commands.write(to.slice_bytes(offset, taken), next.on_host.slice(0, taken));
      next.on_host = next.on_host.slice(taken, left);
    } else {
      commands.copy(next.on_device.slice_bytes(0, taken), to.slice_bytes(offset, taken));
      next.on_device = next.on_device.slice_bytes(taken, left);
    }
    offset += taken;
    if (left == 0) {
      waiting_.pop_front();
    }
  }
}

parcel_exchange::destination& parcel_exchange::destination_of(std::uint32_t index) {
  auto& known = destinations_[index];
  if (!known) { // No partition moves within a run, and all have started before any sends.
    const auto neighbour = with_.neighbours.find({with_.device, with_.run.tag, index});
    known.emplace(destination{grain_of(with_, index), neighbour, neighbour != nullptr});
  }
  return *known;
}

std::uint64_t parcel_exchange::next_tag() {
  const auto tag = protocol::scrambled(protocol::scrambled(with_.run.tag + with_.index) + ++sent_);
  balance_ += tag;
  return tag;
}

void parcel_exchange::post(const any_grain& callee, const parcel& made) const {
  const auto size_bytes = made.records.size();
  const auto limit_bytes = share_bytes(with_.partitions);
  inlet_->unanswered_bytes += size_bytes;
  call(callee, made)
      .on_ready([own = inlet_, size_bytes, limit_bytes](const result<nothing>& answer) {
        own->on_answer(answer);
        const auto before = own->unanswered_bytes.fetch_sub(size_bytes);
        if (before >= limit_bytes && before - size_bytes < limit_bytes) {
          own->wake();
        }
      });
}

task<void> parcel_exchange::send(const queue& commands, std::vector<any_buffer> sent,
                                 std::uint64_t cut) {
  std::uint64_t near_bytes = 0;
  for (std::uint32_t index = 0; index < sent.size(); ++index) {
    if (!sent[index].is_null() && destination_of(index).is_neighbour) {
      near_bytes += sent[index].size_bytes();
    }
  }
  const auto near = near_bytes != 0 ? commands.allocate(dtype::opaque, near_bytes) : nullptr;
  std::vector<std::pair<std::uint32_t, arrival>> made;
  for (std::uint32_t index = 0; index < sent.size(); ++index) {
    if (sent[index].is_null()) {
      continue;
    }
    auto& next = made.emplace_back(index, arrival{cut}).second;
    if (const auto size_bytes = sent[index].size_bytes(); destination_of(index).is_neighbour) {
      near_bytes -= size_bytes;
      next.on_device = near.slice_bytes(near_bytes, size_bytes);
      commands.copy(sent[index], next.on_device);
    } else {
      const auto copy = std::make_shared<bytes>(size_bytes);
      client::hosting::enqueue_read(commands, sent[index], copy);
      next.on_host = shared_bytes(copy, *copy);
    }
  }
  if (made.empty()) {
    co_return;
  }
  auto copying = commands.flush();
  unwrap(co_await copying);
  for (auto& [index, next] : made) {
    hand_over(destination_of(index), std::move(next));
  }
}

void parcel_exchange::hand_over(const destination& to, arrival next) {
  if (const auto neighbour = to.neighbour.lock()) {
    next.tag = next_tag();
    neighbour->put(std::move(next));
  } else if (to.is_neighbour) {
    inlet_->is_broken = true;
  } else {
    const auto most_bytes = protocol::max_batch_bytes / with_.record_bytes * with_.record_bytes;
    for (std::size_t offset = 0; offset < next.on_host.size(); offset += most_bytes) {
      post(to.grain,
           {with_.run, next.cut, next_tag(),
            next.on_host.slice(offset, std::min(most_bytes, next.on_host.size() - offset))});
    }
  }
}

} // namespace gpubridge::actors::swarms
