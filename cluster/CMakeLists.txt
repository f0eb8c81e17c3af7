gpubridge_add_library(cluster
  SOURCES
    peers.cpp
    runtime/exception_guard.cpp
    runtime/seam/caf_release.cpp
    runtime/seam/caf_runtime.cpp
    runtime/strand.cpp
    runtime/timers.cpp
    store/rendezvous_file.cpp
    transport/bulk_data.cpp
    transport/channel.cpp
    transport/client_link.cpp
    transport/connection_limiter.cpp
    transport/frame_guard.cpp
    transport/frame_reader.cpp
    transport/frame_writer.cpp
    transport/keepalive.cpp
    transport/local_link.cpp
    transport/outbox.cpp
    transport/rights.cpp
    transport/shared_memory/shared_memory_link.cpp
    transport/shared_memory/slot_region.cpp
    transport/socket_link.cpp
    transport/sockets.cpp
    transport/tls/cipher.cpp
    transport/tls/credentials.cpp
    transport/tls/openssl.cpp
  PUBLIC gpubridge_messages
  PRIVATE gpubridge_caf OpenSSL::SSL)

add_subdirectory(transport/ucx)

if(GPUBRIDGE_CLIENT_ONLY)
  return()
endif()

# What a node needs, and a client does not.
gpubridge_add_library(coordination
  SOURCES
    directory.cpp
    membership.cpp
    placement.cpp
    placement_policies.cpp
    runtime/actor_pool.cpp
    store/embedded_store.cpp
    store/etcd_batch.cpp
    store/etcd_gateway.cpp
    store/etcd_requests.cpp
    store/etcd_store.cpp
    store/etcd_upkeep.cpp
    store/history.cpp
    store/lease_keeper.cpp
    store/remote_store.cpp
    store/sqlite.cpp
    store/tables.cpp
    store/transaction_batcher.cpp
    transport/tls/authority.cpp
  PUBLIC gpubridge_cluster
  PRIVATE OpenSSL::Crypto PkgConfig::httplib SQLite::SQLite3)
