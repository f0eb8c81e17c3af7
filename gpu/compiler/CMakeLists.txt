# Cached code must not outlive the compiler that made it, so the toolchain's version holds a hash
# of the sources that shape the output.
file(GLOB_RECURSE shaping_sources CONFIGURE_DEPENDS toolchain/* ../cpu/* ../opencl/* ../ptx_tokens.hpp
     ../../os/text.?pp ../../messages/cpp_tokens.* ../../messages/linked_files.*)
set(revision_source ${CMAKE_CURRENT_BINARY_DIR}/revision.cpp)
add_custom_command(OUTPUT ${revision_source}
  COMMAND ${CMAKE_COMMAND} "-Dfiles=${shaping_sources}" -Doutput=${revision_source}
          -P ${CMAKE_CURRENT_SOURCE_DIR}/revision.cmake
  DEPENDS ${shaping_sources} revision.cmake
  VERBATIM)

gpubridge_add_library(compiler
  SOURCES
    installation.cpp
    worker.cpp
    worker_process.cpp
    ${revision_source}
  PUBLIC gpubridge_messages Threads::Threads
  PRIVATE gpubridge_compiler_cache ${CMAKE_DL_LIBS})

set(llvm_version none)
if(TARGET gpubridge_cpu_translator)
  get_directory_property(llvm_version DIRECTORY ../cpu DEFINITION LLVM_PACKAGE_VERSION)
endif()

# Where the worker programs are, but for beside the running one: each is absolute, or starts at the
# file that holds this library.
set(worker_dirs "")
if(GPUBRIDGE_INSTALL)
  foreach(home IN ITEMS ${CMAKE_INSTALL_FULL_LIBDIR} ${CMAKE_INSTALL_FULL_BINDIR})
    file(RELATIVE_PATH path ${home} ${CMAKE_INSTALL_FULL_LIBEXECDIR}/gpubridge)
    list(APPEND worker_dirs ${path})
  endforeach()
  list(REMOVE_DUPLICATES worker_dirs)
endif()
if(NOT PROJECT_IS_TOP_LEVEL)
  # Our own programs are built beside the workers, so no package of ours names its build tree.
  list(APPEND worker_dirs $<TARGET_FILE_DIR:gpubridge_compiler_worker>)
endif()
list(JOIN worker_dirs "\",\"" worker_dirs)

set(location_macros
  GPUBRIDGE_VERSION="${PROJECT_VERSION}"
  GPUBRIDGE_LLVM_VERSION="${llvm_version}"
  GPUBRIDGE_PROCESSOR="${CMAKE_SYSTEM_PROCESSOR}"
  GPUBRIDGE_BUILD_CUDA_INCLUDE_DIR="${GPUBRIDGE_CUDA_INCLUDE_DIR}"
  GPUBRIDGE_BUILD_NVRTC_LIBRARY="${GPUBRIDGE_NVRTC_LIBRARY}"
  GPUBRIDGE_WORKER_DIRS="${worker_dirs}")
set_source_files_properties(installation.cpp PROPERTIES COMPILE_DEFINITIONS "${location_macros}")

add_subdirectory(toolchain)
