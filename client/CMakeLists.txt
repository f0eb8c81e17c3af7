add_subdirectory(programs/source)

gpubridge_add_library(client
  SOURCES
    arrays/array_kernels.cpp
    arrays/array_state.cpp
    arrays/files.cpp
    arrays/folding.cpp
    arrays/joint_job.cpp
    arrays/loan.cpp
    arrays/making.cpp
    arrays/moving.cpp
    arrays/npy.cpp
    arrays/partition.cpp
    arrays/reduction/partial.cpp
    arrays/reduction/reducer.cpp
    arrays/reduction/scalar.cpp
    arrays/reduction/tile_pass.cpp
    arrays/replica_set.cpp
    arrays/scanner.cpp
    arrays/selection.cpp
    arrays/sharded.cpp
    arrays/statistics/bisection.cpp
    arrays/statistics/filtering.cpp
    arrays/statistics/formula_code.cpp
    arrays/statistics/grouping.cpp
    arrays/statistics/ranking.cpp
    arrays/statistics/record_sorter.cpp
    arrays/statistics/statistics.cpp
    arrays/statistics/streamed_summary.cpp
    arrays/statistics/summary.cpp
    arrays/statistics/wanted.cpp
    async/admission.cpp
    async/coroutine_frames.cpp
    async/forked.cpp
    async/future.cpp
    async/task.cpp
    caf/messages.cpp
    caf/proxies.cpp
    caf/swarm_actor.cpp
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
    grains/received_copies.cpp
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
    session/node_wait.cpp
    session/open_cluster.cpp
    streams/batch.cpp
    streams/device_stages.cpp
    streams/job_balancer.cpp
    streams/stream.cpp
    swarms/backup_steps.cpp
    swarms/coordinator_calls.cpp
    swarms/queries.cpp
    swarms/sender.cpp
    swarms/sender_lanes.cpp
    swarms/swarm.cpp
    tracing/timeline.cpp
    tracing/trace.cpp
  PUBLIC gpubridge_cluster gpubridge_source
  PRIVATE gpubridge_caf)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/reduction/tile_kernel.cu
                     gpubridge::client tile_kernel_text)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/reduction/subtree_kernel.cu
                     gpubridge::client subtree_kernel_text)
foreach(name IN ITEMS access bisecting counting filtering folding grouping ranking scanning
                      sorting states summaries)
  gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/kernels/${name}.cu
                       gpubridge::client ${name}_text)
endforeach()
