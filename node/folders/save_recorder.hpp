#pragma once

#include <filesystem>
#include <memory>

#include "cluster/store/store.hpp"
#include "node/folders/location.hpp"
#include "os/thread.hpp"

namespace gpubridge::node {

/// The cluster store as a node's grains use it. It keeps the revision of their latest save in the
/// state folder, and renews the mark there, as marks.hpp explains.
class save_recorder final : public net::store {
public:
  /// It records nothing until `start`.
  explicit save_recorder(net::store& inner);
  ~save_recorder() override;

  /// At most once. `folder` is the cluster's own, within the state folder.
  void start(std::filesystem::path folder, store_location where);

  void run(messages::transaction wanted, handler<messages::store_view> done) override;
  void lease(messages::lease_request wanted, handler<messages::lease_status> done) override {
    inner_.lease(wanted, std::move(done));
  }
  void watch(messages::watch_request wanted, handler<messages::store_view> done) override {
    inner_.watch(std::move(wanted), std::move(done));
  }

  /// For a save that adds or drops files, before its commit. Those that wait share one mark.
  void renew_mark(handler<void> done);

  /// After the last save: replaces the mark, so that no earlier copy of the folder passes for it.
  /// It blocks briefly. If it fails, the mark before still holds.
  void finish();

private:
  struct latest_save;

  result<void> replace_mark(std::chrono::milliseconds patience) const;
  void record() const;
  void stop_recording();

  net::store& inner_;
  std::filesystem::path folder_;
  store_location where_;
  std::shared_ptr<void> hold_;
  const std::shared_ptr<latest_save> latest_;
  os::thread thread_;
};

} // namespace gpubridge::node
