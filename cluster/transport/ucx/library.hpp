#pragma once

#include <ucp/api/ucp.h>

#include <gpubridge/error.hpp>

#define GPUBRIDGE_UCX_FUNCTIONS(X)                                                                 \
  X(ucp_cleanup)                                                                                   \
  X(ucp_config_modify)                                                                             \
  X(ucp_config_read)                                                                               \
  X(ucp_config_release)                                                                            \
  X(ucp_ep_close_nbx)                                                                              \
  X(ucp_ep_create)                                                                                 \
  X(ucp_init_version)                                                                              \
  X(ucp_mem_map)                                                                                   \
  X(ucp_mem_unmap)                                                                                 \
  X(ucp_request_check_status)                                                                      \
  X(ucp_request_free)                                                                              \
  X(ucp_tag_msg_recv_nbx)                                                                          \
  X(ucp_tag_probe_nb)                                                                              \
  X(ucp_tag_send_nbx)                                                                              \
  X(ucp_worker_arm)                                                                                \
  X(ucp_worker_create)                                                                             \
  X(ucp_worker_destroy)                                                                            \
  X(ucp_worker_get_address)                                                                        \
  X(ucp_worker_get_efd)                                                                            \
  X(ucp_worker_progress)                                                                           \
  X(ucp_worker_release_address)                                                                    \
  X(ucs_status_string)

namespace gpubridge::net::ucx {

/// UCX is loaded at run time, so that a process that does not use it needs none of it.
struct library {
// NOLINTNEXTLINE(bugprone-macro-parentheses): it declares a member.
#define GPUBRIDGE_DECLARE(name) decltype(&::name) name = nullptr;
  GPUBRIDGE_UCX_FUNCTIONS(GPUBRIDGE_DECLARE)
#undef GPUBRIDGE_DECLARE
};

/// The first call loads it, for the life of the process.
const result<library>& load_library();

} // namespace gpubridge::net::ucx
