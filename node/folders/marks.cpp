#include "node/folders/marks.hpp"

#include <algorithm>
#include <charconv>

#include <fmt/core.h>

#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"
#include "node/folders/paths.hpp"
#include "node/folders/store_calls.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;
using messages::store_view;

constexpr const char* mark_prefix = "mark-";
constexpr const char* save_prefix = "saved-";
constexpr const char* consent_prefix = "accept-";

os::disk& files() {
  return os::disk::current();
}

result<std::vector<std::string>> list_marks(const fs::path& folder) {
  return files().list(folder).map([](std::vector<std::string> names) {
    std::erase_if(names, [](const std::string& name) {
      return !name.starts_with(mark_prefix) && !name.starts_with(save_prefix) &&
             !name.starts_with(consent_prefix);
    });
    return names;
  });
}

/// Never the folders above it, which may be a file system that is no longer mounted.
result<void> make_mark(const fs::path& mark) {
  return files().touch(mark).and_then([&] { return files().sync_folder(mark.parent_path()); });
}

messages::revision version_in(const store_view& view) {
  const auto* const entry = view.find(net::keys::state_mark);
  return entry != nullptr ? entry->changed : 0;
}

} // namespace

std::function<bool(const messages::store_entry&)> test_for(fs::path folder) {
  const auto id = files().id_of(folder);
  return [id, folder = std::move(folder)](const messages::store_entry& stored) {
    const auto mark = value_of<state_mark>(stored);
    return mark &&
           (mark->folder.is_same(id) || files().exists(folder / (mark_prefix + mark->name)));
  };
}

void note_save(const fs::path& folder, messages::revision earlier, messages::revision latest) {
  const auto old = folder / (save_prefix + std::to_string(earlier));
  const auto fresh = folder / (save_prefix + std::to_string(latest));
  if (!files().rename(old, fresh)) {
    std::ignore = files().touch(fresh);
  }
}

result<void> folder_marks::check(std::chrono::milliseconds patience) {
  return look(patience)
      .and_then([this](const store_view& view) { return judge_age(view, errc::io); })
      .and_then([this] { return judge_origin(); });
}

result<void> folder_marks::renew(std::chrono::milliseconds patience) {
  // The second of two marks that other nodes commit meanwhile was made after the first.
  result<bool> advanced = false;
  for (int attempt = 0; attempt < 2 && advanced && !*advanced; ++attempt) {
    advanced = look(patience).and_then([&](const store_view& view) {
      return judge_age(view, errc::superseded).and_then([&] {
        return version_in(view) == version_ ? advance(patience) : false;
      });
    });
  }
  return advanced.map([](bool) {});
}

result<store_view> folder_marks::look(std::chrono::milliseconds patience) {
  const auto read = [&] {
    return transact(shared_,
                    {.reads = {net::keys::state_mark, net::keys::history, net::keys::location}},
                    patience);
  };
  auto view = read();
  while (view) {
    version_ = version_in(*view);
    const auto* const entry = view->find(net::keys::state_mark);
    auto mark = entry != nullptr ? value_of<state_mark>(*entry) : state_mark{};
    auto listed = mark.and_then([this](const state_mark&) { return list_marks(folder_); });
    if (!listed) {
      return fail(std::move(listed.error()));
    }
    mark_ = std::move(*mark);
    names_ = std::move(*listed);
    // The first node may have restarted on a store that was moved.
    if (const auto* const where = view->find(net::keys::location)) {
      store_ = value_of<store_location>(*where).value_or(store_);
    }
    view = read();
    // A mark counts as missing only if the store had it from before the listing until after it.
    if (view && (version_in(*view) == version_ || has(mark_prefix + mark_.name))) {
      break;
    }
  }
  return view;
}

result<void> folder_marks::judge_age(const store_view& view, errc refusal) const {
  if (is_accepted()) {
    return {};
  }
  if (version_ != 0 && names_.empty()) {
    return refuse(refusal, "the folder lacks its empty file " + (mark_prefix + mark_.name) +
                               ", as if a backup had left out empty files, so nothing shows that "
                               "the two are of the same age. Restore that file");
  }
  if (!has(mark_prefix + mark_.name) && !names_.empty()) {
    return refuse(refusal,
                  "one of the two is an older copy, or the folder has since served a copy of the "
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
      return refuse(refusal,
                    "the store is an older copy, which lacks the latest saves. Start with the "
                    "store that was last used");
    }
  }
  return {};
}

result<void> folder_marks::judge_origin() const {
  if (is_accepted() || version_ == 0 || mark_.store.is_same(store_) ||
      !mark_.folder.is_same(files().id_of(folder_))) {
    return {};
  }
  if (mark_.store.may_remain()) {
    return refuse(errc::io, "the folder serves the store at " + mark_.store.describe() +
                                ", of which this one is a copy. Give the copy a copy of the "
                                "folder too");
  }
  if (files().is_held(folder_)) {
    return refuse(errc::io, "a node that began with the store at " + mark_.store.describe() +
                                " still uses the folder, and this store is a copy of that one. "
                                "Stop that node, or give the copy a copy of the folder too");
  }
  return {};
}

tl::unexpected<error> folder_marks::refuse(errc code, const std::string& reason) const {
  return fail(
      code, fmt::format("--state-dir {} does not go with the cluster store at {}: {}. Or, to give "
                        "up the other for good, make the folder {}",
                        folder_.parent_path().string(), store_.describe(), reason,
                        (folder_ / (consent_prefix + mark_.name)).string()));
}

bool folder_marks::is_accepted() const {
  return has(consent_prefix + mark_.name);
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
  const state_mark next{random_name(), store_, files().id_of(folder_), folder_.parent_path()};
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
          files().remove(made);
          // This node may have made the first mark again, after another had replaced it.
          files().remove(folder_ / (mark_prefix + state_mark{}.name));
          return false;
        }
        for (const auto& name : names_) {
          files().remove(folder_ / name);
        }
        return true;
      });
}

} // namespace gpubridge::node
