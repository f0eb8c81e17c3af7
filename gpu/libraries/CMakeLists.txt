gpubridge_add_library(libraries
  SOURCES
    cublas.cpp
    gemm.cpp
    gemm_plan.cpp
    nccl.cpp
    openblas.cpp
    plugin.cpp
  PRIVATE gpubridge_messages gpubridge_scheduling ${CMAKE_DL_LIBS})
