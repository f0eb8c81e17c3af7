#include "node/folders/sharing.hpp"

#include <algorithm>

#include <fmt/core.h>

#include "cluster/store/keys.hpp"
#include "messages/codec.hpp"
#include "node/folders/marks.hpp"
#include "node/folders/paths.hpp"
#include "node/folders/store_calls.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;
using medium = store_location::medium;
using messages::store_view;

constexpr std::chrono::minutes store_patience{10};

bool is_random_name(const std::string& name) {
  return name.size() == 32 && name.find_first_not_of("0123456789abcdef") == std::string::npos;
}

/// A cluster's folder under `root` that has been used; empty if there is none. One that another
/// node is founding has only the file of `show_to_a_member`.
std::string find_a_cluster_in(os::disk& files, const fs::path& root) {
  for (const auto& name : files.list(root).value_or(std::vector<std::string>())) {
    if (is_random_name(name) && files.is_folder(root / name)) {
      if (const auto content = files.list(root / name);
          content ? !std::ranges::all_of(*content, is_random_name) : files.is_folder(root / name)) {
        return name;
      }
    }
  }
  return {};
}

class folder_proof {
public:
  folder_proof(net::store& shared, const folder_request& wanted,
               const net::remote_store::dialer& dial)
      : shared_(shared), wanted_(wanted), dial_(dial) {}

  result<actors::state_folder> run() {
    auto proved = read_store().and_then([this] { return choose_root(); });
    if (proved && name_.empty()) {
      proved = wanted_.has_grains ? found() : result<void>();
    }
    if (proved && !name_.empty()) {
      proved = prove();
    }
    return proved.map([this] { return actors::state_folder{root_, name_}; });
  }

private:
  result<void> read_store() {
    return transact(shared_, {.reads = {net::keys::state_folder, net::keys::state_mark}})
        .map([this](const store_view& view) {
          if (const auto* const entry = view.find(net::keys::state_folder)) {
            name_ = entry->value;
          }
          if (const auto* const entry = view.find(net::keys::state_mark)) {
            last_root_ = value_of<state_mark>(*entry).value_or(state_mark{}).root;
          }
        });
  }

  result<void> choose_root() {
    auto root = wanted_.state_dir.empty() ? default_root() : wanted_.state_dir;
    return root.map([this](const fs::path& chosen) {
      std::error_code ignored;
      root_ = fs::absolute(chosen, ignored);
    });
  }

  result<fs::path> default_root() const {
    const auto& store = wanted_.store;
    if (store.kind != medium::etcd) {
      // Another machine may have a folder of its own by that path.
      auto root = fs::path(store.name) / "state";
      if (name_.empty() ? files_.id_of(store.name).is_same(store.folder)
                        : files_.is_folder(root / name_)) {
        return root;
      }
      return lacks_folder(last_root_.empty() ? root : last_root_);
    }
    if (!name_.empty() && !last_root_.empty() && files_.is_folder(last_root_ / name_)) {
      return last_root_;
    }
    auto root = (wanted_.data_dir.empty() ? make_default_data_dir() : wanted_.data_dir)
                    .map([](const fs::path& data_dir) { return data_dir / "etcd-state"; });
    if (!name_.empty() && !(root && files_.is_folder(*root / name_))) {
      return lacks_folder(last_root_);
    }
    return root.map_error([](error cause) {
      cause.message = "a node with grains needs --state-dir, since " + cause.message;
      return cause;
    });
  }

  static tl::unexpected<error> lacks_folder(const fs::path& last) {
    return fail(errc::invalid_argument,
                fmt::format("the cluster keeps grains' buffers in {}, so this node needs "
                            "--state-dir with that folder. On several machines, it must be on a "
                            "file system that all of them share",
                            last.empty() ? "a folder" : last.string()));
  }

  result<void> found() {
    const bool is_exclusive = wanted_.store.kind == medium::disk ||
                              (wanted_.store.kind == medium::etcd && !wanted_.state_dir.empty());
    if (const auto other = is_exclusive ? find_a_cluster_in(files_, root_) : ""; !other.empty()) {
      // Unless a node that started along with this one has just made it.
      return read_store().and_then([&]() -> result<void> {
        if (!name_.empty()) {
          return {};
        }
        return fail(errc::io,
                    fmt::format("--state-dir {} has the saves of another cluster, in {}, of which "
                                "the cluster store at {} knows nothing. Start with that cluster's "
                                "store, or give this one an empty --state-dir",
                                root_.string(), other, wanted_.store.describe()));
      });
    }
    const auto proposed = random_name();
    auto agreed =
        files_.make_folders(root_ / proposed)
            .and_then([&] { return show_to_a_member(proposed); })
            .and_then([&] { return agree_on(shared_, net::keys::state_folder, proposed); });
    if (agreed ? agreed->value != proposed : agreed.error().work != outcome::unknown) {
      files_.remove(root_ / proposed);
    }
    return agreed.map([this](const messages::store_entry& entry) { name_ = entry.value; });
  }

  result<void> prove() const {
    if (!files_.is_folder(root_ / name_)) {
      return fail(errc::io, fmt::format("--state-dir {} is not the cluster's: it has no folder {}. "
                                        "Give the one that has, or move that folder here{}",
                                        root_.string(), name_,
                                        last_root_.empty() ? "" : " from " + last_root_.string()));
    }
    if (!wanted_.has_grains || wanted_.store.kind == medium::memory) {
      return show_to_a_member(name_);
    }
    folder_marks marks(shared_, root_ / name_, wanted_.store);
    return marks.check(store_patience)
        .and_then([&] { return show_to_a_member(name_); })
        .and_then([&] { return marks.advance(store_patience); })
        .and_then([&](bool advanced) {
          // Another node's new mark, if it is here, proves as much.
          return advanced ? result<void>() : marks.check(store_patience);
        });
  }

  /// A copy of the folder, or a mount of another, has all the old files but not a new one.
  result<void> show_to_a_member(const std::string& cluster) const {
    const auto members = transact(shared_, {.prefixes = {net::keys::members}});
    if (!members || members->entries.empty()) {
      return members.map([](const auto&) {});
    }
    const auto name = cluster + "/" + random_name();
    auto shown = files_.write(root_ / name, {});
    for (auto next = members->entries.begin(); shown && next != members->entries.end(); ++next) {
      const auto member = net::from_stored<node_info>(next->value);
      if (!member || member->address == wanted_.address) {
        continue;
      }
      const auto seen = net::reply_as<messages::done>(
          net::ask_once(dial_(member->address), messages::find_state_file{name}));
      if (seen) {
        break;
      }
      if (seen.error().code == errc::io) {
        shown =
            fail(errc::io, fmt::format("--state-dir {} is not shared with {}: this node wrote a "
                                       "file there, and {}",
                                       root_.string(), member->address, seen.error().message));
      }
    }
    files_.remove(root_ / name);
    return shown;
  }

  os::disk& files_ = os::disk::current();
  net::store& shared_;
  const folder_request& wanted_;
  const net::remote_store::dialer& dial_;
  fs::path root_;
  /// The cluster's own folder; empty until it is founded.
  std::string name_;
  /// Where the node that made the last mark had the state folder.
  fs::path last_root_;
};

} // namespace

result<actors::state_folder> share_state_folder(net::store& shared, const folder_request& wanted,
                                                const net::remote_store::dialer& dial) {
  if (!wanted.has_grains && wanted.state_dir.empty()) {
    return {};
  }
  if (wanted.has_grains && wanted.store.kind == medium::nowhere) {
    return fail(
        errc::invalid_argument,
        "the first node has no folder for the grains' saves, since " + wanted.store.name +
            ". Start it with a --data-dir (data_dir) of its own, or with --in-memory (in_memory)");
  }
  return folder_proof(shared, wanted, dial).run();
}

} // namespace gpubridge::node
