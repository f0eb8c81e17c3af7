add_subdirectory(source)

gpubridge_add_library(client
  SOURCES
    arrays/array_kernels.cpp
    arrays/array_state.cpp
    arrays/folding.cpp
    arrays/making.cpp
    arrays/partition.cpp
    arrays/replica_set.cpp
    arrays/selection.cpp
    arrays/sharded.cpp
    caf/proxies.cpp
    caf/messages.cpp
    capture.cpp
    cluster.cpp
    cluster_state.cpp
    collective.cpp
    command_list.cpp
    compile_route.cpp
    connection.cpp
    coroutine_frames.cpp
    device.cpp
    device_choice.cpp
    device_state.cpp
    event.cpp
    forked.cpp
    future.cpp
    grains/any_grain.cpp
    grains/call_budget.cpp
    grains/cbor.cpp
    grains/cbor_nesting.cpp
    grains/field_restore.cpp
    grains/field_save.cpp
    grains/glue.cpp
    grains/json_compare.cpp
    grains/locator.cpp
    grains/route.cpp
    grains/route_table.cpp
    hosting/hosting.cpp
    kernel.cpp
    kernel_output.cpp
    open_cluster.cpp
    program.cpp
    program_state.cpp
    queue.cpp
    queue_flow.cpp
    reduction/partial.cpp
    reduction/reducer.cpp
    reduction/scalar.cpp
    reduction/tile_pass.cpp
    sharing.cpp
    step_builder.cpp
    streams/batch.cpp
    streams/dealer.cpp
    streams/device_stages.cpp
    streams/stream.cpp
    table.cpp
    task.cpp
    tracing/timeline.cpp
    tracing/trace.cpp
    type_headers.cpp
  PUBLIC gpubridge_cluster gpubridge_source
  PRIVATE gpubridge_caf)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/reduction/tile_kernel.cu
                     gpubridge::client tile_kernel_text)
gpubridge_embed_text(gpubridge_client ${CMAKE_CURRENT_SOURCE_DIR}/arrays/array_kernels.cu
                     gpubridge::client array_kernels_text)
