#include "actors/grains/saving/state_files.hpp"

#include <algorithm>
#include <charconv>

#include "actors/grains/saving/pinned_parts.hpp"
#include "os/disk.hpp"
#include "os/sealed.hpp"
#include "os/sha256.hpp"
#include "os/text.hpp"

namespace gpubridge::actors {

namespace {

namespace fs = std::filesystem;

constexpr os::file_format part_format{"part", 1};
constexpr std::uint64_t allowance_bytes = std::uint64_t{64} << 20U;
constexpr std::uint64_t max_part_bytes = std::uint64_t{1} << 30U;
constexpr std::chrono::minutes disk_patience{10};
const std::string aside_prefix = "0-";

/// Names come from the store and from other nodes, and must not lead out of the folder.
bool is_plain(std::string_view name) {
  return !name.empty() && name.find_first_not_of("0123456789abcdef-") == std::string_view::npos;
}

/// Makes the last `levels` of the path, and no more: a state folder that has gone may be a file
/// system that is no longer mounted. The deepest one that it finds is synced too, as its maker may
/// have died before that, or not have come to it yet.
result<void> make_folder(const fs::path& folder, unsigned levels) {
  auto& files = os::disk::current();
  if (levels == 0) {
    return {};
  }
  const auto made = files.is_folder(folder)
                        ? result<void>()
                        : make_folder(folder.parent_path(), levels - 1).and_then([&] {
                            return files.make_folder(folder, fs::perms::all);
                          });
  return made.and_then([&] { return files.sync_folder(folder.parent_path()); });
}

result<shared_bytes> read_part(const fs::path& file) {
  const auto blame = [&](errc code, const std::string& flaw) {
    return fail(code, file.string() + " " + flaw);
  };
  auto& files = os::disk::current();
  if (files.type_of(file) == fs::file_type::not_found) {
    return blame(errc::corrupt, "is missing");
  }
  auto content = files.read(file, max_part_bytes);
  if (!content) {
    return fail(std::move(content.error()));
  }
  const auto whole = std::make_shared<const std::string>(std::move(*content));
  const auto payload = os::unseal(part_format, *whole);
  if (!payload) {
    return blame(payload.error().code, payload.error().message);
  }
  if (!file.native().ends_with(os::checksum_of(*whole))) {
    return blame(errc::corrupt, "has the content of another file");
  }
  return shared_bytes(whole, std::as_bytes(std::span(*payload)));
}

void remove_unless_pinned(const pinned_parts& pins, const std::string& grain,
                          const fs::path& folder, const std::string& name) {
  auto& files = os::disk::current();
  std::string_view part = name;
  const bool is_aside = consume(part, aside_prefix);
  if (!pins.has(grain, part)) {
    files.remove(folder / name);
  } else if (!is_aside) {
    files.rename(folder / name, folder / (aside_prefix + name));
  }
}

} // namespace

future<part_allowance::grant> part_allowance::ask(std::uint64_t size_bytes) {
  const client::promise<grant> granted;
  std::unique_lock lock(mutex_);
  waiting_.emplace_back(size_bytes, granted);
  serve_waiting(lock);
  return granted.get_future(disk_patience);
}

void part_allowance::serve_waiting(std::unique_lock<std::mutex>& lock) {
  std::vector<decltype(waiting_)::value_type> served;
  for (; !waiting_.empty() && granted_bytes_ < allowance_bytes; waiting_.pop_front()) {
    granted_bytes_ += served.emplace_back(std::move(waiting_.front())).first;
  }
  lock.unlock();
  for (const auto& [size_bytes, granted] : served) {
    granted(grant(nullptr, [self = shared_from_this(), size = size_bytes](void*) {
      std::unique_lock again(self->mutex_);
      self->granted_bytes_ -= size;
      self->serve_waiting(again);
    }));
  }
}

state_files::state_files(state_folder folder, std::shared_ptr<net::mailbox> disk)
    : first_folder_(std::move(folder)), disk_(std::move(disk)),
      pins_(std::make_shared<pinned_parts>()) {}

void state_files::take_up(state_folder later) {
  later_folder_ = std::move(later);
  has_later_folder_ = true;
}

future<std::string> state_files::write(const std::string& grain, messages::revision epoch,
                                       shared_bytes content, std::string earlier) {
  return on_disk<std::string>([folder = folder_of(cluster(), grain), epoch,
                               content = std::move(content),
                               earlier = std::move(earlier)]() -> result<std::string> {
    auto& files = os::disk::current();
    const auto sealed = os::seal(part_format, content.span());
    // The copy in memory may be the last sound one.
    if (earlier.ends_with(os::checksum_of(sealed)) &&
        files.read(folder / earlier, max_part_bytes) == sealed) {
      return earlier;
    }
    auto name = std::to_string(epoch).append("-").append(os::checksum_of(sealed));
    // An earlier part shows that the folder was synced.
    const bool is_settled = !earlier.empty() && files.exists(folder / earlier);
    return (is_settled ? result<void>() : make_folder(folder, 2))
        .and_then([&] { return files.write(folder / name, std::as_bytes(std::span(sealed))); })
        .and_then([&] { return files.sync_folder(folder); })
        .map([&] { return std::move(name); });
  });
}

future<shared_bytes> state_files::read(const std::string& cluster, const std::string& grain,
                                       const std::string& part) {
  if (!is_plain(cluster) || !is_plain(part)) {
    return future<shared_bytes>(fail(errc::corrupt, "its record names no proper file"));
  }
  return on_disk<shared_bytes>([folder = folder_of(cluster, grain), pins = pins_, grain, part] {
    auto found = read_part(folder / part);
    const auto aside = folder / (aside_prefix + part);
    return !found && pins->has(grain, part) && os::disk::current().exists(aside) ? read_part(aside)
                                                                                 : found;
  });
}

future<void> state_files::renew_mark() const {
  if (!folder().renew_mark) {
    return future<void>(result<void>());
  }
  const client::promise<void> renewed;
  folder().renew_mark(renewed);
  return renewed.get_future(disk_patience);
}

future<void> state_files::sweep(const std::string& grain, messages::revision first,
                                messages::revision last, std::vector<std::string> kept) {
  std::ranges::sort(kept);
  auto swept = on_disk<void>([folder = folder_of(cluster(), grain), first, last, pins = pins_,
                              grain, kept = std::move(kept)] {
    auto& files = os::disk::current();
    for (const auto& name : files.list(folder).value_or(std::vector<std::string>())) {
      auto written_in = std::numeric_limits<messages::revision>::max();
      std::from_chars(name.data(), name.data() + name.size(), written_in);
      if (first <= written_in && written_in <= last && !std::ranges::binary_search(kept, name)) {
        remove_unless_pinned(*pins, grain, folder, name);
      }
    }
    files.remove(folder);
    return result<void>();
  });
  // One that was given up on could go on to remove the parts of a later save.
  return std::move(swept).within(std::chrono::milliseconds::max());
}

std::uint64_t state_files::pin(const std::string& grain) {
  return pins_->add(grain);
}

void state_files::narrow_pin(std::uint64_t id, std::vector<std::string> parts) {
  pins_->narrow(id, std::move(parts));
}

void state_files::unpin(std::uint64_t id, const std::string& grain) {
  pins_->remove(id);
  if (cluster().empty()) {
    return;
  }
  disk_->post([folder = folder_of(cluster(), grain), pins = pins_, grain] {
    for (const auto& name : os::disk::current().list(folder).value_or(std::vector<std::string>())) {
      if (name.starts_with(aside_prefix)) {
        remove_unless_pinned(*pins, grain, folder, name);
      }
    }
  });
}

void state_files::find(const std::string& name, std::function<void(result<void>)> done) {
  disk_->post([root = folder().root, name, done = std::move(done)] {
    const fs::path relative(name);
    if (root.empty()) {
      done(fail(errc::unsupported, "it has no state folder"));
    } else if (std::ranges::all_of(relative, is_plain, &fs::path::native) &&
               os::disk::current().exists(root / relative)) {
      done({});
    } else {
      done(fail(errc::io, "it does not see that file in " + root.string()));
    }
  });
}

template <class T>
future<T> state_files::on_disk(std::function<result<T>()> work) {
  if (folder().root.empty()) {
    return future<T>(
        fail(errc::unsupported,
             "buffers and large fields need a state folder, and the node has no --state-dir"));
  }
  const client::promise<T> done;
  disk_->post([work = std::move(work), done] { done(work()); });
  return done.get_future(disk_patience);
}

fs::path state_files::folder_of(const std::string& cluster, const std::string& grain) const {
  const auto digest = os::sha256_hex(grain);
  return folder().root / cluster / digest.substr(0, 2) / digest;
}

} // namespace gpubridge::actors
