gpubridge_add_test(simulation
  SOURCES cluster_test.cpp faults_test.cpp
  LINK gpubridge_node)
gpubridge_add_test(interleavings
  SOURCES cycles_test.cpp interleavings_test.cpp joint_test.cpp stops_test.cpp
  LINK gpubridge_test_subject)
gpubridge_add_test(simulated_grains
  SOURCES beside_test.cpp grain_set_test.cpp reminder_calls_test.cpp reminders_test.cpp
          topics_test.cpp
  LINK gpubridge_node)
gpubridge_add_test(simulated_admin SOURCES admin_test.cpp backup_test.cpp LINK gpubridge_node)
gpubridge_add_test(simulated_moves
  SOURCES moves_test.cpp rebalancer_test.cpp sent_buffers_test.cpp
  LINK gpubridge_node)
gpubridge_add_test(simulated_arrays SOURCES arrays_test.cpp LINK gpubridge_node)
set_tests_properties(simulated_arrays PROPERTIES ENVIRONMENT GPUBRIDGE_LOG_LEVEL=off)
set_tests_properties(simulated_grains simulated_moves simulated_admin PROPERTIES ENVIRONMENT GPUBRIDGE_LOG_LEVEL=off)

gpubridge_add_library(test_workload
  SOURCES grain_jobs.cpp workload.cpp
  PUBLIC gpubridge_node gpubridge_test_history gpubridge_test_jobs)
gpubridge_add_test(simulated_faults SOURCES workload_test.cpp LINK gpubridge_test_workload)
set_tests_properties(simulated_faults PROPERTIES ENVIRONMENT GPUBRIDGE_LOG_LEVEL=off)

add_library(simulate_main OBJECT simulate.cpp)
target_link_libraries(simulate_main PUBLIC gpubridge_test_workload PRIVATE fmt::fmt)
add_executable(simulate)
target_link_libraries(simulate PRIVATE simulate_main)

# `simulate` with one safeguard taken out of a source of ours, whose object then takes the place of
# that in its library. The test passes when the workload reports VIOLATION.
function(gpubridge_add_mutant name file safeguard replacement violation)
  file(READ ${PROJECT_SOURCE_DIR}/${file} text)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS ${PROJECT_SOURCE_DIR}/${file})
  string(FIND "${text}" "${safeguard}" place)
  if(place EQUAL -1)
    message(FATAL_ERROR "${file} no longer has `${safeguard}`; update the mutant ${name}")
  endif()
  string(REPLACE "${safeguard}" "${replacement}" text "${text}")
  file(CONFIGURE OUTPUT ${name}.cpp CONTENT "@text@" @ONLY)
  add_executable(simulate_${name} ${CMAKE_CURRENT_BINARY_DIR}/${name}.cpp)
  target_link_libraries(simulate_${name} PRIVATE simulate_main fmt::fmt)
  target_compile_options(simulate_${name} PRIVATE -O0 -w)
  add_test(NAME simulated_${name} COMMAND simulate_${name} 1 300 16)
  set_tests_properties(simulated_${name} PROPERTIES
    PASS_REGULAR_EXPRESSION "${violation}"
    ENVIRONMENT "GPUBRIDGE_LOG_LEVEL=off;GPUBRIDGE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache"
    TIMEOUT 600)
endfunction()

gpubridge_add_mutant(without_lease_fence actors/grains/activation.cpp
  "(term_->holds() && !needs_reacquire_ &&" "(!needs_reacquire_ &&"
  "a superseded activation started a call")
gpubridge_add_mutant(without_save_fence cluster/directory.cpp
  "{{keys::directory + name, epoch}, {state, version}}" "{{state, version}}"
  "a superseded activation saved|an acknowledged save|is missing")
gpubridge_add_mutant(without_store_sync cluster/store/tables.cpp
  "synchronous = FULL" "synchronous = NORMAL"
  "an acknowledged save|older copy")
gpubridge_add_mutant(without_folder_sync actors/grains/saving/state_files.cpp
  "files.sync_folder(folder)" "result<void>()"
  "is missing")
gpubridge_add_mutant(without_ticket_order actors/grains/inbox.cpp
  "round_ += answer.is_bounced && !waiting.empty() ? 1 : 0" ""
  "a call ran out of order")
