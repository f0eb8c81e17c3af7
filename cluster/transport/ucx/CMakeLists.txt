target_sources(gpubridge_cluster PRIVATE payload_joiner.cpp ucx_link.cpp)
if(NOT GPUBRIDGE_WITH_UCX)
  target_sources(gpubridge_cluster PRIVATE no_bulk_channel.cpp)
  return()
endif()

# Compiled all the same, so that it cannot fall behind the bulk channel's interface.
gpubridge_add_library(no_ucx SOURCES no_bulk_channel.cpp PUBLIC gpubridge_messages)

# Only the headers: the library is loaded when it is first needed.
find_path(GPUBRIDGE_UCX_INCLUDE_DIR ucp/api/ucp.h)
if(NOT GPUBRIDGE_UCX_INCLUDE_DIR)
  message(FATAL_ERROR "UCX's headers are missing: install libucx-dev, or set GPUBRIDGE_WITH_UCX=OFF")
endif()
target_sources(gpubridge_cluster PRIVATE devices.cpp bulk_channel.cpp library.cpp worker.cpp)
target_include_directories(gpubridge_cluster SYSTEM PRIVATE ${GPUBRIDGE_UCX_INCLUDE_DIR})
target_link_libraries(gpubridge_cluster PRIVATE ${CMAKE_DL_LIBS})
