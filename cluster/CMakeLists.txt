gpubridge_add_library(cluster
  SOURCES
    channel.cpp
    client_link.cpp
    doorway.cpp
    exception_guard.cpp
    frame_guard.cpp
    frame_reader.cpp
    keepalive.cpp
    local_link.cpp
    outbox.cpp
    peers.cpp
    rights.cpp
    seam/caf_release.cpp
    seam/caf_runtime.cpp
    socket_link.cpp
    sockets.cpp
    strand.cpp
    timers.cpp
    tls/cipher.cpp
    tls/credentials.cpp
    tls/openssl.cpp
  PUBLIC gpubridge_messages
  PRIVATE gpubridge_caf OpenSSL::SSL)

add_subdirectory(ucx)

if(GPUBRIDGE_CLIENT_ONLY)
  return()
endif()

# What a node needs, and a client does not.
gpubridge_add_library(coordination
  SOURCES
    actor_pool.cpp
    directory.cpp
    membership.cpp
    placement.cpp
    placement_policies.cpp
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
    tls/authority.cpp
  PUBLIC gpubridge_cluster
  PRIVATE OpenSSL::Crypto PkgConfig::httplib SQLite::SQLite3)
