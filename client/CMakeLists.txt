add_subdirectory(programs/source)

gpubridge_add_library(client
  SOURCES
    arrays/array_kernels.cpp
    arrays/array_state.cpp
    arrays/folding.cpp
    arrays/making.cpp
    arrays/partition.cpp
    arrays/reduction/partial.cpp
    arrays/reduction/reducer.cpp
    arrays/reduction/scalar.cpp
    arrays/reduction/tile_pass.cpp
    arrays/replica_set.cpp
    arrays/selection.cpp
    arrays/sharded.cpp
    async/coroutine_frames.cpp
    async/forked.cpp
    async/future.cpp
    async/task.cpp
    caf/messages.cpp
    caf/proxies.cpp
    grains/admin/backup.cpp
    grains/admin/backup_folder.cpp
    grains/admin/grain_admin.cpp
    grains/admin/node_asker.cpp
    grains/any_grain.cpp
    grains/call_budget.cpp
    grains/cbor.cpp
    grains/cbor_nesting.cpp
    grains/fan_out.cpp
    grains/field_restore.cpp
    grains/field_save.cpp
    grains/glue.cpp
    grains/json_compare.cpp
    grains/locator.cpp
    grains/route.cpp
    grains/route_delivery.cpp
    grains/route_table.cpp
    grains/sent_buffers.cpp
    grains/shared_data.cpp
    grains/topic.cpp
    grains/topic_reader.cpp
    hosting/hosting.cpp
    hosting/queue_trouble.cpp
    programs/compile_route.cpp
    programs/kernel.cpp
    programs/program.cpp
    programs/program_state.cpp
    programs/type_headers.cpp
    queues/buffer_users.cpp
    queues/capture.cpp
    queues/collective.cpp
    queues/command_list.cpp
    queues/event.cpp
    queues/group.cpp
    queues/group_list.cpp
    queues/kernel_output.cpp
    queues/queue.cpp
    queues/queue_flow.cpp
    queues/shared_outcome.cpp
    queues/sharing.cpp
    queues/step_builder.cpp
    queues/table.cpp
    session/cluster.cpp
    session/cluster_state.cpp
    session/connection.cpp
    session/device.cpp
    session/device_choice.cpp
    session/device_state.cpp
    session/open_cluster.cpp
    streams/batch.cpp
    streams/device_stages.cpp
    streams/job_balancer.cpp
    streams/stream.cpp
    tracing/timeline.cpp
    tracing/trace.cpp
  PUBLIC gpubridge_cluster gpubridge_source
  PRIVATE gpubridge_caf)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/reduction/tile_kernel.cu
                     gpubridge::client tile_kernel_text)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/reduction/subtree_kernel.cu
                     gpubridge::client subtree_kernel_text)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/array_kernels.cu
                     gpubridge::client array_kernels_text)
