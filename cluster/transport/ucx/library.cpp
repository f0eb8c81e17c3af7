#include "cluster/transport/ucx/library.hpp"

#include <array>
#include <atomic>
#include <csignal>
#include <cstdio>
#include <vector>

#include <dlfcn.h>
#include <unistd.h>

#include <fmt/core.h>
#include <ucs/debug/log_def.h>

#include "os/log.hpp"

namespace gpubridge::net::ucx {

namespace {

constexpr const char* library_name = "libucp.so.0";

/// As UCX loads, it overwrites the C library's memory calls with hooks, and tries them out by
/// moving the end of the heap, which corrupts it if another thread allocates. Only its variables
/// and files can forbid that. `setenv` could free the array that another thread's `getenv` is
/// reading, so a longer copy stands in for the environment meanwhile, and is never freed.
void* open_without_hooks() {
  static auto* const amended = new std::vector<char*>{const_cast<char*>("UCX_MEM_EVENTS=no")};
  const std::atomic_ref environment(environ);
  char** const original = environment.load();
  for (char** entry = original; entry != nullptr && *entry != nullptr; ++entry) {
    amended->push_back(*entry);
  }
  amended->push_back(nullptr);
  environment.store(amended->data());
  void* const handle = ::dlopen(library_name, RTLD_NOW | RTLD_LOCAL);
  char** unchanged = amended->data();
  environment.compare_exchange_strong(unchanged, original);
  return handle;
}

/// Loading UCX gives these signals handlers of its own, in place of the application's.
void* open_keeping_signals() {
  constexpr std::array signals{SIGILL, SIGSEGV, SIGBUS, SIGFPE, SIGHUP};
  std::array<struct sigaction, signals.size()> before{};
  for (std::size_t index = 0; index < signals.size(); ++index) {
    ::sigaction(signals[index], nullptr, &before[index]);
  }
  void* const handle = open_without_hooks();
  for (std::size_t index = 0; index < signals.size(); ++index) {
    ::sigaction(signals[index], &before[index], nullptr);
  }
  return handle;
}

/// UCX would write to stdout, where results go. Its failures also come back as statuses, and are
/// reported from there.
ucs_log_func_rc_t divert_log(const char* /*file*/, unsigned /*line*/, const char* /*function*/,
                             ucs_log_level_t level, const ucs_log_component_config_t* /*component*/,
                             const char* format, va_list arguments) {
  if (level == UCS_LOG_LEVEL_FATAL) {
    return UCS_LOG_FUNC_RC_CONTINUE;
  }
  std::array<char, 1024> text{};
  std::vsnprintf(text.data(), text.size(), format, arguments);
  os::log_debug(fmt::format("UCX says: {}", text.data()));
  return UCS_LOG_FUNC_RC_STOP;
}

result<library> open_library() {
  // An application that has loaded UCX for itself keeps its log.
  void* const already_loaded = ::dlopen(library_name, RTLD_NOW | RTLD_NOLOAD);
  void* const handle = already_loaded != nullptr ? already_loaded : open_keeping_signals();
  if (handle == nullptr) {
    return fail(errc::unsupported, fmt::format("cannot load UCX: {}", ::dlerror()));
  }
  const char* missing = nullptr;
  const auto find = [&]<class Function>(Function& function, const char* name) {
    function = reinterpret_cast<Function>(::dlsym(handle, name));
    missing = function == nullptr ? name : missing;
  };
  library loaded;
#define GPUBRIDGE_FIND(name) find(loaded.name, #name);
  GPUBRIDGE_UCX_FUNCTIONS(GPUBRIDGE_FIND)
#undef GPUBRIDGE_FIND
  decltype(&::ucs_log_push_handler) push_log_handler = nullptr;
  find(push_log_handler, "ucs_log_push_handler");
  if (missing != nullptr) {
    return fail(errc::unsupported,
                fmt::format("cannot load UCX: {} has no {}", library_name, missing));
  }
  if (already_loaded == nullptr) {
    push_log_handler(divert_log);
  }
  return loaded;
}

} // namespace

const result<library>& load_library() {
  static const auto* const loaded =
      new result<library>(open_library()); // Bulk channels use it at exit.
  return *loaded;
}

} // namespace gpubridge::net::ucx
