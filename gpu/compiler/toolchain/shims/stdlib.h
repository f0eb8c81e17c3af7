#ifndef __gpubridge_stdlib_h
#define __gpubridge_stdlib_h

#define EXIT_SUCCESS 0
#define EXIT_FAILURE 1
#define RAND_MAX 2147483647

#endif
