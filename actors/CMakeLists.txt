gpubridge_add_library(actors
  SOURCES
    compile/compiler_pool.cpp
    compile/kernel_cache.cpp
    compile/lock_table.cpp
    device/command_queue.cpp
    device/device_grain.cpp
    device/device_session.cpp
    device/event_table.cpp
    device/function_table.cpp
    device/joint_steps.cpp
    device/launch_check.cpp
    device/list_runs.cpp
    device/memory_account.cpp
    device/printed_text.cpp
    device/resources.cpp
    device/share_table.cpp
    device/step_binding.cpp
    device/tensor_check.cpp
    device/variable_targets.cpp
    grains/activation.cpp
    grains/activation_turns.cpp
    grains/call_answer.cpp
    grains/call_router.cpp
    grains/commands/command_review.cpp
    grains/commands/grain_device.cpp
    grains/commands/grain_queue.cpp
    grains/commands/kernel_facts.cpp
    grains/commands/turn_log.cpp
    grains/compiler_grain.cpp
    grains/cycle_search.cpp
    grains/departure.cpp
    grains/evictor.cpp
    grains/factory_memo.cpp
    grains/grain_strand.cpp
    grains/host.cpp
    grains/host_closing.cpp
    grains/host_draining.cpp
    grains/inbox.cpp
    grains/live_grain.cpp
    grains/residents.cpp
    grains/runtime.cpp
    grains/saving/buffer_backup.cpp
    grains/saving/buffer_capture.cpp
    grains/saving/change_history.cpp
    grains/saving/checkpoint_scheduler.cpp
    grains/saving/grain_saver.cpp
    grains/saving/grain_state.cpp
    grains/saving/named_buffers.cpp
    grains/saving/saved_fields.cpp
    grains/saving/saved_state.cpp
    grains/saving/shared_reader.cpp
    grains/saving/state_files.cpp
    grains/store_check.cpp
    tracing/batch_trace.cpp
    tracing/trace_collector.cpp
    transfer/agreement.cpp
    transfer/combination.cpp
    transfer/direct/device_combination.cpp
    transfer/direct/direct_exchange.cpp
    transfer/direct/direct_paths.cpp
    transfer/direct/slot_pool.cpp
    transfer/exchange.cpp
    transfer/exchange_end.cpp
    transfer/exchange_table.cpp
    transfer/file_agent.cpp
    transfer/file_draft.cpp
    transfer/file_load.cpp
    transfer/file_save.cpp
    transfer/nccl/communicators.cpp
    transfer/nccl/nccl_calls.cpp
    transfer/nccl/nccl_exchange.cpp
    transfer/peer_links.cpp
    transfer/routes.cpp
  PUBLIC gpubridge_client gpubridge_compiler_cache gpubridge_coordination
  PRIVATE gpubridge_compiler gpubridge_libraries gpubridge_scheduling)
gpubridge_embed_text(gpubridge_actors ${CMAKE_CURRENT_SOURCE_DIR}/transfer/arithmetic.hpp
  gpubridge::actors arithmetic_header)
gpubridge_embed_text(gpubridge_actors ${CMAKE_CURRENT_SOURCE_DIR}/transfer/direct/combination_kernels.cu
  gpubridge::actors combination_kernels)
# A complex product has the same bits on every processor.
set_source_files_properties(transfer/combination.cpp PROPERTIES COMPILE_OPTIONS -ffp-contract=off)
add_subdirectory(grains)
add_subdirectory(swarms)
