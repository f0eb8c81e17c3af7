gpubridge_add_test(compiler_cache SOURCES cache_test.cpp LINK gpubridge_compiler_cache)
target_compile_definitions(compiler_cache_test PRIVATE FIXTURES="${CMAKE_CURRENT_SOURCE_DIR}")
