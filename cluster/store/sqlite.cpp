#include "cluster/store/sqlite.hpp"

#include <fmt/core.h>
#include <sqlite3.h>

#include "os/disk.hpp"

namespace gpubridge::net {

namespace {

void bind_all(sqlite3_stmt* statement, sqlite::parameters values) {
  for (int place = 1; const auto& value : values) {
    if (const auto* number = std::get_if<std::int64_t>(&value)) {
      sqlite3_bind_int64(statement, place++, *number);
    } else {
      // A null pointer would bind NULL.
      const auto blob = std::get<std::string_view>(value);
      sqlite3_bind_blob64(statement, place++, blob.empty() ? "" : blob.data(), blob.size(),
                          nullptr);
    }
  }
}

} // namespace

std::int64_t sqlite::row::number(int column) const {
  return sqlite3_column_int64(statement_, column);
}

std::string sqlite::row::blob(int column) const {
  const auto* first = static_cast<const char*>(sqlite3_column_blob(statement_, column));
  return {first, first + sqlite3_column_bytes(statement_, column)};
}

sqlite::sqlite(std::string file) : file_(std::move(file)) {
  sqlite3_open_v2(file_.c_str(), &connection_, SQLITE_OPEN_READWRITE | SQLITE_OPEN_CREATE,
                  os::disk::current().sqlite_vfs());
}

sqlite::~sqlite() {
  for (const auto& [sql, statement] : statements_) {
    sqlite3_finalize(statement);
  }
  sqlite3_close(connection_);
}

void sqlite::run(const char* sql, parameters values, const std::function<void(const row&)>& each) {
  if (failure_) {
    return;
  }
  auto*& statement = statements_[sql];
  int status = statement != nullptr ? SQLITE_OK
                                    : sqlite3_prepare_v2(connection_, sql, -1, &statement, nullptr);
  if (status == SQLITE_OK) {
    bind_all(statement, values);
    while ((status = sqlite3_step(statement)) == SQLITE_ROW) {
      if (each) {
        each(row(statement));
      }
    }
  }
  if (status != SQLITE_DONE) {
    failure_ = error{status == SQLITE_CORRUPT || status == SQLITE_NOTADB ? errc::corrupt : errc::io,
                     fmt::format("cannot use the cluster store {}: {}", file_,
                                 status == SQLITE_BUSY ? "another node has it open"
                                                       : sqlite3_errmsg(connection_)),
                     {},
                     outcome::unknown};
  }
  sqlite3_reset(statement);
}

std::int64_t sqlite::number(const char* sql, parameters values) {
  std::int64_t found = 0;
  run(sql, values, [&](const row& columns) { found = columns.number(0); });
  return found;
}

result<void> sqlite::take_failure() {
  if (!failure_) {
    return {};
  }
  sqlite3_exec(connection_, "ROLLBACK", nullptr, nullptr, nullptr);
  return fail(*std::exchange(failure_, std::nullopt));
}

} // namespace gpubridge::net
