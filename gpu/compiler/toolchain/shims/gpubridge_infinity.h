#ifndef __gpubridge_infinity_h
#define __gpubridge_infinity_h

#undef INFINITY
#undef NAN
#if __CUDACC_VER_MAJOR__ == 12 && __CUDACC_VER_MINOR__ < 4 // It lacks the builtin.
constexpr float __gpubridge_infinity = 1.0f / 0.0f;
constexpr float __gpubridge_nan = -(0.0f / 0.0f); // The quotient has its sign set on x86.
#define INFINITY (+__gpubridge_infinity)
#define NAN (+__gpubridge_nan)
#else
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)
#endif

#endif
