gpubridge_add_library(libraries
  SOURCES
    cublas.cpp
    gemm.cpp
    gemm_plan.cpp
    openblas.cpp
    plugin.cpp
    shared_library.cpp
  PRIVATE gpubridge_messages ${CMAKE_DL_LIBS})
