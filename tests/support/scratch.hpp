#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "os/temporary_folder.hpp"

namespace gpubridge::test {

/// A fresh folder, removed with all that it holds at the end of the scope.
class scratch_dir {
public:
  scratch_dir();

  const std::filesystem::path& path() const { return folder_.path(); }

  /// Writes a file below this folder, making the folders on the way, and returns its path.
  std::filesystem::path write(const std::filesystem::path& name, std::string_view content) const;

private:
  os::temporary_folder folder_;
};

/// Sets an environment variable until the end of the scope.
class scoped_variable {
public:
  scoped_variable(std::string name, const std::string& value);
  scoped_variable(const scoped_variable&) = delete;
  scoped_variable& operator=(const scoped_variable&) = delete;
  ~scoped_variable();

private:
  std::string name_;
  std::optional<std::string> previous_;
};

} // namespace gpubridge::test
