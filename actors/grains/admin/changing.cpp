// Deleting a grain, and putting one back from a backup.
//
// Both go as an activation's save does, under an epoch of their own: the files, the folder's mark,
// a commit that is fenced by the epoch, and then the removal of the files before. The host keeps
// the grain from running meanwhile.

#include <algorithm>

#include "actors/grains/admin/admin_service.hpp"
#include "os/sha256.hpp"

namespace gpubridge::actors {

namespace {

using namespace std::chrono_literals;
namespace admin = messages::admin;
using kind = admin::verdict::kind;

/// Calls to the grain wait for as long, if the client dies.
constexpr auto writer_patience = 15s;
constexpr std::uint64_t max_piece_bytes = 4 << 20;
constexpr std::uint64_t max_part_bytes = 1 << 30;
constexpr std::size_t max_record_bytes = 1 << 20;
constexpr std::uint32_t reminders_at_once = 1000;

std::string_view checksum_in(std::string_view part) {
  return part.substr(part.size() - std::min(part.size(), os::sha256_hex_digits));
}

/// Of what it holds, wherever that is kept.
digest content_of(saved_state saved) {
  saved.folder.clear();
  saved.buffers.push_back(std::exchange(saved.large_fields, {}));
  for (auto& each : saved.buffers) {
    for (auto& part : each.parts) {
      part = std::string(checksum_in(part));
    }
  }
  return digest_of(saved);
}

bool holds_the_same(const net::saved_record& stored, const saved_state& wanted) {
  auto saved = from_record(stored.content);
  return saved && content_of(std::move(*saved)) == content_of(wanted);
}

/// Nothing for a damaged record.
std::optional<bool> has_files(const net::saved_record& stored) {
  if (stored.version == 0) {
    return false;
  }
  const auto saved = from_record(stored.content);
  return saved ? std::optional(!saved->all_parts().empty()) : std::nullopt;
}

/// A grain that is called all the while keeps its epoch, and one that cannot start keeps its
/// record.
bool is_same_life(admin::sighting found, admin::sighting seen) {
  return (found.epoch != 0 && found.epoch == seen.epoch) ||
         (found.version != 0 && found.version == seen.version);
}

void check_folder(bool may_change_files, bool has_files) {
  if (has_files && !may_change_files) {
    throw bad_result(
        {errc::unavailable, "the grain has files, and no node with grain types serves"});
  }
}

saved_state state_to_restore(const std::string& record) {
  auto saved = from_record(record);
  if (!saved || record.size() > max_record_bytes) {
    throw bad_result({saved ? errc::corrupt : saved.error().code,
                      "the node cannot read its record in the backup, which may be of a later "
                      "release",
                      {}});
  }
  saved->history = {}; // Its epochs are another store's.
  return std::move(*saved);
}

} // namespace

struct admin_service::held_grain {
  const std::string& name;
  messages::revision epoch = 0;
  net::saved_record stored{};
  /// What becomes of its entry when the host lets go.
  entry_fate entry = entry_fate::to_remove;
  /// A commit has been sent.
  bool may_have_changed = false;
};

task<admin::answer> admin_service::change(const admin::change& wanted, conversation& talk) {
  const auto found = unwrap(co_await examine(wanted.name));
  if (is_elsewhere(found)) {
    co_return answer(admin::redirect{found.owner->address, found.owner->incarnation});
  }
  const auto saved = wanted.record ? std::optional(state_to_restore(*wanted.record)) : std::nullopt;
  const bool brings_files = saved && !saved->all_parts().empty();
  const admin::sighting sighted{found.owner ? found.epoch : 0, found.state.version};
  const bool is_same = saved && holds_the_same(found.state, *saved);
  const bool may_destroy = is_same_life(sighted, wanted.replaces);
  if (is_same && !found.owner) {
    co_return answer(admin::verdict{kind::needless});
  }
  if (sighted.version != 0 && !may_destroy) {
    co_return answer(admin::verdict{kind::exists, sighted, is_same});
  }
  check_folder(may_change_files(), brings_files || has_files(found.state) == true);
  if (brings_files) {
    count_as_large(talk);
  }

  // With no deadline, since a hold that came after it would never be let go.
  const client::promise<net::grain_listing> holding;
  host_.tell(&grain_host::hold, wanted.name, may_destroy, net::directory::handler(holding));
  auto acquired = unwrap(co_await holding.get_future(net::longest_delay));
  if (!acquired.applied && is_elsewhere(acquired)) {
    co_return answer(admin::redirect{acquired.owner->address, acquired.owner->incarnation});
  }
  if (!acquired.applied) {
    co_return answer(admin::verdict{kind::exists, {acquired.epoch, 0}});
  }
  held_grain held{wanted.name, acquired.epoch, std::move(acquired.state),
                  acquired.was_interrupted ? entry_fate::to_give_up : entry_fate::to_remove};
  admin::verdict made{saved || may_destroy ? kind::made : kind::needless};
  result<void> outcome;
  // The activation that was ended may have saved once more, but one that has left by itself may
  // have been followed by anything.
  const bool was_ended = may_destroy && sighted.epoch != 0 && acquired.was_interrupted;
  if (held.stored.version != sighted.version && !was_ended) {
    made = {kind::exists, {0, held.stored.version}};
  } else {
    auto changing = saved ? restore(held, *saved, talk) : erase(held);
    outcome = co_await std::move(changing);
  }
  if (!outcome && brings_files && !held.may_have_changed) {
    auto sweeping = node_.files.sweep(held.name, held.epoch, held.epoch, {});
    std::ignore = co_await sweeping;
  }
  host_.tell(&grain_host::let_go, held.name, held.epoch, held.entry);
  unwrap(std::move(outcome));
  co_return answer(made);
}

/// It looks for files even where there is no record, as an earlier attempt may have left them.
task<void> admin_service::erase(held_grain& held) {
  const bool has_folder = may_change_files();
  auto committing = commit(held, std::nullopt, has_folder);
  unwrap(co_await std::move(committing));
  if (has_folder) {
    auto sweeping = node_.files.sweep(held.name, 0, held.epoch, {});
    unwrap(co_await sweeping);
  }
}

task<void> admin_service::restore(held_grain& held, saved_state saved, conversation& talk) {
  unwrap(co_await receive_parts(held, saved.large_fields, talk));
  for (auto& plan : saved.buffers) {
    unwrap(co_await receive_parts(held, plan, talk));
  }
  auto parts = saved.all_parts();
  saved.folder = parts.empty() ? "" : node_.files.cluster();
  const bool changes_files =
      may_change_files() && (!parts.empty() || has_files(held.stored) != false);
  if (held.stored.version != 0) { // Its next activation is to hear that it has gone back.
    held.entry = entry_fate::to_give_up;
  }
  auto committing = commit(held, to_record(saved), changes_files);
  unwrap(co_await std::move(committing));
  if (changes_files) {
    auto sweeping = node_.files.sweep(held.name, 0, held.epoch, std::move(parts));
    unwrap(co_await sweeping);
  }
}

task<void> admin_service::receive_parts(const held_grain& held, saved_buffer& plan,
                                        conversation& talk) {
  const answer more = admin::wants_parts{
      talk.token, std::clamp<std::uint64_t>(node_.limits.message_bytes / 2, 1, max_piece_bytes)};
  for (std::size_t index = 0; index < plan.parts.size(); ++index) {
    const auto size_bytes = size_of_part(plan, index);
    bytes content;
    while (content.size() < std::min(size_bytes, max_part_bytes)) {
      auto waiting = answer_and_wait(talk, more, writer_patience);
      const auto next = unwrap(co_await std::move(waiting));
      const auto* const piece = std::get_if<admin::write_piece>(&next);
      if (piece == nullptr || piece->content.size() == 0) {
        throw bad_result({errc::cancelled, "the client has given up"});
      }
      content.insert(content.end(), piece->content.span().begin(), piece->content.span().end());
    }
    const bool fits = content.size() == size_bytes;
    auto writing = node_.files.write(held.name, held.epoch, shared_bytes(std::move(content)), {});
    auto written = unwrap(co_await writing);
    if (!fits || checksum_in(written) != checksum_in(plan.parts[index])) {
      throw bad_result({errc::corrupt, "a file of the backup is not the one in its record"});
    }
    plan.parts[index] = std::move(written);
  }
}

task<void> admin_service::commit(held_grain& held, std::optional<std::string> record,
                                 bool changes_files) {
  net::reminder_move reminder{.to = record ? first_reminder_in(*record) : net::no_reminder};
  reminder.from = unwrap(co_await listed_reminder(held));
  if (changes_files) {
    unwrap(co_await node_.files.renew_mark());
  }
  const bool releases = !record || held.entry == entry_fate::to_remove;
  held.may_have_changed = true;
  const client::promise<net::grain_listing> written;
  node_.directory.write_state(held.name, held.epoch, held.stored.version, std::move(record),
                              reminder, releases, written);
  const auto outcome = unwrap(co_await written.get_future(store_patience));
  if (!outcome.applied) {
    throw bad_result({errc::unavailable, "another node has taken the grain over"});
  }
  held.entry = releases ? entry_fate::gone : held.entry;
}

task<net::reminder_time> admin_service::listed_reminder(const held_grain& held) const {
  if (held.stored.version == 0 || from_record(held.stored.content)) {
    co_return first_reminder_in(held.stored.content);
  }
  // A damaged record does not tell, and a key that stayed would wake the grain for ever.
  for (net::due_grain after;;) {
    const client::promise<std::vector<net::due_grain>> read;
    node_.directory.list_due(after, net::no_reminder, reminders_at_once, read);
    const auto page = unwrap(co_await read.get_future(store_patience));
    if (const auto own = std::ranges::find(page, held.name, &net::due_grain::name);
        own != page.end()) {
      co_return own->due;
    }
    if (page.size() < reminders_at_once) {
      co_return net::no_reminder;
    }
    after = page.back();
  }
}

} // namespace gpubridge::actors
