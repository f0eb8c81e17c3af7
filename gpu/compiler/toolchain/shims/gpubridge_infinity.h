#ifndef __gpubridge_infinity_h
#define __gpubridge_infinity_h

#undef INFINITY
#undef NAN
#define INFINITY __builtin_bit_cast(float, 0x7f800000)
#define NAN __builtin_bit_cast(float, 0x7fc00000)

#endif
