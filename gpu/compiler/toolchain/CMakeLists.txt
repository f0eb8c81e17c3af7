# The worker process. It loads NVRTC and nvJitLink at run time, and links neither.

foreach(library IN ITEMS elf lz4 zstd)
  find_library(GPUBRIDGE_${library}_LIBRARY ${library} REQUIRED)
endforeach()

# The files of shims/ become the rows of one table.
file(GLOB_RECURSE shims CONFIGURE_DEPENDS shims/*)
set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${shims})
set(rows "")
foreach(shim IN LISTS shims)
  file(RELATIVE_PATH name ${CMAKE_CURRENT_SOURCE_DIR}/shims ${shim})
  file(READ ${shim} text)
  string(APPEND rows "{\"${name}\", R\"shim(${text})shim\"},\n")
endforeach()
file(CONFIGURE OUTPUT shims.inc CONTENT "@rows@" @ONLY)

gpubridge_add_library(toolchain
  SOURCES
    attributes.cpp
    build.cpp
    build_steps.cpp
    compiler_log.cpp
    cubin.cpp
    cuda_source.cpp
    describe.cpp
    directives.cpp
    elf_file.cpp
    fatbin.cpp
    file_guard.cpp
    headers.cpp
    landlock.cpp
    linker.cpp
    link_files.cpp
    literals.cpp
    names.cpp
    node_link.cpp
    nvrtc.cpp
    occupancy.cpp
    options.cpp
    platform.cpp
    prebuilt.cpp
    ptx_lines.cpp
    ptx_merge.cpp
    ptx_outline.cpp
    recipe.cpp
    serve.cpp
    specific_target.cpp
    standard_headers.cpp
    type_notes.cpp
  PUBLIC gpubridge_messages
  PRIVATE gpubridge_cuda_headers ${GPUBRIDGE_elf_LIBRARY} ${GPUBRIDGE_lz4_LIBRARY}
          ${GPUBRIDGE_zstd_LIBRARY} ${CMAKE_DL_LIBS})
target_include_directories(gpubridge_toolchain PRIVATE ${CMAKE_CURRENT_BINARY_DIR})

function(gpubridge_add_worker target program main)
  add_executable(${target} ${main})
  set_target_properties(${target} PROPERTIES OUTPUT_NAME ${program})
  set_property(GLOBAL APPEND PROPERTY GPUBRIDGE_WORKERS ${target})
  target_link_libraries(${target} PRIVATE gpubridge_toolchain ${ARGN})
  # Every library that is loaded for nothing delays the first compile.
  target_link_options(${target} PRIVATE LINKER:--as-needed)
  foreach(guarded IN ITEMS fopen fopen64 open __xstat)
    target_link_options(${target} PRIVATE LINKER:--export-dynamic-symbol=${guarded})
  endforeach()
endfunction()

gpubridge_add_worker(gpubridge_compiler_worker gpubridge-compiler main.cpp)

# Loading LLVM takes as long as a small compile, so only a second program holds it.
if(TARGET gpubridge_cpu_translator)
  gpubridge_add_worker(gpubridge_compiler_cpu_worker gpubridge-compiler-cpu main_cpu.cpp
                       gpubridge_cpu_translator)
  add_dependencies(gpubridge_compiler_worker gpubridge_compiler_cpu_worker)
endif()
