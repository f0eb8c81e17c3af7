#include "cluster/store/tables.hpp"

#include <algorithm>
#include <array>

#include <fmt/core.h>

#include "os/clock.hpp"
#include "os/disk.hpp"

namespace gpubridge::net {

namespace {

/// Kept in SQLite's user_version, which is 0 in a new file.
constexpr std::int64_t format_version = 1;
constexpr session_id no_writer = -1;

constexpr std::array schema{
    "CREATE TABLE entries (key BLOB PRIMARY KEY, value BLOB, changed INTEGER, created INTEGER, "
    "lease INTEGER, transient_for INTEGER)",
    "CREATE INDEX leased ON entries (lease) WHERE lease != 0",
    "CREATE INDEX transient ON entries (transient_for) WHERE transient_for >= 0",
    "CREATE TABLE leases (id INTEGER PRIMARY KEY, lifetime_ms INTEGER, is_own INTEGER)",
    "CREATE TABLE history (revision INTEGER)",
    "INSERT INTO history VALUES (0)",
    "PRAGMA user_version = 1",
};

constexpr std::array forget_last_run{
    "DELETE FROM entries WHERE transient_for >= 0",
    "DELETE FROM entries WHERE lease != 0 AND lease IN (SELECT id FROM leases WHERE is_own)",
    "DELETE FROM leases WHERE is_own",
};

/// Revisions are epochs, which should keep rising even where the store is lost or put back from a
/// copy.
messages::revision revision_by_the_clock() {
  return os::wall_time().time_since_epoch() / std::chrono::microseconds(1);
}

} // namespace

result<std::unique_ptr<store_tables>> store_tables::open(const std::filesystem::path& folder) {
  std::string file = ":memory:";
  if (!folder.empty()) {
    if (auto made = os::disk::current().make_folders(folder); !made) {
      return fail(std::move(made.error()));
    }
    std::error_code failure;
    // Absolute, since SQLite reads a name that starts with "file:" as a URI.
    file = std::filesystem::absolute(folder, failure) / "cluster.db";
  }
  auto tables = std::make_unique<store_tables>(std::move(file));
  return tables->prepare().map([&] { return std::move(tables); });
}

result<void> store_tables::prepare() {
  database_.run("PRAGMA locking_mode = EXCLUSIVE");
  const auto version = database_.number("PRAGMA user_version");
  if (version != 0 && version != format_version) {
    return fail(errc::unsupported,
                fmt::format("the cluster store {} has format {}, and this release reads {}",
                            database_.file(), version, format_version));
  }
  database_.run("PRAGMA journal_mode = WAL");
  database_.run("PRAGMA synchronous = FULL");
  database_.run("PRAGMA cache_size = -65536"); // KiB, which are taken only as they are needed.
  begin();
  const auto run_sql = [this](const char* sql) { database_.run(sql); };
  if (version == 0) {
    std::ranges::for_each(schema, run_sql);
  }
  std::ranges::for_each(forget_last_run, run_sql);
  revision_ =
      std::max(database_.number("SELECT revision FROM history") + 1, revision_by_the_clock());
  return commit().map([](auto&&) {});
}

std::map<messages::lease_id, std::chrono::milliseconds> store_tables::leases() {
  std::map<messages::lease_id, std::chrono::milliseconds> found;
  database_.run("SELECT id, lifetime_ms FROM leases", {},
                [&](const sqlite::row& row) { found.emplace(row.number(0), row.number(1)); });
  return found;
}

messages::store_view store_tables::run(const messages::transaction& wanted, session_id writer) {
  messages::store_view view;
  view.applied = std::ranges::all_of(wanted.conditions, [this](const auto& condition) {
    return database_.number("SELECT changed FROM entries WHERE key = ?1", {condition.key}) ==
           condition.changed;
  });
  if (view.applied && !wanted.changes.empty()) {
    begin();
    ++revision_;
    for (const auto& each : wanted.changes) {
      change(each, writer);
    }
  }
  view.at = revision_;
  const auto collect = [&](const sqlite::row& row) {
    view.entries.push_back({row.blob(0), row.blob(1), row.number(2), row.number(3)});
  };
  for (const auto& key : wanted.reads) {
    database_.run("SELECT * FROM entries WHERE key = ?1", {key}, collect);
  }
  for (const auto& prefix : wanted.prefixes) {
    if (const auto end = end_of_prefix(prefix); end.empty()) {
      database_.run("SELECT * FROM entries WHERE key >= ?1 ORDER BY key", {prefix}, collect);
    } else {
      database_.run("SELECT * FROM entries WHERE key >= ?1 AND key < ?2 ORDER BY key",
                    {prefix, end}, collect);
    }
  }
  for (const auto& [from, to, limit] : wanted.ranges) {
    database_.run("SELECT * FROM entries WHERE key >= ?1 AND key < ?2 ORDER BY key LIMIT ?3",
                  {from, to, std::int64_t{limit}}, collect);
  }
  return view;
}

void store_tables::change(const messages::store_change& wanted, session_id writer) {
  if (wanted.value) {
    database_.run("INSERT INTO entries VALUES (?1, ?2, ?3, ?3, ?4, ?5) ON CONFLICT (key) DO UPDATE "
                  "SET value = ?2, changed = ?3, lease = ?4, transient_for = ?5",
                  {wanted.key, *wanted.value, revision_, wanted.lease,
                   wanted.is_transient ? writer : no_writer});
  } else {
    database_.run("DELETE FROM entries WHERE key = ?1", {wanted.key});
  }
  changed_.push_back(wanted.key);
}

void store_tables::add_lease(messages::lease_id id, std::chrono::milliseconds lifetime,
                             session_id holder) {
  begin();
  database_.run("INSERT INTO leases VALUES (?1, ?2, ?3 = 0)", {id, lifetime.count(), holder});
}

void store_tables::remove_lease(messages::lease_id id) {
  remove("DELETE FROM entries WHERE lease != 0 AND lease = ?1 RETURNING key", id);
  database_.run("DELETE FROM leases WHERE id = ?1", {id});
}

void store_tables::remove_transient_keys(session_id writer) {
  remove("DELETE FROM entries WHERE transient_for >= 0 AND transient_for = ?1 RETURNING key",
         writer);
}

void store_tables::remove(const char* sql, std::int64_t owner) {
  begin();
  ++revision_;
  database_.run(sql, {owner}, [this](const sqlite::row& row) { changed_.push_back(row.blob(0)); });
}

void store_tables::begin() {
  if (!std::exchange(is_in_transaction_, true)) {
    database_.run("BEGIN IMMEDIATE");
  }
}

result<std::vector<std::string>> store_tables::commit() {
  if (std::exchange(is_in_transaction_, false)) {
    database_.run("UPDATE history SET revision = ?1", {revision_});
    database_.run("COMMIT");
  }
  auto changed = std::exchange(changed_, {});
  return database_.take_failure().map([&] { return std::move(changed); });
}

} // namespace gpubridge::net
