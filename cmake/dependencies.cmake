# Everything here but the CUDA Toolkit comes from Debian 12; scripts/setup installs it.

# A parent project that has the target already keeps its own.
macro(gpubridge_find target)
  if(NOT TARGET ${target})
    find_package(${ARGN} REQUIRED)
  endif()
endmacro()

gpubridge_find(Threads::Threads Threads)
gpubridge_find(tl::expected tl-expected)
gpubridge_find(fmt::fmt fmt)
gpubridge_find(nlohmann_json::nlohmann_json nlohmann_json)
gpubridge_find(OpenSSL::SSL OpenSSL 3 COMPONENTS Crypto SSL)

include(${CMAKE_CURRENT_LIST_DIR}/caf.cmake)
gpubridge_find_caf()
if(gpubridge_CAF_PROBLEM)
  message(FATAL_ERROR ${gpubridge_CAF_PROBLEM})
endif()
add_library(gpubridge_caf INTERFACE)
target_link_libraries(gpubridge_caf INTERFACE gpubridge::caf)

if(GPUBRIDGE_CLIENT_ONLY)
  return()
endif()

gpubridge_find(CLI11::CLI11 CLI11)
gpubridge_find(SQLite::SQLite3 SQLite3)
find_package(PkgConfig REQUIRED)
pkg_check_modules(httplib REQUIRED IMPORTED_TARGET cpp-httplib)
# Its package file would also ask for curl and civetweb, which only its other parts use.
pkg_check_modules(prometheus REQUIRED IMPORTED_TARGET prometheus-cpp-core)
include(${CMAKE_CURRENT_LIST_DIR}/cuda_toolkit.cmake)
if(GPUBRIDGE_WITH_CPU)
  enable_language(C) # For LLVM's package file.
endif()
