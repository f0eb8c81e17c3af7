// Arrays from files, and to files.

#include <filesystem>
#include <map>
#include <mutex>

#include <fmt/core.h>

#include "client/arrays/joint_job.hpp"
#include "client/async/relay.hpp"
#include "client/queues/step_builder.hpp"
#include "client/session/cluster_state.hpp"
#include "messages/safetensors.hpp"
#include "os/ids.hpp"

namespace gpubridge {

namespace {

using client::array_ptr;
using client::handle_access;
using client::shard_view;
using messages::file_format;
using messages::save_step;

/// What each shard of a file held when it was first read, and so must hold whenever it is again.
class shard_checksums {
public:
  std::optional<std::uint64_t> of(std::size_t shard) {
    const std::scoped_lock lock(mutex_);
    const auto found = first_.find(shard);
    return found != first_.end() ? std::optional(found->second) : std::nullopt;
  }

  void note(std::size_t shard, std::uint64_t checksum) {
    const std::scoped_lock lock(mutex_);
    first_.try_emplace(shard, checksum);
  }

private:
  std::mutex mutex_;
  std::map<std::size_t, std::uint64_t> first_;
};

struct file_source {
  /// Fills a shard.
  void operator()(const shard_view& view, const any_buffer& into) const {
    const auto& commands = *handle_access::state(view.commands);
    const auto found = std::make_shared<std::uint64_t>();
    client::step_builder step(*commands.device);
    step.enqueue(commands, messages::load_step{step.range_of(into), path, fingerprint,
                                               view.place.first_row * rows_in_row,
                                               checksums->of(view.index), format, found});
    commands.update([&](client::queue_flow& flow) {
      flow.pass_on_when_done([all = checksums, found, shard = view.index](const auto& outcome) {
        if (outcome) {
          all->note(shard, *found);
        }
      });
    });
  }

  std::string path;
  file_format format{};
  std::string fingerprint{};
  /// The file's rows in one of the array's.
  std::uint64_t rows_in_row = 1;
  std::shared_ptr<shard_checksums> checksums = std::make_shared<shard_checksums>();
};

std::string absolute_path(const std::string& path) {
  std::error_code ignored;
  return std::filesystem::absolute(path, ignored);
}

result<array_ptr> load_from(const cluster& owner, file_source file, sharding how,
                            std::shared_ptr<client::partition> like,
                            const messages::file_facts& facts) {
  if (facts.row_length == 0) {
    return fail(errc::invalid_argument,
                fmt::format("{} has {} rows of no elements, since a later axis of its shape is 0; "
                            "the rows of an array need at least one",
                            file.path, facts.rows));
  }
  // In a flat file, the caller may say what a row is.
  const bool is_recut =
      facts.row_length == 1 && how.row_length > 1 && facts.rows % how.row_length == 0;
  if (!is_recut && how.row_length != 1 && how.row_length != facts.row_length) {
    return fail(errc::argument_mismatch,
                fmt::format("{} has {} rows of {} elements, which make no rows of {}", file.path,
                            facts.rows, facts.row_length, how.row_length));
  }
  file.fingerprint = facts.fingerprint;
  file.rows_in_row = is_recut ? how.row_length : 1;
  how.row_length = facts.row_length * file.rows_in_row;
  const client::array_shape shape{{facts.type, size_of(facts.type)},
                                  how.row_length,
                                  is_recut ? std::nullopt : std::optional(facts.shape)};
  return client::lay_out(owner, how, std::move(like), facts.rows / file.rows_in_row,
                         shape.element.size_bytes, false)
      .map([&](const auto& layout) {
        return client::array_state::create(owner, layout, shape, {}, file, true);
      });
}

future<any_sharded> load_file(const cluster& client, const std::string& path,
                              const file_format& format, const sharding& how) {
  const file_source file{absolute_path(path), format};
  const auto first = client::device_choice(client, how.devices).current().front();
  auto described = handle_access::state(first)->node->ask_for<messages::file_facts>(
      messages::describe_file{file.path, format});
  // Not ready before the shards are read, or a change to the file right after could reach some.
  auto loaded = client::followed_by(
      std::move(described), handle_access::state(client)->timeout(),
      [owner = handle_access::with_anchor(client), file, how,
       like = client::layout_of(how.like)](const messages::file_facts& facts) {
        auto made = load_from(owner, file, how, like, facts);
        if (!made) {
          return future<array_ptr>(std::move(made));
        }
        return any_sharded({*made, nullptr}).ready().transform([array = *made] { return array; });
      });
  const auto& keep = handle_access::anchor(client);
  return handle_access::anchored(std::move(loaded), keep)
      .transform([alive = std::weak_ptr(keep)](array_ptr made) {
        return any_sharded({std::move(made), alive.lock()});
      });
}

void enqueue(const queue& on, save_step wanted, const any_buffer& from = nullptr,
             const any_buffer& checksum = nullptr) {
  const auto& commands = *handle_access::state(on);
  client::step_builder step(*commands.device);
  if (wanted.does == save_step::phase::write) {
    wanted.from = step.range_of(from);
    wanted.checksum = step.range_of(checksum);
  }
  step.enqueue(commands, std::move(wanted));
}

/// Gives each shard's checksum.
future<client::joint_result> save_shards(const std::string& path, const std::string& header,
                                         const client::joint_view& view) {
  using enum save_step::phase;
  const auto draft = os::random_number();
  const auto& parts = view.rows.parts;
  const auto& root = parts.front().commands;
  const auto offset_of = [&](std::uint64_t row) {
    return header.size() + (row * view.rows.unit_bytes[0]);
  };
  // Whichever node is lost, another removes the draft.
  for (const auto& other : std::span(parts).subspan(1)) {
    enqueue(other.commands, {begin, path, draft});
    root.wait(other.commands.barrier());
  }
  enqueue(root, {begin, path, draft, offset_of(view.rows.end()), header});
  const auto begun = root.barrier();
  std::vector<any_buffer> checksums;
  for (const auto& part : parts) {
    checksums.push_back(part.commands.allocate<std::uint64_t>(1));
    if (part.first != 0) {
      part.commands.wait(begun);
    }
    enqueue(part.commands, {write, path, draft, offset_of(part.first)}, part.buffers[0],
            checksums.back());
    if (part.first != 0) {
      root.wait(part.commands.barrier());
    }
  }
  enqueue(root, {commit, path, draft});
  // A queue that closed before this would take the draft with it.
  const auto committed = root.barrier();
  for (const auto& other : std::span(parts).subspan(1)) {
    other.commands.wait(committed);
  }
  return view.read(checksums);
}

} // namespace

future<any_sharded> cluster::load(const std::string& path, const sharding& how) const {
  return path.ends_with(safetensors_extension) ? load_tensor(path, {}, how)
                                               : load_file(*this, path, {}, how);
}

future<any_sharded> cluster::load_raw(const std::string& path, dtype type, const sharding& how,
                                      std::uint64_t offset_bytes) const {
  return load_file(*this, path, {file_format::kind::raw, type, offset_bytes}, how);
}

future<any_sharded> cluster::load_tensor(const std::string& path, const std::string& name,
                                         const sharding& how) const {
  return load_file(*this, path, {.of = file_format::kind::safetensors, .tensor = name}, how);
}

future<void> any_sharded::save(const std::string& path) const {
  if (type() == dtype::opaque) {
    return future<void>(fail(errc::invalid_argument,
                             "only numbers can be saved, not structs; map to each member first"));
  }
  const file_source file{absolute_path(path)};
  const auto version = state()->version();
  auto saved = client::across_shards(
      {state()}, std::bind_front(save_shards, file.path, format_npy_header(type(), shape())));
  return handle_access::anchored(std::move(saved), keep())
      .transform([file, version, array = state()](const client::joint_result& found) {
        for (std::size_t index = 0; index < found.data.size(); ++index) {
          file.checksums->note(index, detail::values_in<std::uint64_t>(found.data[index]).front());
        }
        array->set_origin({array->shape, {}, file}, version);
      });
}

} // namespace gpubridge
