#pragma once

// The one file system that all simulated machines share, in memory.
//
// Everyone sees a change at once. Until it is synced it is also on a list, with the machine that
// made it, and a power cut of that machine undoes any of those, as the seed decides. Syncing a file
// keeps its content, and syncing a folder keeps the names in it.

#include <cstdint>
#include <filesystem>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "node/simulation/dice.hpp"

namespace gpubridge::testing {

class file_system {
public:
  struct entry;
  using shared_entry = std::shared_ptr<entry>;

  /// A file or a folder.
  struct entry {
    std::uint64_t inode = 0;
    bool is_folder = false;
    std::string content{};
    std::map<std::string, shared_entry> names{};
    unsigned holds = 0;
  };

  /// A name within a folder, and what it is to stand for; null to remove it.
  using binding = std::pair<std::string, shared_entry>;

  /// Null if there is none.
  shared_entry find(const std::filesystem::path& name) const;
  shared_entry make(bool is_folder);

  /// All of the bindings outlast a power cut, or none does.
  void bind(std::size_t machine, const shared_entry& folder, std::vector<binding> bindings);
  void write(std::size_t machine, const shared_entry& file, std::uint64_t offset,
             std::string_view data);
  void resize(std::size_t machine, const shared_entry& file, std::uint64_t size_bytes);
  void sync(const entry& changed);

  void cut_power(std::size_t machine, dice& chance);

private:
  struct naming {
    std::size_t machine;
    std::vector<binding> after;
    std::vector<binding> before{};
  };

  /// A write, or with no `data` a change of the size to `offset`.
  struct writing {
    std::size_t machine;
    std::uint64_t offset;
    std::string data;
    std::uint64_t size_before = 0;
    std::string overwritten{};
  };

  struct unsynced {
    std::weak_ptr<entry> changed;
    std::vector<naming> namings{};
    std::vector<writing> writings{};
  };

  unsynced& changes_to(const shared_entry& changed);
  void apply(const shared_entry& folder, naming change);
  void apply(const shared_entry& file, writing change);

  std::uint64_t last_inode_ = 0;
  const shared_entry root_ = make(true);
  /// By inode.
  std::map<std::uint64_t, unsynced> unsynced_;
};

} // namespace gpubridge::testing
