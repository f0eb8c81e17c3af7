#include "node/folders/marks.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>
#include <sys/stat.h>
#include <unistd.h>

#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"
#include "node/folders/paths.hpp"
#include "node/folders/store_calls.hpp"
#include "os/files.hpp"
#include "os/system_error.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;
using messages::store_view;

constexpr const char* mark_prefix = "mark-";
constexpr const char* save_prefix = "saved-";
constexpr const char* consent_prefix = "accept-";

result<std::vector<std::string>> list_marks(const fs::path& folder) {
  std::vector<std::string> names;
  std::error_code failure;
  for (fs::directory_iterator next(folder, failure), end; !failure && next != end;
       next.increment(failure)) {
    std::string name = next->path().filename();
    if (name.starts_with(mark_prefix) || name.starts_with(save_prefix) ||
        name.starts_with(consent_prefix)) {
      names.push_back(std::move(name));
    }
  }
  if (failure) {
    return os::system_failure("cannot read " + folder.string(), failure.value());
  }
  return names;
}

/// Never the folders above it, which may be a file system that is no longer mounted.
result<void> make_mark(const fs::path& mark) {
  if (::mkdir(mark.c_str(), ACCESSPERMS) != 0 && errno != EEXIST) {
    return os::system_failure("cannot make " + mark.string());
  }
  return os::sync_folder(mark.parent_path());
}

messages::revision version_in(const store_view& view) {
  const auto* const entry = view.find(net::keys::state_mark);
  return entry != nullptr ? entry->changed : 0;
}

} // namespace

std::function<bool(const messages::store_entry&)> test_for(fs::path folder) {
  const auto id = folder_id::of(folder);
  return [id, folder = std::move(folder)](const messages::store_entry& stored) {
    const auto mark = value_of<state_mark>(stored);
    std::error_code absent;
    return mark &&
           (mark->folder.is_same(id) || fs::exists(folder / (mark_prefix + mark->name), absent));
  };
}

std::string folder_marks::name_for_save(messages::revision at) {
  return save_prefix + std::to_string(at);
}

result<void> folder_marks::check(std::chrono::milliseconds patience) {
  const auto read = [&] {
    return transact(shared_, {.reads = {net::keys::state_mark, net::keys::history}}, patience);
  };
  // A listing counts only if the store had one mark from before it until after it.
  auto view = read();
  for (version_ = -1; view && version_in(*view) != version_; view = read()) {
    version_ = version_in(*view);
    auto listed = list_marks(folder_);
    if (!listed) {
      return fail(std::move(listed.error()));
    }
    names_ = std::move(*listed);
  }
  if (!view) {
    return fail(std::move(view.error()));
  }
  const auto* const entry = view->find(net::keys::state_mark);
  return (entry != nullptr ? value_of<state_mark>(*entry) : state_mark{})
      .and_then([&](state_mark found) {
        mark_ = std::move(found);
        return has(consent_prefix + mark_.name) ? result<void>() : judge(*view);
      });
}

result<void> folder_marks::judge(const store_view& view) const {
  if (!has(mark_prefix + mark_.name) && (version_ != 0 || !names_.empty())) {
    return refuse("one of the two is an older copy, or the folder has since served a copy of the "
                  "store. Start with the two that were last used together");
  }
  const auto* const stored = view.find(net::keys::history);
  const auto history = net::store_history::decode(stored != nullptr ? stored->value : "");
  if (!history) {
    return fail(history.error());
  }
  // On etcd each save writes that key too, whereas the latest revision may be someone else's.
  const auto latest = store_.kind == store_location::medium::etcd ? stored->changed : view.at;
  for (const auto& name : names_) {
    messages::revision saved = 0;
    std::from_chars(name.data() + name.find('-') + 1, name.data() + name.size(), saved);
    if (name.starts_with(save_prefix) && !history->includes(saved, latest)) {
      return refuse("the store is an older copy, which lacks the latest saves. Start with the "
                    "store that was last used");
    }
  }
  if (version_ != 0 && !mark_.store.is_same(store_) &&
      mark_.folder.is_same(folder_id::of(folder_)) && mark_.store.may_remain()) {
    return refuse("the folder serves the store at " + mark_.store.describe() +
                  ", of which this one is a copy. Give the copy a copy of the folder too");
  }
  return {};
}

tl::unexpected<error> folder_marks::refuse(const std::string& reason) const {
  return fail(
      errc::io,
      fmt::format("--state-dir {} does not go with the cluster store at {}: {}. Or, to give "
                  "up the other for good, make the folder {}",
                  folder_.parent_path().string(), store_.describe(), reason,
                  (folder_ / (consent_prefix + mark_.name)).string()));
}

bool folder_marks::has(const std::string& name) const {
  return std::ranges::count(names_, name) != 0;
}

result<bool> folder_marks::advance(std::chrono::milliseconds patience) {
  if (names_.empty()) {
    if (auto made = make_mark(folder_ / names_.emplace_back(mark_prefix + mark_.name)); !made) {
      return fail(std::move(made.error()));
    }
  }
  const state_mark next{random_name(), store_, folder_id::of(folder_), folder_.parent_path()};
  const auto made = folder_ / (mark_prefix + next.name);
  return make_mark(made)
      .and_then([&] {
        return transact(shared_,
                        {.conditions = {{net::keys::state_mark, version_}},
                         .changes = {{net::keys::state_mark, net::to_stored(next)}}},
                        patience);
      })
      .map([&](const store_view& view) {
        if (!view.applied) {
          ::rmdir(made.c_str());
          return false;
        }
        for (const auto& name : names_) {
          ::rmdir((folder_ / name).c_str());
        }
        return true;
      });
}

} // namespace gpubridge::node
