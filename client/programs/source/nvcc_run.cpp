// A result is cached under the hash of the source, the command and the environment that steers
// nvcc. What else it reads (its own programs, the host compiler, the system's headers) is known
// only afterwards, so the entry lists those files, and counts only while none has changed and no
// other has appeared that could hide one.

#include "client/programs/source/nvcc_run.hpp"

#include <algorithm>
#include <array>

#include <fcntl.h>
#include <sys/stat.h>

#include "client/programs/source/gather.hpp"
#include "client/programs/source/header_search.hpp"
#include "client/programs/source/nvcc_host_uses.hpp"
#include "client/programs/source/nvcc_log.hpp"
#include "client/programs/source/nvcc_types.hpp"
#include "client/programs/source/nvcc_workspace.hpp"
#include "messages/codec.hpp"
#include "os/child_process.hpp"
#include "os/file_cache.hpp"
#include "os/files.hpp"
#include "os/log.hpp"
#include "os/sha256.hpp"
#include "os/system_error.hpp"
#include "os/text.hpp"
#include "os/toolkit_places.hpp"

namespace gpubridge::client {

struct nvcc_output {
  std::string ptx;
  std::vector<std::string> files_read;
  /// The `fingerprint` of those files and their rivals.
  std::string their_state;
  std::vector<std::string> search_folders;
};

} // namespace gpubridge::client

namespace gpubridge::client {

namespace {

namespace fs = std::filesystem;
using std::chrono::milliseconds;
using std::chrono::steady_clock;

constexpr os::file_format output_format{"nvcc", 4};
constexpr std::uint64_t cache_capacity_bytes = std::uint64_t{256} << 20U;
constexpr std::size_t max_log_bytes = std::size_t{16} << 20U;
constexpr std::size_t max_shown_bytes = 64 * 1024;

constexpr std::array steering_variables{"NVCC_PREPEND_FLAGS", "NVCC_APPEND_FLAGS", "NVCC_CCBIN",
                                        "CPATH", "CPLUS_INCLUDE_PATH"};

std::vector<fs::path> search_path() {
  const auto folders = split_at(os::variable("PATH"), ':');
  return {folders.begin(), folders.end()};
}

/// Relative folders are passed over: a checkout must not get to choose the program that runs.
std::optional<fs::path> find_program(std::string_view name, const std::vector<fs::path>& folders) {
  for (const auto& folder : folders) {
    std::error_code absent;
    if (auto program = folder / name; folder.is_absolute() &&
                                      fs::is_regular_file(program, absent) &&
                                      ::access(program.c_str(), X_OK) == 0) {
      return program;
    }
  }
  return std::nullopt;
}

std::string fingerprint(const nvcc_output& made) {
  auto files = rivals_of(made.files_read, made.search_folders);
  files.insert(files.end(), made.files_read.begin(), made.files_read.end());
  bytes states;
  messages::writer out(states);
  for (const auto& file : files) {
    struct stat status{};
    ::stat(file.c_str(), &status); // A missing file counts as all zeros.
    out.put(status.st_size);
    // Unlike the time of modification, this one cannot be set back by an installer.
    out.put(status.st_ctim.tv_sec);
    out.put(status.st_ctim.tv_nsec);
  }
  return os::sha256_hex(states);
}

std::vector<std::string> programs_behind(const fs::path& nvcc) {
  std::error_code absent;
  return {nvcc, fs::canonical(nvcc, absent).parent_path() / "../nvvm/bin/cicc",
          find_program("gcc", search_path()).value_or("")};
}

std::string key_of(const source& code, const std::vector<std::string>& command, bool is_trusted) {
  bytes inputs;
  messages::writer out(inputs);
  out.put(code);
  out.put(command);
  out.put(is_trusted);
  out.put(programs_behind(command.front()));
  for (const char* name : steering_variables) {
    out.put(std::string(os::variable(name)));
  }
  return os::sha256_hex(inputs);
}

/// The absolute paths outside `workspace` among the prerequisites of a make rule, one a line.
std::vector<std::string> files_in_rule(std::string rule, const fs::path& workspace) {
  std::vector<std::string> files;
  replace_all(rule, "\\", "");
  for (const auto line : split_at(rule, '\n')) {
    if (const auto file = trimmed(line);
        file.starts_with('/') && !file.starts_with(workspace.string())) {
      files.emplace_back(file);
    }
  }
  return files;
}

/// One run of nvcc.
class nvcc_runner {
public:
  nvcc_runner(nvcc_workspace workspace, std::string name, const nvcc_terms& terms)
      : workspace_(std::move(workspace)), name_(std::move(name)), terms_(terms) {}

  messages::compile_result<nvcc_output> run(std::vector<std::string> command) const {
    const auto ptx_file = workspace_.folder() / "out.ptx";
    const auto rule_file = workspace_.folder() / "out.d";
    const auto stub_file = workspace_.folder() / "out.stub.c";
    ask_for_stubs(command, stub_file);
    command.insert(command.end(), {"-I", workspace_.include_folder(), "-MD", "-MF", rule_file, "-o",
                                   ptx_file, workspace_.main_file()});
    auto ended = execute(command);
    if (!ended) {
      return messages::give_up(ended.error());
    }
    auto& [status, printed] = *ended;
    auto folders = take_search_folders(printed);
    if (!stayed_within(folders, take_opened_headers(printed))) {
      return messages::give_up(
          {errc::compile_failed, name_ +
                                     " includes a file that is neither among its headers nor in an "
                                     "include folder of the system"});
    }
    replace_all(printed, workspace_.main_file().parent_path().string() + "/", "");
    auto log = read_nvcc_log(printed.substr(0, max_shown_bytes));
    if (!status.success()) {
      return messages::give_up(
          {status.signal == 0 ? errc::compile_failed : errc::compiler_crashed,
           name_ + " did not compile with nvcc, which " + to_string(status) + ":\n" + log.text,
           {}},
          std::move(log.diagnostics));
    }
    auto ptx = os::read_file(ptx_file, max_source_bytes);
    const auto rule = os::read_file(rule_file, max_source_bytes);
    if (!ptx || !rule) {
      return messages::give_up(ptx ? rule.error() : ptx.error());
    }
    auto files = programs_behind(command.front());
    std::ranges::move(files_in_rule(*rule, workspace_.folder()), std::back_inserter(files));
    const auto device_code = device_code_beside(stub_file);
    if (auto found = read_nvcc_log(host_use_errors(device_code, files, log.diagnostics));
        !found.text.empty()) {
      return messages::give_up(
          {errc::compile_failed, name_ + " did not compile with nvcc:\n" + found.text},
          std::move(found.diagnostics));
    }
    if (!log.text.empty()) {
      os::log_info("nvcc on " + name_ + ":\n" + log.text);
    }
    *ptx += type_notes(stub_file, device_code, *ptx) + notes_for_warnings(log.diagnostics);
    // Line information would otherwise make the PTX depend on where it was compiled.
    std::error_code unknown;
    for (const auto& folder : {workspace_.main_file().parent_path(), fs::current_path(unknown)}) {
      if (folder.has_relative_path()) {
        replace_all(*ptx, "\"" + folder.string() + "/", "\"");
      }
    }
    std::erase_if(folders, [this](const std::string& folder) {
      return folder.starts_with(workspace_.folder().string());
    });
    nvcc_output made{std::move(*ptx), std::move(files), {}, std::move(folders)};
    made.their_state = fingerprint(made);
    return made;
  }

private:
  bool stayed_within(std::vector<std::string> folders,
                     const std::vector<std::string>& headers) const {
    folders.push_back(workspace_.folder());
    return terms_.is_trusted || std::ranges::all_of(headers, [&](const std::string& file) {
             return lies_within(file, folders);
           });
  }

  /// How nvcc ended, and what it printed.
  result<std::pair<os::exit_status, std::string>> execute(std::vector<std::string> command) const {
    const auto log_file = workspace_.folder() / "out.log";
    const os::unique_fd log(
        ::open(log_file.c_str(), O_RDWR | O_CREAT | O_TRUNC | O_CLOEXEC, S_IRUSR | S_IWUSR));
    if (!log) {
      return os::system_failure("cannot write " + log_file.string());
    }
    auto nvcc = os::child_process::start(
        {.command = std::move(command),
         .environment = {"TMPDIR=" + workspace_.folder().string(), "LANGUAGE=C"},
         .descriptors = {-1, log.get(), log.get()}});
    if (!nvcc) {
      return fail(errc::no_compiler, nvcc.error().message);
    }
    std::optional<os::exit_status> status;
    while (!(status = nvcc->wait(milliseconds(20)))) {
      if (terms_.stop.stop_requested()) {
        return fail(errc::cancelled, "the compile was cancelled");
      }
      if (steady_clock::now() >= terms_.start + terms_.patience) {
        return fail(errc::timed_out, "nvcc did not finish " + name_ + " within the limit of " +
                                         std::to_string(terms_.patience.count()) + " ms");
      }
    }
    return os::read_file(log_file, max_log_bytes).map([&](std::string printed) {
      return std::pair(*status, std::move(printed));
    });
  }

  nvcc_workspace workspace_;
  std::string name_;
  const nvcc_terms& terms_;
};

} // namespace

std::optional<fs::path> find_nvcc() {
  const os::toolkit_places places;
  if (std::error_code unknown; !places.only.empty()) {
    return find_program("nvcc", {fs::absolute(places.only / "bin", unknown)});
  }
  auto folders = search_path();
  for (const auto& roots : {places.named, places.usual}) {
    for (const auto& root : roots) {
      folders.push_back(root / "bin");
    }
  }
  return find_program("nvcc", folders);
}

messages::compile_result<std::string>
run_nvcc(const source& file, const std::vector<std::string>& flags, const nvcc_terms& terms) {
  std::vector<std::string> command{terms.program, "--ptx",
                                   "-Xcompiler=-Xpreprocessor,-v,-H,-include," +
                                       std::string(nvcc_workspace::prelude_name)};
  command.insert(command.end(), flags.begin(), flags.end());
  const auto key = key_of(file, command, terms.is_trusted);
  const os::file_cache cache(os::default_cache_dir(), output_format, cache_capacity_bytes);
  if (auto kept = messages::decode<nvcc_output>(cache.find(key).value_or(shared_bytes()));
      kept && kept->their_state == fingerprint(*kept)) {
    return std::move(kept->ptx);
  }
  auto workspace = nvcc_workspace::create(file);
  if (!workspace) {
    return messages::give_up(workspace.error());
  }
  return nvcc_runner(std::move(*workspace), file.name, terms)
      .run(command)
      .map([&](nvcc_output made) {
        cache.store(key, messages::encode(made));
        return std::move(made.ptx);
      });
}

} // namespace gpubridge::client
