// Where CUDA 12's libcu++ declares int64_t.
#include <gpubridge_stdint.h>
