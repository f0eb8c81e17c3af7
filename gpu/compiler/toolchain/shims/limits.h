#include <gpubridge_limits.h>
