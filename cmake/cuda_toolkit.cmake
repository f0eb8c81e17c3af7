# Finds the CUDA Toolkit's headers and NVRTC. CMake's own module wants nvcc, which conda-forge's
# packages leave out, and links the stub driver. Set GPUBRIDGE_CUDA_ROOT to choose a toolkit.
#
#   GPUBRIDGE_CUDA_INCLUDE_DIR   the folder of cuda.h and nvrtc.h
#   GPUBRIDGE_NVRTC_LIBRARY      libnvrtc
#   GPUBRIDGE_NVCC               nvcc, if the toolkit has it
#   gpubridge_cuda_headers       a target with that folder as a system include

set(roots ${GPUBRIDGE_CUDA_ROOT} $ENV{CUDA_HOME} $ENV{CUDA_PATH} /usr/local/cuda
          ${PROJECT_SOURCE_DIR}/build/cuda)
set(platform targets/${CMAKE_SYSTEM_PROCESSOR}-linux)
find_path(GPUBRIDGE_CUDA_INCLUDE_DIR nvrtc.h HINTS ${roots} PATH_SUFFIXES ${platform}/include include)
find_library(GPUBRIDGE_NVRTC_LIBRARY nvrtc HINTS ${roots} PATH_SUFFIXES ${platform}/lib lib64 lib)
if(NOT GPUBRIDGE_CUDA_INCLUDE_DIR OR NOT GPUBRIDGE_NVRTC_LIBRARY)
  message(FATAL_ERROR "NVRTC was not found. Run scripts/setup, or set GPUBRIDGE_CUDA_ROOT to a "
                      "CUDA Toolkit 12 or 13.")
endif()

find_program(GPUBRIDGE_NVCC nvcc NO_DEFAULT_PATH
  HINTS ${GPUBRIDGE_CUDA_INCLUDE_DIR}/../bin ${GPUBRIDGE_CUDA_INCLUDE_DIR}/../../../bin)

add_library(gpubridge_cuda_headers INTERFACE)
target_include_directories(gpubridge_cuda_headers SYSTEM INTERFACE ${GPUBRIDGE_CUDA_INCLUDE_DIR})
