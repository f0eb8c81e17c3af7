#pragma once

#include <filesystem>

#include <gpubridge/source.hpp>

#include "os/temporary_folder.hpp"

namespace gpubridge::client {

/// A gathered source laid out as files, in a temporary folder that lasts as long as this does.
///
/// nvcc is not given the user's own files: it cannot read every encoding, it passes file names and
/// defines through a shell, and a file that was saved meanwhile would be cached under an old key.
class nvcc_workspace {
public:
  /// A header of the include folder, which must come before the standard library.
  static constexpr std::string_view prelude_name = "gpubridge_prelude.h";

  static result<nvcc_workspace> create(const source& code);

  const std::filesystem::path& folder() const { return folder_.path(); }

  /// The file to compile, which starts with the source's defines.
  const std::filesystem::path& main_file() const { return main_file_; }

  /// Where `#include <a.h>` finds the source's headers.
  std::filesystem::path include_folder() const { return folder() / "include"; }

private:
  nvcc_workspace() = default;

  os::temporary_folder folder_;
  std::filesystem::path main_file_;
};

} // namespace gpubridge::client
