#include "node/admission.hpp"

#include <fmt/core.h>

#include "cluster/store/history.hpp"
#include "cluster/store/keys.hpp"
#include "node/folders/format.hpp"
#include "node/folders/marks.hpp"
#include "node/folders/own_store.hpp"
#include "node/folders/paths.hpp"
#include "node/folders/sharing.hpp"
#include "os/clock.hpp"
#include "os/log.hpp"
#include "os/thread.hpp"

namespace gpubridge::node {

namespace {

using medium = store_location::medium;
using messages::store_entry;
using messages::store_view;
using net::remote_store;
using net::store_history;

constexpr std::chrono::milliseconds retry_interval{100};

/// A copy of `options` with the folders that they mean, or what is wrong with them.
result<server_options> settle_folders(server_options options) {
  auto& resources = options.resources;
  if (resources.in_memory && (!resources.data_dir.empty() || !options.etcd.endpoints.empty())) {
    return fail(errc::invalid_argument, "--in-memory excludes --data-dir and --etcd");
  }
  for (const auto& [name, folder] :
       {std::pair{"data_dir", &resources.data_dir}, {"state_dir", &resources.state_dir}}) {
    auto meant = path_as_meant(*folder);
    if (!meant) {
      return fail(errc::invalid_argument, fmt::format("{}: '{}' is not valid: {}", name,
                                                      folder->string(), meant.error().message));
    }
    *folder = std::move(*meant);
  }
  return options;
}

struct dated_history {
  store_history history;
  messages::revision at = 0;
};

/// A store that has none gets one.
result<dated_history> read_history(net::store& shared) {
  return agree_on(shared, net::keys::history, store_history{random_name()}.encode())
      .and_then([](const store_entry& entry) {
        return store_history::decode(entry.value).map([&](store_history history) {
          return dated_history{std::move(history), entry.changed};
        });
      });
}

result<void> share_folder(const server_options& options, const node_info& self, bool has_grains,
                          net::store& shared, const remote_store::dialer& dial, admission& gained) {
  const auto& resources = options.resources;
  return share_state_folder(
             shared,
             {resources.state_dir, resources.data_dir, has_grains, self.address, gained.location},
             dial)
      .map([&](actors::state_folder folder) {
        if (self.holds_store && gained.location.kind == medium::memory && !folder.cluster.empty()) {
          gained.scratch.emplace_back(folder.root / folder.cluster);
        }
        if (gained.guard && has_grains) {
          gained.guard->use_folder(test_for(folder.root / folder.cluster));
        }
        gained.folder = std::move(folder);
      });
}

/// One attempt.
class applicant {
public:
  applicant(const server_options& options, const node_info& self, net::spawner& actors,
            const remote_store::dialer& dial)
      : options_(options), self_(self), actors_(actors), dial_(dial) {}

  result<admission> run() {
    auto opened = self_.holds_store                 ? open_own()
                  : options_.etcd.endpoints.empty() ? open_remote()
                                                    : open_etcd();
    return opened
        .and_then(
            [this] { return share_folder(options_, self_, has_grains(), store(), dial_, gained_); })
        .and_then([this] { return settle_format(store(), old_leases_); })
        .and_then([this] { return record_types(); })
        .map([this] { return std::move(gained_); });
  }

private:
  net::store& store() const { return *gained_.store; }
  bool has_grains() const { return !options_.resources.grains.empty(); }

  result<void> open_own() {
    return open_own_store(options_.resources, options_.expects_grains, actors_)
        .and_then([this](own_store opened) {
          gained_.own_store = opened.store.get();
          gained_.store = std::move(opened.store);
          gained_.location = opened.location;
          gained_.scratch.push_back(std::move(opened.scratch));
          old_leases_ = std::move(opened.leases);
          // Before anything can refuse this store, or it would pass at the second attempt.
          return check_format(store()).and_then(
              [&] { return record_opening({opened.ended, opened.resumed}); });
        })
        .and_then([this] { return check_for_old_members(store(), self_.address, dial_); });
  }

  result<void> record_opening(store_history::gap skipped) {
    if (options_.resources.data_dir.empty() && has_grains()) {
      warn_of_a_namesake();
    }
    return read_history(store())
        .and_then([&](dated_history found) {
          auto& history = found.history;
          history.add(skipped);
          return transact(store(),
                          {.changes = {{net::keys::history, history.encode()},
                                       {net::keys::location, net::to_stored(gained_.location)}}});
        })
        .map([](const store_view&) {});
  }

  /// It may as well be another release of this program, which must find the saves.
  void warn_of_a_namesake() const {
    const auto view = transact(store(), {.reads = {net::keys::location}});
    if (!view || view->entries.empty()) {
      return;
    }
    const auto last = value_of<store_location>(view->entries.front()).value_or(store_location{});
    if (std::error_code absent;
        last.program != gained_.location.program && std::filesystem::exists(last.program, absent)) {
      os::log_warning(fmt::format(
          "the saves in {} were last used by {}, which has the same name. Grains of the same type "
          "and key share their state; to keep them apart, give each program a --data-dir "
          "(data_dir)",
          gained_.location.name, last.program));
    }
  }

  /// Checks the store, and for a node with grains opens it again, as its guard then knows it.
  template <class Open>
  result<void> join(Open open) {
    const auto use = [this](std::unique_ptr<net::store> opened) {
      gained_.store = std::move(opened);
    };
    gained_.guard = std::make_shared<net::store_guard>();
    return open(gained_.guard)
        .map(use)
        .and_then([this] { return check_format(store()); })
        .and_then([this] { return check_for_old_members(store(), self_.address, dial_); })
        .and_then([this] { return read_history(store()); })
        .and_then([&](dated_history joined) {
          if (!has_grains()) {
            return result<void>();
          }
          gained_.guard->engage(std::move(joined.history), joined.at);
          return open(gained_.guard).map(use);
        });
  }

  result<void> open_etcd() {
    return join([this](const auto& guard) { return net::open_etcd_store(options_.etcd, guard); })
        .and_then([this] { return net::etcd_cluster_id(options_.etcd); })
        .map([this](std::uint64_t id) {
          gained_.location = {medium::etcd,
                              fmt::format("'{}' in etcd {:x}", options_.etcd.prefix, id)};
        });
  }

  result<void> open_remote() {
    const auto is_self = [this](const std::string& address) -> result<std::string> {
      if (address == self_.address) {
        return fail(errc::invalid_argument,
                    "this node, at " + address +
                        ", would hold the cluster store; start it without --join");
      }
      return address;
    };
    return remote_store::find_holder(dial_, options_.join)
        .and_then(is_self)
        .and_then([this](const std::string& holder) {
          gained_.holder = holder;
          return join([&](const auto& guard) -> result<std::unique_ptr<net::store>> {
            return std::make_unique<remote_store>(dial_, holder, guard);
          });
        })
        .and_then([this] { return transact(store(), {.reads = {net::keys::location}}); })
        .and_then([](const store_view& view) {
          return value_of<store_location>(
              view.entries.empty() ? store_entry{net::keys::location, {}} : view.entries.front());
        })
        .map([this](store_location where) { gained_.location = std::move(where); });
  }

  result<void> record_types() const {
    for (const auto& type : self_.grain_types) {
      if (const auto recorded = agree_on(store(), net::keys::types + type, {}); !recorded) {
        return fail(recorded.error());
      }
    }
    return {};
  }

  const server_options& options_;
  const node_info& self_;
  net::spawner& actors_;
  const remote_store::dialer& dial_;
  admission gained_{};
  std::vector<messages::lease_id> old_leases_;
};

} // namespace

result<admission> gain_admission(const server_options& options, const node_info& self,
                                 net::spawner& actors, const remote_store::dialer& dial) {
  const auto settled = settle_folders(options);
  if (!settled) {
    return fail(settled.error());
  }
  const auto deadline = os::now() + options.join_time;
  for (;; os::sleep_for(retry_interval)) {
    auto gained = applicant(*settled, self, actors, dial).run();
    if (gained || self.holds_store) {
      return gained;
    }
    auto& cause = gained.error();
    const bool may_pass = cause.code == errc::unavailable || cause.code == errc::unreachable ||
                          cause.code == errc::node_lost;
    if (!may_pass || os::now() >= deadline) {
      cause.message = "cannot join the cluster: " + cause.message;
      return gained;
    }
  }
}

result<void> gain_state_folder(const server_options& options, const node_info& self,
                               net::store& shared, const remote_store::dialer& dial,
                               admission& admitted) {
  return read_history(shared).and_then([&](dated_history joined) {
    return settle_folders(options)
        .and_then([&](const server_options& settled) {
          return share_folder(settled, self, true, shared, dial, admitted);
        })
        .map([&] {
          if (admitted.guard) {
            admitted.guard->engage(std::move(joined.history), joined.at);
          }
        });
  });
}

} // namespace gpubridge::node
