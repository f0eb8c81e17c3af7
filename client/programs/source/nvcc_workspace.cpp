// A compiler looks for a quoted include beside the including file, while a gathered source has one
// flat set of names. So all texts lie in one folder under numbers, and at each name below that
// folder lies a line that includes the number.

#include "client/programs/source/nvcc_workspace.hpp"

#include <algorithm>
#include <cstdlib>

#include "messages/linked_files.hpp"
#include "os/files.hpp"

namespace gpubridge::client {

std::string_view nvcc_prelude();

namespace {

namespace fs = std::filesystem;

/// Makes diagnostics and `__FILE__` show `name`.
std::string attributed_to(const std::string& name, const std::string& text) {
  std::string directive = "#line 1 \"";
  for (const char c : name) {
    if (c == '"' || c == '\\') {
      directive += '\\';
    }
    directive += c == '\n' ? ' ' : c;
  }
  return directive.append("\"\n").append(messages::without_byte_order_mark(text));
}

result<std::string> define_directives(const std::vector<std::string>& defines) {
  std::string directives;
  for (auto define : defines) {
    if (define.find_first_of("\r\n") != std::string::npos || define.ends_with('\\')) {
      return fail(errc::invalid_argument, "the define " + define + " does not fit on one line");
    }
    const auto equals = define.find('=');
    directives += "#define ";
    directives += equals == std::string::npos ? define + " 1" : define.replace(equals, 1, " ");
    directives += '\n';
  }
  return attributed_to("<command line>", directives);
}

/// A folder so deep within `root` that no header's "../" leads out.
fs::path text_folder(fs::path root, const std::vector<header>& headers) {
  std::ptrdiff_t depth = 0;
  for (const auto& each : headers) {
    const fs::path name(each.name);
    depth = std::max(depth, std::count(name.begin(), name.end(), ".."));
  }
  for (; depth >= 0; --depth) {
    root /= ".gpubridge";
  }
  return root;
}

/// Where two spellings meet in one place, the first stays.
result<void> put(const fs::path& file, const std::string& text) {
  std::error_code reported_by_the_write;
  fs::create_directories(file.parent_path(), reported_by_the_write);
  if (fs::exists(file, reported_by_the_write)) {
    return {};
  }
  return os::write_file(file, std::as_bytes(std::span(text)), os::durability::unsynced);
}

result<void> put_headers(const fs::path& folder, const fs::path& include_folder,
                         const std::vector<header>& headers) {
  for (int number = 0; const auto& [name, text] : headers) {
    if (name.starts_with('/')) {
      continue;
    }
    const auto numbered = folder / (".gpubridge-" + std::to_string(++number) + ".h");
    const auto lead = "#include \"" + numbered.string() + "\"\n";
    auto written = put(numbered, attributed_to(name, text));
    if (written) {
      written = put(folder / name, lead);
    }
    // "./time.h" must not hide the system's <time.h>, and "../" would lead out of the workspace.
    if (written && name.find("./") == std::string::npos) {
      written = put(include_folder / name, lead);
    }
    if (!written) {
      return written;
    }
  }
  return {};
}

} // namespace

result<nvcc_workspace> nvcc_workspace::create(const source& code) {
  const auto defines = define_directives(code.options.defines);
  if (!defines) {
    return fail(defines.error());
  }
  auto folder = os::temporary_folder::make("nvcc");
  if (!folder) {
    return fail(folder.error());
  }
  nvcc_workspace workspace;
  workspace.folder_ = std::move(*folder);
  const auto texts = text_folder(workspace.folder(), code.options.headers);
  workspace.main_file_ = texts / "gpubridge_main.cu";
  return put(workspace.main_file_, *defines + attributed_to(code.name, code.text))
      .and_then([&] {
        return put(workspace.include_folder() / prelude_name,
                   attributed_to(std::string(prelude_name), std::string(nvcc_prelude())));
      })
      .and_then(
          [&] { return put_headers(texts, workspace.include_folder(), code.options.headers); })
      .map([&] { return std::move(workspace); });
}

} // namespace gpubridge::client
