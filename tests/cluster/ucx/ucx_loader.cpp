// ucx_loader [LIBRARY]: opens a bulk channel while the main thread grows and shrinks the heap, and
// says what UCX has done to the process. LIBRARY is loaded first, as an application might.

#include <array>
#include <atomic>
#include <cstdlib>
#include <iostream>
#include <string>

#include <dlfcn.h>
#include <unistd.h>

#include <ucm/api/ucm.h>

#include "cluster/transport/ucx/bulk_channel.hpp"

namespace {

/// How the functions begin that UCX would overwrite with jumps to its hooks.
std::string code_of_memory_calls() {
  std::string code;
  for (const auto* name : {"mmap", "munmap", "mremap", "madvise", "brk", "sbrk"}) {
    code.append(static_cast<const char*>(::dlsym(RTLD_DEFAULT, name)), 16);
  }
  return code;
}

/// The blocks are too small for `mmap`, and together enough to move the end of the heap.
void churn_heap() {
  std::array<void* volatile, 16> blocks{};
  for (auto& block : blocks) {
    block = std::malloc(60'000);
  }
  for (auto& block : blocks) {
    std::free(block);
  }
}

std::string variables() {
  std::string all;
  for (char** entry = environ; *entry != nullptr; ++entry) {
    all.append(*entry).push_back('\0');
  }
  return all;
}

bool may_hook_later() {
  void* const hooks = ::dlopen("libucm.so.0", RTLD_NOW | RTLD_NOLOAD);
  return static_cast<ucm_global_config_t*>(::dlsym(hooks, "ucm_global_opts"))->enable_events != 0;
}

} // namespace

int main(int argc, char** argv) {
  if (argc > 1 && ::dlopen(argv[1], RTLD_NOW) == nullptr) {
    std::cerr << ::dlerror() << '\n';
    return 1;
  }
  const auto code_before = code_of_memory_calls();
  const auto variables_before = variables();
  static std::atomic<bool> is_open = false;
  const auto bulk_channel = gpubridge::net::ucx::bulk_channel::start(
      {.host = "127.0.0.1",
       .on_open = [](const std::string&) { is_open = true; },
       .on_payloads = [](const auto&) {},
       .on_failure =
           [](const gpubridge::error& cause) {
             std::cerr << cause.message << '\n';
             std::_Exit(1);
           }});
  while (bulk_channel && !is_open) {
    churn_heap();
  }
  std::cout << (code_of_memory_calls() == code_before ? "code intact" : "code patched")
            << (may_hook_later() ? ", hooks allowed" : ", hooks off")
            << (variables() == variables_before ? "\n" : ", environment changed\n");
  return bulk_channel ? 0 : 1;
}
