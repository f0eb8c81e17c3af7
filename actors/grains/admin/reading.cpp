// The operator's requests that change nothing, beyond bringing checkpoints forward.

#include <algorithm>

#include "actors/grains/admin/admin_service.hpp"
#include "actors/grains/topics/topic_grain.hpp"
#include "os/clock.hpp"
#include "os/text.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
namespace admin = messages::admin;

// A range of the store comes with its records, each of up to 1 MiB. So it is long only while they
// have been small.
constexpr std::uint32_t least_range = 16;
constexpr std::uint32_t longest_range = 128;
constexpr std::size_t max_page_bytes = 4 << 20;
/// A page ends after so many, even if they held nothing to list.
constexpr unsigned max_ranges = 128;

constexpr auto save_poll_interval = 20ms;
/// All at once would hold all their snapshots in memory.
constexpr std::size_t saves_at_once = 512;
constexpr std::size_t save_bytes_at_once = 64 << 20;
constexpr auto save_patience = 30s;
constexpr auto longest_saving = 5min;
constexpr auto show_patience = 2s;
constexpr auto reader_patience = 60s;

/// Also gives what its record holds, if that can be read.
std::optional<saved_state> summarise(const std::string& name,
                                     const std::optional<net::grain_owner>& owner,
                                     const net::saved_record& record, grain_summary& into) {
  into = {std::string(messages::type_in(name)), std::string(messages::key_in(name)),
          owner ? owner->address : "", record.version != 0, record.content.size()};
  if (!into.is_saved) {
    return std::nullopt;
  }
  auto saved = from_record(record.content);
  if (!saved) {
    into.damage = std::move(saved.error().message);
    return std::nullopt;
  }
  into.size_bytes += saved->large_fields.size_bytes;
  for (const auto& each : saved->buffers) {
    into.size_bytes += each.parts.empty() ? 0 : each.size_bytes;
  }
  return std::move(*saved);
}

/// Gives the bytes that it has added.
std::size_t add_if_wanted(net::known_grain& grain, const admin::list& wanted, admin::page& to) {
  admin::listed entry;
  const auto saved = summarise(grain.name, grain.owner, grain.state, entry.summary);
  const auto has_subscriber = [&] { // A topic with fields in files may have any.
    return saved && (saved->large_fields.size_bytes != 0 ||
                     topic_has_subscriber(saved->fields, wanted.subscriber));
  };
  if (!wanted.subscriber.empty() && !has_subscriber()) {
    return 0;
  }
  if (wanted.with_records && saved) {
    entry.record = std::move(grain.state.content);
    entry.has_files = !saved->all_parts().empty();
    entry.has_reminders = !saved->reminders.empty();
  }
  return grain.name.size() + to.grains.emplace_back(std::move(entry)).record.size();
}

void describe(saved_state& saved, admin::opened& into) {
  into.details.fields = std::move(saved.fields);
  for (const auto& each : saved.buffers) {
    into.details.buffers.push_back(
        {each.name, each.type, each.size_bytes, static_cast<std::uint32_t>(each.parts.size())});
  }
  for (const auto& each : saved.reminders) {
    into.details.reminders.push_back({each.name, each.method, each.due(),
                                      std::chrono::milliseconds(each.every_ms), each.failures});
  }
  into.parts = static_cast<std::uint32_t>(saved.all_parts().size());
  into.field_parts = static_cast<std::uint32_t>(saved.large_fields.parts.size());
}

/// In the order of `all_parts`.
std::vector<std::uint64_t> part_sizes(const saved_state& saved) {
  std::vector<std::uint64_t> sizes;
  const auto add = [&](const saved_buffer& plan) {
    for (std::size_t index = 0; index < plan.parts.size(); ++index) {
      sizes.push_back(size_of_part(plan, index));
    }
  };
  add(saved.large_fields);
  std::ranges::for_each(saved.buffers, add);
  return sizes;
}

bool has_checkpoints(const residence& grain) {
  return grain.type.options.saving <= saving::every_call;
}

bool lacks_save(const residence& grain, activation::time_point since) {
  return grain.members.front()->unsaved_since() <= since;
}

class scoped_pin {
public:
  scoped_pin(state_files& files, const std::string& grain)
      : files_(files), grain_(grain), id_(files.pin(grain)) {}
  scoped_pin(const scoped_pin&) = delete;
  scoped_pin& operator=(const scoped_pin&) = delete;
  ~scoped_pin() { files_.unpin(id_, grain_); }

  void narrow(std::vector<std::string> parts) const { files_.narrow_pin(id_, std::move(parts)); }

private:
  state_files& files_;
  const std::string grain_;
  const std::uint64_t id_;
};

} // namespace

task<admin::answer> admin_service::list(const admin::list& wanted, conversation& talk) {
  count_as_large(talk);
  const auto prefix = wanted.query.type.empty() ? "" : wanted.query.type + "/";
  const auto limit = std::clamp(wanted.query.limit, 1U, admin::max_listed);
  admin::page page{.next = wanted.query.after};
  std::size_t page_bytes = 0;
  auto length = least_range;
  for (unsigned ranges = 0; ranges < max_ranges; ++ranges) {
    const client::promise<net::grain_range> read;
    node_.directory.list(prefix, page.next, length, read);
    auto range = unwrap(co_await read.get_future(store_patience));
    std::size_t largest_bytes = 1;
    for (auto& grain : range.grains) {
      if (page.grains.size() >= limit || page_bytes >= max_page_bytes) {
        co_return answer(std::move(page));
      }
      largest_bytes = std::max(largest_bytes, grain.state.content.size());
      page_bytes += add_if_wanted(grain, wanted, page);
      page.next = grain.name;
    }
    page.next = std::move(range.read_to);
    if (page.next.empty()) {
      break;
    }
    length = std::clamp(static_cast<std::uint32_t>(max_page_bytes / largest_bytes), least_range,
                        longest_range);
  }
  co_return answer(std::move(page));
}

task<admin::answer> admin_service::rank(top_options options, conversation& talk) {
  count_as_large(talk);
  const auto now = os::now();
  // A heap, with the last of the ranking on top.
  std::vector<grain_activity> best;
  const auto is_before = std::bind_front(admin::ranks_before, options.order);
  for (const auto& grain : tickets_.all()) {
    if (grain->type.options.workers != 0) {
      continue;
    }
    const auto& active = *grain->members.front();
    const auto held_bytes = active.held_bytes(); // 1 only says that it has used its device.
    best.push_back({grain->type.name, std::string(messages::key_in(active.name())), node_.address,
                    active.meter().load(now), active.meter().calls_per_second(now),
                    held_bytes > 1 ? held_bytes : 0});
    std::ranges::push_heap(best, is_before);
    if (best.size() > std::min(options.count, admin::max_listed)) {
      std::ranges::pop_heap(best, is_before);
      best.pop_back();
    }
  }
  co_return answer(admin::ranking{std::move(best)});
}

task<admin_service::residents_left> admin_service::have_saved(residents_left grains,
                                                              activation::time_point since,
                                                              std::chrono::seconds patience) {
  for (auto moved_at = net::running_time(), end = moved_at + longest_saving;;) {
    const auto now = net::running_time();
    const auto saved = std::erase_if(grains, [since](const auto& each) {
      const auto grain = each.lock();
      return !grain || !lacks_save(*grain, since);
    });
    moved_at = saved != 0 ? now : moved_at;
    if (grains.empty() || now >= std::min(moved_at + patience, end)) {
      co_return std::move(grains);
    }
    // The others come by their own checkpoints, if these are stuck.
    std::uint64_t size_bytes = 0;
    for (std::size_t index = 0;
         index < std::min(grains.size(), saves_at_once) && size_bytes < save_bytes_at_once;
         ++index) {
      if (const auto grain = grains[index].lock()) {
        size_bytes += grain->members.front()->held_bytes();
        grain->members.front()->on_checkpoint_due();
      }
    }
    // Less and less often, as a save that fails is tried again each time.
    const auto stalled = std::chrono::ceil<std::chrono::milliseconds>(now - moved_at);
    auto pause = gpubridge::sleep(save_poll_interval + (stalled / 4));
    unwrap(co_await pause);
  }
}

task<admin::answer> admin_service::save_all(conversation& talk) {
  count_as_large(talk);
  const auto since = os::now();
  residents_left changed;
  for (const auto& grain : tickets_.all()) {
    if (has_checkpoints(*grain) && lacks_save(*grain, since)) {
      changed.push_back(grain);
    }
  }
  auto saving = have_saved(std::move(changed), since, save_patience);
  const auto left = unwrap(co_await std::move(saving));
  const auto first = left.empty() ? nullptr : left.front().lock();
  co_return answer(admin::unsaved{left.size(), first ? first->members.front()->name() : ""});
}

task<bool> admin_service::save_one(const std::string& name) {
  const auto since = os::now();
  residents_left changed;
  for (const auto& grain : tickets_.all()) {
    if (grain->members.front()->name() == name && lacks_save(*grain, since)) {
      if (!has_checkpoints(*grain)) {
        co_return true;
      }
      changed.push_back(grain);
    }
  }
  auto saving = have_saved(std::move(changed), since, show_patience);
  const auto left = unwrap(co_await std::move(saving));
  co_return !left.empty();
}

task<admin::answer> admin_service::open(const admin::open& wanted, conversation& talk) {
  const auto& name = wanted.name;
  admin::opened opened;
  if (wanted.saves_first) {
    opened.details.has_unsaved_changes = unwrap(co_await save_one(name));
  }
  const scoped_pin pin(node_.files,
                       name); // Before the record is read, or a save could come between.
  auto found = unwrap(co_await examine(name));
  if (is_elsewhere(found)) {
    co_return answer(admin::redirect{found.owner->address, found.owner->incarnation});
  }
  auto saved = summarise(name, found.owner, found.state, opened.details.summary);
  if (std::string_view header = found.state.content; consume(header, "gpubridge state ")) {
    opened.details.format = leading_number(header);
  }
  opened.version = found.state.version;
  if (saved) {
    opened.record = std::move(found.state.content);
    describe(*saved, opened);
  }
  if (opened.parts == 0 || node_.files.cluster().empty()) {
    co_return answer(std::move(opened));
  }
  count_as_large(talk);
  pin.narrow(saved->all_parts());
  opened.token = talk.token;
  auto serving = serve_parts(name, *saved, std::move(opened), talk);
  co_return co_await std::move(serving);
}

task<admin::answer> admin_service::serve_parts(const std::string& name, const saved_state& saved,
                                               answer reply, conversation& talk) {
  const auto parts = saved.all_parts();
  const auto sizes = part_sizes(saved);
  while (true) {
    auto waiting = answer_and_wait(talk, std::move(reply), reader_patience);
    const auto next = unwrap(co_await std::move(waiting));
    const auto* const wanted = std::get_if<admin::read_part>(&next);
    if (wanted == nullptr) {
      co_return answer(admin::part{});
    }
    if (wanted->index >= parts.size()) {
      co_return fail(errc::protocol, "the grain has no such file");
    }
    auto read = co_await node_.files.read(saved.folder, name, parts[wanted->index]);
    admin::part made;
    if (!read && (read.error().code == errc::corrupt || read.error().code == errc::unsupported)) {
      made.damage = read.error().message;
    } else if (!read) {
      co_return fail(std::move(read.error()));
    } else if (read->size() != sizes[wanted->index]) {
      made.damage = "its file " + parts[wanted->index] + " has the wrong size";
    } else if (!wanted->only_checks) {
      made.content = std::move(*read);
    }
    reply = std::move(made);
  }
}

} // namespace gpubridge::actors
