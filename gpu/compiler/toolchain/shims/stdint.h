#include <gpubridge_limits.h>
#include <gpubridge_stdint.h>
