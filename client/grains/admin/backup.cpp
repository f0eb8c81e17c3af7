// Backups and restores. They run on the caller's thread, which reads and writes the files.

#include <algorithm>
#include <deque>

#include <fmt/core.h>

#include "client/grains/admin/backup_folder.hpp"
#include "client/grains/admin/node_asker.hpp"
#include "client/swarms/backup_steps.hpp"
#include "cluster/runtime/timers.hpp"
#include "messages/swarm_names.hpp"

namespace gpubridge {

namespace {

namespace admin = messages::admin;
using client::answer_as;
using client::backed_up_grain;
using client::node_asker;
using needs = node_asker::needs;
using verdict_kind = admin::verdict::kind;

constexpr std::size_t max_named = 100;
/// Enough to fill the store's transactions.
constexpr std::size_t restores_at_once = 256;

/// What `step` returns, or the failure that it throws.
template <class Step>
auto caught(Step step) -> result<decltype(step())> {
  try {
    return step();
  } catch (const bad_result& thrown) {
    return fail(thrown.cause());
  }
}

template <class Expected>
Expected wait_for(task<admin::answer> asking) {
  return answer_as<Expected>(start(std::move(asking)).get());
}

result<void> check_may_block() {
  return net::may_block() ? result<void>()
                          : fail(errc::would_block,
                                 "a backup or a restore would block a thread that runs actors");
}

class backup_run {
public:
  backup_run(const cluster& client, std::chrono::milliseconds patience, client::backup_writer& out)
      : client_(client), patience_(patience), out_(out) {}

  backup_summary run() {
    have_all_saved();
    client::swarm_holds swarms(client_, patience_);
    admin::list wanted{.query = {.limit = admin::max_listed}, .with_records = true};
    do {
      node_asker asker(client_, patience_, needs::store);
      auto page = wait_for<admin::page>(asker.insist(wanted));
      std::ranges::for_each(page.grains, std::bind_front(&backup_run::take, this));
      wanted.query.after = std::move(page.next);
    } while (!wanted.query.after.empty());
    for (auto& [name, record] : swarms.release()) {
      add({name, std::move(record), {}, false});
    }
    summary_.size_bytes = unwrap(out_.commit());
    return std::move(summary_);
  }

private:
  void have_all_saved() {
    const auto members = unwrap(client_.nodes().get());
    std::vector<future<admin::answer>> asked;
    asked.reserve(members.size());
    for (const auto& member : members) {
      asked.push_back(node_asker::ask_member(client_, member, admin::save_all{}));
    }
    for (auto next = asked.begin(); const auto& member : members) {
      const auto left = caught([&] { return answer_as<admin::unsaved>(next++->get()); });
      if (!left) {
        summary_.warnings.push_back(
            fmt::format("the backup may lack the latest changes of the grains on {}: {}",
                        member.address, left.error().message));
      } else if (left->count != 0) {
        summary_.warnings.push_back(fmt::format(
            "the backup may lack the latest changes of {} of the grains on {}, such as {}: they "
            "are amid a call or cannot save",
            left->count, member.address, left->first));
      }
    }
  }

  void take(admin::listed& grain) {
    const auto name = grain.summary.type + "/" + grain.summary.key;
    if (!grain.summary.damage.empty()) {
      leave_out(name, grain.summary.damage);
    } else if (grain.summary.type == messages::swarm::type) { // It goes in as it was held.
    } else if (grain.has_files) {
      take_with_files(name);
    } else if (grain.summary.is_saved) {
      add({name, std::move(grain.record), {}, grain.has_reminders});
    }
  }

  void take_with_files(const std::string& name) {
    node_asker asker(client_, patience_, needs::state_folder);
    for (messages::revision damaged = 0;;) {
      auto grain = wait_for<admin::opened>(asker.insist(admin::open{name}));
      const auto& summary = grain.details.summary;
      std::vector<std::string> parts;
      const auto copied = caught([&] { return copy_parts(asker, grain, parts); });
      if (!copied) {
        auto cause = copied.error();
        cause.message = fmt::format("cannot back up {}: {}", name, cause.message);
        unwrap(start(asker.prepare_to_retry(std::move(cause))).get());
      } else if (copied->empty()) {
        if (summary.is_saved) {
          add({name, std::move(grain.record), std::move(parts), !grain.details.reminders.empty()});
        }
        return;
      } else if (std::exchange(damaged, grain.version) == grain.version) {
        // Otherwise another node may have saved the grain, and removed that file.
        leave_out(name, *copied);
        return;
      }
    }
  }

  /// Gives the grain's damage, if it has any.
  std::string copy_parts(node_asker& asker, const admin::opened& grain,
                         std::vector<std::string>& checksums) {
    auto damage = grain.details.summary.damage;
    if (grain.parts == 0) {
      return damage;
    }
    if (grain.token == 0) {
      throw bad_result({errc::unavailable,
                        "it has files, and no node with the state folder serves; start one that "
                        "has grain types or --state-dir"});
    }
    result<void> written;
    for (std::uint32_t index = 0; index < grain.parts && damage.empty() && written; ++index) {
      auto part = wait_for<admin::part>(asker.ask(admin::read_part{grain.token, index}));
      damage = std::move(part.damage);
      if (damage.empty()) {
        written = out_.add_part(part.content.span()).map([&](std::string checksum) {
          checksums.push_back(std::move(checksum));
        });
      }
    }
    std::ignore = start(asker.ask(admin::close{grain.token})).get();
    unwrap(std::move(written));
    return damage;
  }

  void add(backed_up_grain grain) {
    unwrap(out_.add(std::move(grain)));
    ++summary_.grains;
  }

  void leave_out(const std::string& name, const std::string& damage) {
    if (++summary_.damaged <= max_named) {
      summary_.warnings.push_back(fmt::format("the backup lacks {}: {}", name, damage));
    }
  }

  const cluster& client_;
  const std::chrono::milliseconds patience_;
  client::backup_writer& out_;
  backup_summary summary_;
};

task<admin::verdict> restore_record(node_asker asker, admin::change wanted, bool replaces) {
  while (true) {
    auto asking = asker.insist(wanted);
    const auto verdict = answer_as<admin::verdict>(co_await std::move(asking));
    if (verdict.what != verdict_kind::exists || !replaces) {
      co_return verdict;
    }
    unwrap(co_await asker.aim_at(verdict.found, wanted));
  }
}

/// A swarm comes after its partitions. Grains with reminders come last, as they wake by themselves
/// and may call the others.
enum class turn : std::uint8_t { first, swarms, reminders };

turn turn_of(const backed_up_grain& grain) {
  if (messages::type_in(grain.name) == messages::swarm::type) {
    return turn::swarms;
  }
  return grain.has_reminders ? turn::reminders : turn::first;
}

class restore_run {
public:
  restore_run(const cluster& client, std::chrono::milliseconds patience,
              const client::backup_reader& in, restore_options options)
      : client_(client), patience_(patience), in_(in), options_(options) {}

  restore_summary run() {
    prepare();
    try {
      for (const auto each : {turn::first, turn::swarms, turn::reminders}) {
        restore_all(each);
      }
    } catch (const bad_result& thrown) {
      for (auto& [name, verdict] : under_way_) {
        std::ignore = verdict.get(); // So that nothing changes after the failure is reported.
      }
      auto cause = thrown.cause();
      cause.message += fmt::format("; {} grains were restored before, and another run goes on",
                                   summary_.restored);
      cause.work = outcome::unknown;
      throw bad_result(std::move(cause));
    }
    return std::move(summary_);
  }

private:
  void prepare() const {
    bool has_files = false;
    std::vector<std::string> swarms;
    for (std::size_t file = 0; file < in_.grain_files(); ++file) {
      for (const auto& grain : unwrap(in_.grains_in(file))) {
        if (turn_of(grain) == turn::swarms) {
          swarms.emplace_back(messages::key_in(grain.name));
        }
        for (const auto& checksum : grain.parts) {
          unwrap(in_.part(checksum));
          has_files = true;
        }
      }
    }
    client::prepare_to_restore(client_, swarms, options_.replaces);
    if (std::ranges::none_of(unwrap(client_.nodes().get()), client::has_own_types) && has_files) {
      throw bad_result({errc::unavailable,
                        "the backup has large buffers or fields, which need a node with grain "
                        "types, and the cluster has none"});
    }
  }

  void restore_all(turn now) {
    for (std::size_t file = 0; file < in_.grain_files(); ++file) {
      for (auto& grain : unwrap(in_.grains_in(file))) {
        if (turn_of(grain) != now) {
          continue;
        }
        node_asker asker(client_, patience_, needs::state_folder);
        admin::change wanted{grain.name, std::move(grain.record)};
        if (grain.parts.empty()) {
          under_way_.emplace_back(
              grain.name,
              start(restore_record(std::move(asker), std::move(wanted), options_.replaces)));
          wait_until_at_most(restores_at_once - 1);
        } else {
          count(grain.name, caught([&] { return restore_with_files(asker, wanted, grain.parts); }));
        }
      }
    }
    wait_until_at_most(0);
  }

  void wait_until_at_most(std::size_t left) {
    while (under_way_.size() > left) {
      auto [name, verdict] = std::move(under_way_.front());
      under_way_.pop_front();
      count(name, verdict.get());
    }
  }

  admin::verdict restore_with_files(node_asker& asker, admin::change& wanted,
                                    const std::vector<std::string>& parts) const {
    while (true) {
      const auto verdict = caught([&] { return try_with_files(asker, wanted, parts); });
      if (!verdict) {
        unwrap(start(asker.prepare_to_retry(verdict.error())).get());
      } else if (verdict->what == verdict_kind::exists && options_.replaces) {
        unwrap(start(asker.aim_at(verdict->found, wanted)).get());
      } else {
        return *verdict;
      }
    }
  }

  admin::verdict try_with_files(node_asker& asker, const admin::change& wanted,
                                const std::vector<std::string>& parts) const {
    auto last = unwrap(start(asker.ask(wanted)).get());
    const auto wants_more = [&] { return std::holds_alternative<admin::wants_parts>(last); };
    for (auto next = parts.begin(); next != parts.end() && wants_more(); ++next) {
      const auto content = unwrap(in_.part(*next));
      for (std::size_t sent = 0; sent < content.size() && wants_more();) {
        const auto [token, piece_bytes] = std::get<admin::wants_parts>(last);
        const auto piece = content.slice(sent, std::min(piece_bytes, content.size() - sent));
        sent += piece.size();
        last = unwrap(start(asker.ask(admin::write_piece{token, piece})).get());
      }
    }
    return answer_as<admin::verdict>(std::move(last));
  }

  void count(const std::string& name, const result<admin::verdict>& verdict) {
    if (!verdict) {
      auto cause = verdict.error();
      cause.message = fmt::format("cannot restore {}: {}", name, cause.message);
      throw bad_result(std::move(cause));
    }
    if (verdict->what == verdict_kind::made) {
      ++summary_.restored;
    } else if (verdict->what == verdict_kind::needless || verdict->is_same) {
      ++summary_.unchanged;
    } else if (++summary_.kept <= max_named) {
      summary_.first_kept.push_back(name);
    }
  }

  const cluster& client_;
  const std::chrono::milliseconds patience_;
  const client::backup_reader& in_;
  const restore_options options_;
  std::deque<std::pair<std::string, future<admin::verdict>>> under_way_;
  restore_summary summary_;
};

} // namespace

result<backup_summary> grain_admin::backup(const std::filesystem::path& folder) const {
  return check_may_block()
      .and_then([&] { return client::backup_writer::create(folder); })
      .and_then([&](client::backup_writer out) {
        return caught([&] { return backup_run(client_, patience_, out).run(); });
      });
}

result<restore_summary> grain_admin::restore(const std::filesystem::path& folder,
                                             restore_options options) const {
  return check_may_block()
      .and_then([&] { return client::backup_reader::open(folder); })
      .and_then([&](const client::backup_reader& in) {
        return caught([&] { return restore_run(client_, patience_, in, options).run(); });
      });
}

} // namespace gpubridge
