#include "node/folders/own_store.hpp"

#include "node/folders/paths.hpp"

namespace gpubridge::node {

namespace {

namespace fs = std::filesystem;
using medium = store_location::medium;

/// Opening the tables moves their revision on. Whatever fails here fails there too, with its cause.
messages::revision last_revision_in(const fs::path& file) {
  if (!os::disk::current().exists(file)) {
    return 0;
  }
  net::sqlite database(file);
  database.run("PRAGMA locking_mode = EXCLUSIVE");
  return database.number("SELECT revision FROM history");
}

/// `folder` is empty for memory.
result<own_store> open_at(const fs::path& folder, store_location where, net::spawner& actors) {
  const auto ended = folder.empty() ? 0 : last_revision_in(fs::path(where.name) / "cluster.db");
  return net::store_tables::open(folder).map([&](std::unique_ptr<net::store_tables> tables) {
    own_store opened{
        .store = {}, .location = std::move(where), .ended = ended, .resumed = tables->revision()};
    for (const auto& [id, lifetime] : tables->leases()) {
      opened.leases.push_back(id);
    }
    opened.store = std::make_unique<net::embedded_store>(actors.spawn(), std::move(tables));
    return opened;
  });
}

result<own_store> open_on_disk(const fs::path& folder, net::spawner& actors) {
  return os::disk::current().make_folders(folder).and_then(
      [&] { return open_at(folder, store_location::of_folder(medium::disk, folder), actors); });
}

result<own_store> open_in_memory(net::spawner& actors) {
  return os::temporary_folder::make("state").and_then([&](os::temporary_folder scratch) {
    return open_at({}, store_location::of_folder(medium::memory, scratch.path()), actors)
        .map([&](own_store opened) {
          opened.scratch = std::move(scratch);
          return opened;
        });
  });
}

} // namespace

result<own_store> open_own_store(const embedded_options& resources, bool expects_grains,
                                 net::spawner& actors) {
  const bool has_grains = !resources.grains.empty();
  if (!resources.data_dir.empty()) {
    return open_on_disk(resources.data_dir, actors);
  }
  if (!has_grains && !expects_grains && !resources.in_memory) {
    return open_at({}, {medium::nowhere, "it was given none"}, actors);
  }
  auto opened = resources.in_memory ? open_in_memory(actors)
                                    : make_default_data_dir().and_then([&](const fs::path& folder) {
                                        return open_on_disk(folder, actors);
                                      });
  if (opened) {
    return opened;
  }
  auto& reason = opened.error().message;
  if (!has_grains) {
    return open_at({}, {medium::nowhere, reason}, actors);
  }
  if (!resources.in_memory) {
    reason += "; give this node a --data-dir (data_dir) of its own for its grains' saves, or "
              "--in-memory (in_memory) if they need not last";
  }
  return opened;
}

} // namespace gpubridge::node
