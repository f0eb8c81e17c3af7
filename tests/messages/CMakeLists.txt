gpubridge_add_test(encoding
  SOURCES
    codec_test.cpp
    dtype_test.cpp)
