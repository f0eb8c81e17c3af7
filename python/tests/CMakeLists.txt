add_executable(probe_node probe_node.cpp)
target_link_libraries(probe_node PRIVATE gpubridge::node)
target_compile_options(probe_node PRIVATE -O0)

add_test(NAME python COMMAND ${GPUBRIDGE_PYTHON} -B -m pytest WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(python PROPERTIES TIMEOUT 1200
                     ENVIRONMENT PYTHONPATH=${PROJECT_BINARY_DIR}/python)
