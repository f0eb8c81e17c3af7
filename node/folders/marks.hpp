#pragma once

// How a cluster store and its state folder know that neither is a copy that has fallen behind.
//
// The cluster's folder holds some empty folders, whose names say it all:
//
//   mark-RANDOM    The store names one mark, which must be there. A node with grains replaces it
//                  as it starts, every few seconds while it saves, and as it stops: it makes the
//                  new one, commits its name, and then removes all that it found before. After a
//                  crash at any point, the store's mark is there. An older copy of either side
//                  does not match the other.
//   saved-REVISION A save had that revision, so the store must have gone through it. This exposes a
//                  copy of the store that was made since the last mark.
//   accept-RANDOM  An operator's word that the store with that mark may have the folder regardless.
//
// The store also records where it and the folder were when the mark was made. If only the store is
// another by now, and the first may still exist, it is a copy, whose saves would remove the files
// that the first one needs.

#include <filesystem>
#include <optional>
#include <string>

#include "cluster/store/store.hpp"
#include "node/folders/location.hpp"

namespace gpubridge::node {

/// The value of `keys::state_mark`.
struct state_mark {
  /// A store without the key has this one.
  std::string name = "first";
  store_location store{};
  folder_id folder{};
  /// The --state-dir of the node that made the mark, as an absolute path.
  std::string root{};
};

/// For a member that finds the first node restarted: whether the stored mark was made in `folder`,
/// and not in a copy. The test looks at the disk only where the folder's id does not settle that.
std::function<bool(const messages::store_entry&)> test_for(std::filesystem::path folder);

/// One node's view of the marks. All of it blocks.
class folder_marks {
public:
  /// `folder` is the cluster's own, within the state folder.
  folder_marks(net::store& shared, std::filesystem::path folder, store_location store)
      : shared_(shared), folder_(std::move(folder)), store_(std::move(store)) {}

  /// Fails unless the folder and the store belong together. It writes to neither.
  result<void> check(std::chrono::milliseconds patience);
  /// Replaces the mark that `check` found. False if another node has done so since.
  result<bool> advance(std::chrono::milliseconds patience);

  static std::string name_for_save(messages::revision at);

private:
  result<void> judge(const messages::store_view& view) const;
  tl::unexpected<error> refuse(const std::string& reason) const;
  bool has(const std::string& name) const;

  net::store& shared_;
  const std::filesystem::path folder_;
  const store_location store_;
  std::vector<std::string> names_;
  state_mark mark_;
  /// 0 while the store has no mark.
  messages::revision version_ = 0;
};

} // namespace gpubridge::node

template <>
inline constexpr auto gpubridge::messages::wire_members<gpubridge::node::state_mark> =
    std::tuple{&gpubridge::node::state_mark::name, &gpubridge::node::state_mark::store,
               &gpubridge::node::state_mark::folder, &gpubridge::node::state_mark::root};
