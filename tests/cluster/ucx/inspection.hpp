#pragma once

#include <string>
#include <vector>

#include <sys/types.h>

/// What /proc shows of a process's use of UCX.
namespace gpubridge::test {

bool has_loaded_ucx(pid_t process);

/// The ids of its bulk channels' threads.
std::vector<pid_t> bulk_channels_of(pid_t process);

/// Grows whenever the thread runs.
std::string activity_of(pid_t thread);

/// The host of each TCP socket on which it listens.
std::vector<std::string> listening_hosts(pid_t process);

} // namespace gpubridge::test
