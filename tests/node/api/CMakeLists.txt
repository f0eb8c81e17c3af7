gpubridge_add_test(queue SOURCES queue_test.cpp LINK gpubridge_test_nodes)
gpubridge_add_test(commands SOURCES argument_test.cpp commands_test.cpp LINK gpubridge_test_nodes)
gpubridge_add_test(memory SOURCES memory_test.cpp LINK gpubridge_test_nodes)
gpubridge_add_test(program SOURCES program_test.cpp routes_test.cpp variable_test.cpp
                   LINK gpubridge_test_nodes)
gpubridge_embed_text(program_test ${CMAKE_CURRENT_SOURCE_DIR}/idioms.cu gpubridge::test idioms)
gpubridge_add_test(compile_service SOURCES compile_service_test.cpp
                   LINK gpubridge_test_nodes gpubridge_test_processes)
gpubridge_add_test(reduction SOURCES reduction_test.cpp LINK gpubridge_test_nodes)
gpubridge_add_test(trace SOURCES trace_test.cpp LINK gpubridge_test_nodes)
# An application's own actor system passes messages by no way that ThreadSanitizer can see.
gpubridge_add_test(application_actor NO_TSAN SOURCES actor_test.cpp messages_test.cpp typed_test.cpp
                   LINK gpubridge_test_nodes gpubridge_caf)
gpubridge_add_test(node_failure SOURCES failure_test.cpp LINK gpubridge_test_nodes NEEDS gpubridge_cli)

if(GPUBRIDGE_WITH_UCX)
  gpubridge_add_test(ucx SOURCES ucx_test.cpp LINK gpubridge_node gpubridge_test_ucx
                     NEEDS gpubridge_cli)
endif()
if(GPUBRIDGE_WITH_OPENCL)
  gpubridge_add_test(opencl SOURCES opencl_test.cpp LINK gpubridge_test_nodes)
  set_tests_properties(opencl PROPERTIES ENVIRONMENT "${pocl_environment}")
endif()

function(gpubridge_test_sample name output)
  if(TARGET sample_${name})
    add_test(NAME sample_${name} COMMAND sample_${name})
    set_tests_properties(sample_${name} PROPERTIES TIMEOUT 120 PASS_REGULAR_EXPRESSION ${output}
      ENVIRONMENT GPUBRIDGE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/sample-cache)
  endif()
endfunction()
gpubridge_test_sample(vector_add "^11\n22\n33\n44\n$")
gpubridge_test_sample(caf_cluster "gets .1, 4, 9, 16.\nthe third node sums them to 30\n$")
