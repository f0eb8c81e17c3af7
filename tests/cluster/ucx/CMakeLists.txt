gpubridge_add_library(test_ucx SOURCES inspection.cpp PUBLIC gpubridge_test_processes)
target_compile_options(gpubridge_test_ucx PRIVATE -O0)
foreach(program ucx_echo ucx_loader)
  add_executable(${program} ${program}.cpp)
  target_link_libraries(${program} PRIVATE gpubridge_cluster)
  target_compile_options(${program} PRIVATE -O0)
endforeach()
target_include_directories(ucx_loader SYSTEM PRIVATE ${GPUBRIDGE_UCX_INCLUDE_DIR})

gpubridge_add_test(ucx_library
  SOURCES library_test.cpp
  LINK gpubridge_test_processes
  NEEDS ucx_loader)
gpubridge_add_test(ucx_link
  SOURCES ucx_link_test.cpp
  LINK gpubridge_cluster gpubridge_test_ucx
  NEEDS ucx_echo)
