# Each script holds one kind of text in README.md and docs/ to the code.

cmake_path(GET GPUBRIDGE_CAF_core_LIBRARY PARENT_PATH caf_library_dir)
set(environment
  BUILD_DIR=${PROJECT_BINARY_DIR}
  CAF_FLAGS=-I${GPUBRIDGE_CAF_INCLUDE_DIR}
  CAF_LIBRARY_DIR=${caf_library_dir}
  CMAKE=${CMAKE_COMMAND}
  COMPILER=${CMAKE_CXX_COMPILER}
  COMPILER_FLAGS=${CMAKE_CXX_FLAGS}
  LIB_DIR=${CMAKE_INSTALL_LIBDIR}
  WITH_OPENCL=$<BOOL:${GPUBRIDGE_WITH_OPENCL}>
  ${pocl_environment})
foreach(topic IN ITEMS commands flags links listings mistakes)
  add_test(NAME docs_${topic}
           COMMAND ${GPUBRIDGE_NUMPY_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/${topic}_test.py)
  set_tests_properties(docs_${topic} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${environment}")
endforeach()

file(GLOB released_pages CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/tests/released/*/commands.md)
add_test(NAME released_commands
         COMMAND ${GPUBRIDGE_NUMPY_PYTHON} -B ${CMAKE_CURRENT_SOURCE_DIR}/commands_test.py
                 ${released_pages})
set_tests_properties(released_commands PROPERTIES TIMEOUT 1800 ENVIRONMENT "${environment}")
