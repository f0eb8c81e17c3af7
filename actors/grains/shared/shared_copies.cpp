#include "actors/grains/shared/shared_copies.hpp"

#include <fmt/core.h>

#include <gpubridge/cbor.hpp>

#include "client/hosting/hosting.hpp"
#include "messages/codec.hpp"
#include "messages/shared_data.hpp"
#include "os/clock.hpp"
#include "os/ids.hpp"
#include "os/log.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
namespace protocol = messages::shared_data;

constexpr auto poll_interval = 1s;
/// After a version could not be copied, as for the lack of memory.
constexpr auto pause_after_failure = 5s;
constexpr auto idle_time = 15min;

result<protocol::edition> edition_in(const bytes& answer) {
  return from_cbor<std::vector<std::uint8_t>>(answer).and_then([](const auto& encoded) {
    return messages::decode<protocol::edition>(
        shared_bytes(nullptr, std::as_bytes(std::span(encoded))));
  });
}

result<shared_copy> offered_to(std::uint64_t at_least, const std::string& name,
                               const std::optional<shared_copy>& copy) {
  if (!copy) {
    return fail(errc::invalid_argument, fmt::format("there is no shared data '{}'", name));
  }
  if (copy->version < at_least) {
    return fail(errc::out_of_range,
                fmt::format("the shared data '{}' has no version {}; its latest is {}", name,
                            at_least, copy->version));
  }
  return *copy;
}

} // namespace

shared_copies::shared_copies(const cluster& own, device home)
    : client_(client::hosting::as_caller(own, os::random_number(1))), home_(std::move(home)) {}

future<shared_copy> shared_copies::get(const std::string& name, std::uint64_t at_least) {
  std::unique_lock lock(mutex_);
  auto& known = entries_[name];
  known.used_at = os::now();
  if (known.copy && known.copy->version >= at_least) {
    return future<shared_copy>(*known.copy);
  }
  const client::promise<shared_copy> answer;
  known.waiting.push_back({at_least, answer});
  if (!known.is_fetching) {
    fetch(name, known, lock);
  }
  return answer.get_future(client_options{}.timeout);
}

std::uint64_t shared_copies::size_bytes() const {
  const std::scoped_lock lock(mutex_);
  std::uint64_t total = 0;
  for (const auto& [name, known] : entries_) {
    total += known.copy ? known.copy->values.size_bytes() : 0;
  }
  return total;
}

void shared_copies::poll(const std::string& name) {
  std::unique_lock lock(mutex_);
  const auto known = entries_.find(name);
  if (known == entries_.end() || known->second.is_fetching) {
    return;
  }
  if (os::now() - known->second.used_at < idle_time) {
    fetch(name, known->second, lock);
    return;
  }
  const auto unused = entries_.extract(known);
  lock.unlock();
}

void shared_copies::fetch(const std::string& name, entry& known,
                          std::unique_lock<std::mutex>& lock) {
  known.is_fetching = true;
  known.served = std::exchange(known.waiting, {});
  const auto timer = known.next_poll;
  const auto tag = known.tag;
  lock.unlock();
  net::cancel_timer(timer);
  client_.grain(protocol::type, name)
      .call_by_name(protocol::fetch, unwrap(cbor_arguments(tag)))
      .on_ready([weak = weak_from_this(), name](const result<bytes>& answer) {
        if (const auto self = weak.lock()) {
          self->on_answer(name, answer);
        }
      });
}

void shared_copies::on_answer(const std::string& name, const result<bytes>& answer) {
  const auto latest = answer.and_then(edition_in);
  if (!latest || !latest->data) {
    on_fetched(name, latest ? latest->tag : 0,
               latest.map([](const auto&) { return std::optional<shared_copy>(); }));
    return;
  }
  client::hosting::borrow_unchanging(client_, *latest->data, home_)
      .on_ready([weak = weak_from_this(), name, edition = *latest](const result<any_buffer>& own) {
        if (!own) {
          os::log_warning(fmt::format("cannot copy version {} of the shared data '{}': {}",
                                      edition.version, name, own.error().message));
        }
        if (const auto self = weak.lock()) {
          self->on_fetched(name, edition.tag, own.map([&](const any_buffer& values) {
            return std::optional(shared_copy{values, edition.version});
          }));
        }
      });
}

void shared_copies::on_fetched(const std::string& name, std::uint64_t tag,
                               result<std::optional<shared_copy>> latest) {
  std::unique_lock lock(mutex_);
  auto& known = entries_.at(name);
  if (latest && tag != known.tag) {
    known.copy.swap(*latest); // The one before goes once the lock is released.
    known.tag = tag;
  }
  const auto copy = known.copy;
  auto readers = std::exchange(known.served, {});
  // The others must ask again, since what they wait for may be newer than this answer.
  std::erase_if(known.waiting, [&](const reader& each) {
    const bool is_content = copy && copy->version >= each.at_least;
    if (is_content) {
      readers.push_back(each);
    }
    return is_content;
  });
  known.is_fetching = false;
  if (!known.waiting.empty()) {
    fetch(name, known, lock);
  } else if (copy) {
    known.next_poll = net::start_timer(latest ? poll_interval : pause_after_failure,
                                       [weak = weak_from_this(), name] {
                                         if (const auto self = weak.lock()) {
                                           self->poll(name);
                                         }
                                       });
    lock.unlock();
  } else {
    entries_.erase(name);
    lock.unlock();
  }
  for (const auto& [at_least, answer] : readers) {
    auto offered = offered_to(at_least, name, copy);
    answer(offered || latest ? std::move(offered) : fail(latest.error()));
  }
}

} // namespace gpubridge::actors
