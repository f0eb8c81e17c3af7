# What CUDA code must compute, on the CPU device and on a GPU alike.
gpubridge_add_test(conformance_programs
  SOURCES
    async_test.cpp
    discrete_test.cpp
    float_test.cpp
    instruction_check.cpp
    integer_test.cpp
    language_test.cpp
    library_test.cpp
    matrix_test.cpp
    numerical_test.cpp
    random_test.cpp
    swarm_test.cpp
    video_test.cpp
    workbench.cpp
  LINK gpubridge_test_back_end gpubridge_source)
# The host's answers come from the same operations in other rounding modes.
set_source_files_properties(float_test.cpp instruction_check.cpp
                            PROPERTIES COMPILE_OPTIONS -frounding-math)
set_source_files_properties(random_test.cpp
                            PROPERTIES COMPILE_DEFINITIONS HOST_COMPILER="${CMAKE_CXX_COMPILER}")
foreach(name IN ITEMS async discrete language library matrix numerical)
  gpubridge_embed_text(conformance_programs_test ${CMAKE_CURRENT_SOURCE_DIR}/${name}_kernels.cu
                       gpubridge::test ${name}_kernels)
endforeach()
foreach(file IN ITEMS abi.hpp actor.cuh handler_kernels.cuh members.cuh runner.cuh table_kernels.cu)
  cmake_path(GET file STEM name)
  gpubridge_embed_text(conformance_programs_test ${PROJECT_SOURCE_DIR}/actors/swarms/device/${file}
                       gpubridge::test swarm_${name}_text)
endforeach()
gpubridge_embed_text(conformance_programs_test ${PROJECT_SOURCE_DIR}/messages/swarm_hash.hpp
                     gpubridge::test swarm_hash_text)

add_test(NAME conformance_programs_cuda COMMAND conformance_programs_test)
set_tests_properties(conformance_programs_cuda PROPERTIES ENVIRONMENT GPUBRIDGE_TEST_BACK_END=cuda)
# PTX for recent GPUs differs the most from what the CPU device compiles for itself.
add_test(NAME conformance_programs_nvcc
         COMMAND conformance_programs_test --test-suite=language,libraries,algorithms
                                           --test-case-exclude=*math*)
set_tests_properties(conformance_programs_nvcc PROPERTIES ENVIRONMENT GPUBRIDGE_TEST_PTX=nvcc:120)
# The checks must find nothing in correct programs.
add_test(NAME conformance_programs_checked
         COMMAND conformance_programs_test --test-suite=algorithms,copies,matrices,swarms)
set_tests_properties(conformance_programs_checked PROPERTIES ENVIRONMENT GPUBRIDGE_TEST_PTX=check)
# The CPU device translates long kernels in another way.
add_test(NAME conformance_programs_long
         COMMAND conformance_programs_test --test-suite=language,random,algorithms)
set_tests_properties(conformance_programs_long PROPERTIES ENVIRONMENT GPUBRIDGE_TEST_PTX=long)
set_tests_properties(conformance_programs conformance_programs_cuda conformance_programs_nvcc
                     conformance_programs_checked conformance_programs_long
                     PROPERTIES SKIP_RETURN_CODE 77 TIMEOUT 600)
