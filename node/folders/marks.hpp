#pragma once

// How a cluster store and its state folder know that neither is a copy that has fallen behind.
//
// The cluster's folder holds some empty files, whose names say it all:
//
//   mark-RANDOM    The store names one mark, which must be there. A node with grains replaces it
//                  as it starts, every few seconds while it saves, before each commit that adds or
//                  drops a file, and as it stops: it makes the new one, commits its name, and then
//                  removes all that it found before. After a crash at any point, the store's mark
//                  is there, and a copy of the folder that has it has all the files too.
//   saved-REVISION A save had that revision, so the store must have gone through it. This exposes a
//                  copy of the store that was made since the last mark.
//   accept-RANDOM  An operator's word that the store with that mark may have the folder regardless.
//                  It may be a folder.
//
// The store also records where it and the folder were when the mark was made. If only the store is
// another by now, and the first may still exist, it is a copy, whose saves would remove the files
// that the first one needs. Nodes hold a shared lock on the folder, which shows that the first is
// in use even where its path does not lead to it.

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
  os::folder_id folder{};
  /// The --state-dir of the node that made the mark, as an absolute path.
  std::string root{};
};

/// For a member that finds the first node restarted: whether the stored mark was made in `folder`,
/// and not in a copy. The test looks at the disk only where the folder's id does not settle that.
std::function<bool(const messages::store_entry&)> test_for(std::filesystem::path folder);

/// Records a save at `latest`, in place of that at `earlier`. A folder that is out of reach fails
/// the saves that need it, so this does not fail.
void note_save(const std::filesystem::path& folder, messages::revision earlier,
               messages::revision latest);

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
  /// For a node that runs: returns once the store names a mark that was made after the call. It
  /// fails with `errc::superseded` if the folder no longer goes with the store.
  result<void> renew(std::chrono::milliseconds patience);

private:
  /// Reads the mark and lists the folder. The view is from after that.
  result<messages::store_view> look(std::chrono::milliseconds patience);
  result<void> judge_age(const messages::store_view& view, errc refusal) const;
  result<void> judge_origin() const;
  tl::unexpected<error> refuse(errc code, const std::string& reason) const;
  bool is_accepted() const;
  bool has(const std::string& name) const;

  net::store& shared_;
  const std::filesystem::path folder_;
  store_location store_;
  std::vector<std::string> names_;
  state_mark mark_;
  /// 0 while the store has no mark.
  messages::revision version_ = 0;
};

} // namespace gpubridge::node
