find_package(LLVM 19.1 REQUIRED CONFIG HINTS /usr/lib/llvm-19)
add_library(gpubridge_llvm INTERFACE)
target_include_directories(gpubridge_llvm SYSTEM INTERFACE ${LLVM_INCLUDE_DIRS})
target_link_libraries(gpubridge_llvm INTERFACE LLVM)

gpubridge_add_library(cpu_processor SOURCES processor.cpp PRIVATE gpubridge_llvm)

# PTX to an object file. It reads what users wrote, so only the compiler's worker links it.
gpubridge_add_library(cpu_translator
  SOURCES
    codegen/access_site.cpp
    codegen/approximations.cpp
    codegen/atomics.cpp
    codegen/bit_selects.cpp
    codegen/bits.cpp
    codegen/builder.cpp
    codegen/collectives.cpp
    codegen/compact_formats.cpp
    codegen/comparisons.cpp
    codegen/control_flow.cpp
    codegen/conversions.cpp
    codegen/entry_point.cpp
    codegen/floats.cpp
    codegen/frame_layout.cpp
    codegen/instructions.cpp
    codegen/integers.cpp
    codegen/interleave.cpp
    codegen/memory.cpp
    codegen/object_builder.cpp
    codegen/rounding.cpp
    codegen/routines.cpp
    codegen/segments.cpp
    codegen/value.cpp
    codegen/warp.cpp
    passes/block_set.cpp
    passes/call_graph.cpp
    passes/choose_layouts.cpp
    passes/cut_segments.cpp
    passes/divergence.cpp
    passes/find_live_registers.cpp
    passes/inline_calls.cpp
    passes/lay_out_variables.cpp
    passes/library_calls.cpp
    passes/link_subroutines.cpp
    passes/merge_checks.cpp
    passes/module_slicer.cpp
    passes/narrow_checks.cpp
    passes/order_blocks.cpp
    passes/rate_accesses.cpp
    passes/shapes.cpp
    passes/shared_layout.cpp
    passes/simplify.cpp
    passes/split_blocks.cpp
    passes/trace_pointers.cpp
    ptx/async_copies.cpp
    ptx/declarations.cpp
    ptx/expansion.cpp
    ptx/function_parser.cpp
    ptx/lexer.cpp
    ptx/line_table.cpp
    ptx/matrices.cpp
    ptx/opcodes.cpp
    ptx/parse.cpp
    ptx/scopes.cpp
    ptx/video.cpp
    translate.cpp
  PRIVATE gpubridge_cpu_processor gpubridge_llvm gpubridge_messages)

# The device, which runs those object files.
gpubridge_add_library(cpu
  SOURCES
    cpu_device.cpp
    runtime/accesses.cpp
    runtime/arena.cpp
    runtime/atomics.cpp
    runtime/block_runner.cpp
    runtime/bounds_check.cpp
    runtime/brief_work.cpp
    runtime/command_stream.cpp
    runtime/device_heap.cpp
    runtime/loaded_object.cpp
    runtime/machine.cpp
    runtime/matrices.cpp
    runtime/printing.cpp
    runtime/race_check.cpp
    runtime/range_allocator.cpp
    runtime/resident_grid.cpp
    runtime/services.cpp
    runtime/zone_allocator.cpp
  PRIVATE gpubridge_cpu_processor gpubridge_device_memory gpubridge_llvm gpubridge_messages
          gpubridge_scheduling)
