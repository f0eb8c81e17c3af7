#ifndef __gpubridge_offsetof_h
#define __gpubridge_offsetof_h

#ifndef offsetof
#define offsetof(_Type, _Member) ((size_t)__INTADDR__(&((_Type*)0)->_Member))
#endif

#endif
