# Each script takes gpubridge in by one route, in a folder outside the checkout.

# What the projects that they configure share with this build. With the same flags, those that
# compile gpubridge again find its objects in ccache.
string(TOUPPER "${CMAKE_BUILD_TYPE}" configuration)
cmake_path(GET GPUBRIDGE_CAF_INCLUDE_DIR PARENT_PATH CAF_ROOT)
function(gpubridge_write_settings file)
  set(text "")
  foreach(name IN LISTS ARGN)
    string(APPEND text "set(${name} [[${${name}}]] CACHE STRING \"\")\n")
  endforeach()
  file(WRITE ${CMAKE_CURRENT_BINARY_DIR}/${file} "${text}")
endfunction()
gpubridge_write_settings(compiler.cmake
  CMAKE_BUILD_TYPE CMAKE_CXX_COMPILER CMAKE_CXX_FLAGS CMAKE_CXX_FLAGS_${configuration})
gpubridge_write_settings(client.cmake CAF_ROOT GPUBRIDGE_WARNINGS_AS_ERRORS)
gpubridge_write_settings(node.cmake
  GPUBRIDGE_CUDA_INCLUDE_DIR GPUBRIDGE_NVRTC_LIBRARY GPUBRIDGE_WITH_CUDA GPUBRIDGE_WITH_OPENCL
  GPUBRIDGE_WITH_UCX LLVM_DIR)

set(environment
  SOURCE_DIR=${PROJECT_SOURCE_DIR}
  BUILD_DIR=${PROJECT_BINARY_DIR}
  VERSION=${PROJECT_VERSION}
  CAF_VERSION=${gpubridge_CAF_VERSION}
  CAF_INCLUDE_DIR=${GPUBRIDGE_CAF_INCLUDE_DIR}
  CUDA_INCLUDE_DIR=${GPUBRIDGE_CUDA_INCLUDE_DIR}
  LIB_DIR=${CMAKE_INSTALL_LIBDIR}
  COMPILER=${CMAKE_CXX_COMPILER}
  COMPILER_FLAGS=${CMAKE_CXX_FLAGS})
cmake_path(GET CMAKE_COMMAND PARENT_PATH cmake_dir)
set(routes client_only fetch_content find_package packages pkg_config)
if(GPUBRIDGE_BUILD_PYTHON)
  list(APPEND routes wheels)
  list(APPEND environment PYTHON=${GPUBRIDGE_PYTHON})
endif()
foreach(route IN LISTS routes)
  add_test(NAME install_${route} COMMAND ${CMAKE_CURRENT_SOURCE_DIR}/${route}_test.sh)
  # Without ccache, two of them take as long as a build of the libraries.
  set_tests_properties(install_${route} PROPERTIES TIMEOUT 1800 ENVIRONMENT "${environment}"
                       ENVIRONMENT_MODIFICATION PATH=path_list_prepend:${cmake_dir})
endforeach()

# For the linter and editors; the scripts compile these themselves.
add_library(install_consumer OBJECT EXCLUDE_FROM_ALL consumer/embedded.cpp consumer/remote.cpp)
target_link_libraries(install_consumer PRIVATE gpubridge::node)
