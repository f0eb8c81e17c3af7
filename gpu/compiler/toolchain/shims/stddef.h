#include <gpubridge_offsetof.h>

#include <cuda/std/cstddef>
