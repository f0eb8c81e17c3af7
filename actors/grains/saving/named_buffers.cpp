#include "actors/grains/saving/named_buffers.hpp"

#include <algorithm>
#include <tuple>

#include <fmt/core.h>

#include "client/hosting/hosting.hpp"

namespace gpubridge::actors {

namespace hosting = client::hosting;

buffer_version named_buffers::entry::version(std::uint64_t launches) const {
  const auto use = hosting::use_of(memory);
  return {serial, use->writes() + (use->is_lent() ? launches : 0)};
}

bool named_buffers::entry::is_exposed() const {
  return hosting::use_of(memory)->is_exposed();
}

void named_buffers::restore(const std::map<std::string, any_buffer>& saved) {
  for (const auto& [name, memory] : saved) {
    entries_.emplace(name, entry{memory});
  }
}

std::uint64_t named_buffers::size_bytes() const {
  std::uint64_t total = 0;
  for (const auto& [name, each] : entries_) {
    total += each.memory.size_bytes();
  }
  return total;
}

std::optional<any_buffer> named_buffers::find(const std::string& name, dtype type,
                                              std::size_t element_bytes, std::size_t count) const {
  const auto found = entries_.find(name);
  if (found == entries_.end()) {
    return std::nullopt;
  }
  const auto& memory = found->second.memory;
  const auto refuse = [&](const std::string& reason) {
    throw bad_result({errc::argument_mismatch, fmt::format("the buffer '{}' {}", name, reason)});
  };
  // Format 1 stored `std::complex` and CUDA's own number types as structs.
  const bool may_be_stored_as_struct =
      type == dtype::f16 || type == dtype::bf16 || is_complex(type);
  if (memory.type() != type && (memory.type() != dtype::opaque || !may_be_stored_as_struct)) {
    refuse(fmt::format("holds {}, not {}", to_string(memory.type()), to_string(type)));
  }
  if (memory.size_bytes() % element_bytes != 0) {
    refuse(fmt::format("holds {} bytes, which are no whole number of elements of {} bytes",
                       memory.size_bytes(), element_bytes));
  }
  if (const auto held = memory.size_bytes() / element_bytes; held < count) {
    refuse(fmt::format("holds {} elements, and {} were asked for; to grow it, copy it into a "
                       "larger one and keep() that",
                       held, count));
  }
  return memory;
}

void named_buffers::note_edit(const std::string& name) {
  const auto found = entries_.find(name);
  replaced_.try_emplace(name,
                        found != entries_.end() ? std::optional(found->second) : std::nullopt);
}

void named_buffers::keep(const std::string& name, const any_buffer& memory, bool is_in_a_call) {
  note_edit(name);
  entry kept{memory, ++last_serial_, 0, !replaced_.at(name).has_value(), is_in_a_call};
  entries_.erase(name);
  entries_.emplace(name, std::move(kept));
}

void named_buffers::forget(const std::string& name) {
  note_edit(name);
  entries_.erase(name);
}

std::vector<std::pair<std::string, any_buffer>> named_buffers::newly_kept() const {
  std::vector<std::pair<std::string, any_buffer>> kept;
  for (const auto& [name, before] : replaced_) {
    if (const auto found = entries_.find(name); found != entries_.end()) {
      kept.emplace_back(name, found->second.memory);
    }
  }
  return kept;
}

bool named_buffers::replaces_data(const std::string& name) const {
  const auto& before = replaced_.at(name);
  return before && before->memory.size_bytes() != 0 &&
         hosting::use_of(before->memory) != hosting::use_of(entries_.at(name).memory);
}

result<void> named_buffers::check_overlaps() const {
  if (replaced_.empty() || entries_.size() < 2) {
    return {};
  }
  std::vector<std::tuple<messages::resource_id, std::uint64_t, std::uint64_t, std::string_view>>
      ranges;
  for (const auto& [name, each] : entries_) {
    if (const auto& memory = each.memory; memory.size_bytes() != 0) {
      const auto [id, start, size_bytes] = hosting::range_of(memory);
      ranges.emplace_back(id, start, start + size_bytes, name);
    }
  }
  std::ranges::sort(ranges);
  const auto first = std::ranges::adjacent_find(ranges, [](const auto& one, const auto& next) {
    return get<0>(one) == get<0>(next) && get<1>(next) < get<2>(one);
  });
  if (first == ranges.end()) {
    return {};
  }
  return fail(errc::invalid_argument,
              fmt::format("the buffers '{}' and '{}' share memory, which a restore would split; "
                          "keep it under one name, and slice that",
                          get<3>(first[0]), get<3>(first[1])));
}

void named_buffers::undo_edit(const std::string& name) {
  if (auto edit = replaced_.extract(name)) {
    entries_.erase(name);
    if (edit.mapped()) {
      entries_.emplace(name, std::move(*edit.mapped()));
    }
  }
}

void named_buffers::undo_edits() {
  while (!replaced_.empty()) {
    undo_edit(std::string(replaced_.begin()->first));
  }
}

void named_buffers::accept_edits() {
  for (const auto& [name, before] : std::exchange(replaced_, {})) {
    is_edited_ |= before.has_value();
  }
}

bool named_buffers::take_change(std::uint64_t launches) {
  bool has_changed = std::exchange(is_edited_, false);
  is_exposed_ = false;
  for (auto& [name, each] : entries_) {
    const auto writes = each.version(launches).writes;
    // A call that only makes a buffer is there to make it, and later ones may count on its size.
    const bool counts =
        each.is_blank && (each.is_exposed() ||
                          (each.was_made_by_a_call && !hosting::use_of(each.memory)->was_read()));
    if (std::exchange(each.writes, writes) != writes || counts) {
      has_changed = true;
      each.is_blank = false;
    }
    is_exposed_ |= each.is_exposed();
  }
  return has_changed;
}

} // namespace gpubridge::actors
