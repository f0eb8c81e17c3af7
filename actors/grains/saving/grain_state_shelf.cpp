// A built-in grain's shelf, as grain_state.hpp explains it.

#include "actors/grains/saving/grain_state.hpp"

#include "messages/grains.hpp"

namespace gpubridge::actors {

namespace {

/// Before the name of the buffer.
const std::string shelf_prefix = "shelf/";

} // namespace

void grain_state::shelve(const std::string& name, shared_bytes content) {
  if (!shelf_) {
    shelf_ = std::make_unique<std::map<std::string, shared_bytes>>();
  }
  shelf_->emplace(shelf_prefix + name, std::move(content));
}

void grain_state::unshelve(const std::string& name) {
  if (shelf_) {
    shelf_->erase(shelf_prefix + name);
  }
}

std::vector<std::pair<std::string, shared_bytes>> grain_state::shelf() const {
  return shelf_ ? std::vector<std::pair<std::string, shared_bytes>>(shelf_->begin(), shelf_->end())
                : std::vector<std::pair<std::string, shared_bytes>>();
}

task<shared_bytes> grain_state::read_shelved(const std::string& name) {
  const auto whole_name = shelf_prefix + name;
  if (!shelf_ || !shelf_->contains(whole_name)) {
    co_return fail(errc::corrupt, "its record lacks the buffer " + whole_name);
  }
  if (const auto& content = shelf_->at(whole_name); content.size() != 0) {
    co_return content;
  }
  const auto plan = stored_->buffers.at(whole_name).plan;
  co_return shared_bytes(unwrap(co_await load_bytes(files_.cluster(), plan)));
}

bool grain_state::is_shelved(const saved_buffer& plan) const {
  return messages::is_library_type(name_) && plan.name.starts_with(shelf_prefix) &&
         !plan.parts.empty();
}

task<void> grain_state::restore_shelved(const saved_state& saved, const saved_buffer& plan) {
  shared_bytes content;
  if (saved.folder != files_.cluster()) { // The next save moves it.
    content = shared_bytes(unwrap(co_await load_bytes(saved.folder, plan)));
  }
  shelve(plan.name.substr(shelf_prefix.size()), std::move(content));
}

task<void> grain_state::write_shelf(const grain_snapshot& snapshot, saved_state& saved) {
  for (const auto& item : snapshot.shelf) {
    if (has_in_files(item.first, {})) {
      saved.buffers.push_back(stored_->buffers.at(item.first).plan);
    } else {
      auto saving = save_bytes(item.first, item.second, nullptr);
      auto plan = unwrap(co_await std::move(saving));
      saved.buffers.push_back(std::move(plan));
    }
  }
}

void grain_state::release_shelved() {
  if (shelf_) {
    for (auto& [name, content] : *shelf_) {
      content = has_in_files(name, {}) ? shared_bytes() : content;
    }
  }
}

} // namespace gpubridge::actors
