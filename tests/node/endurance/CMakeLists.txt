gpubridge_add_library(test_jobs SOURCES jobs.cpp PUBLIC gpubridge_client)

# Short runs of what scripts/chaos and scripts/soak run for long, and a node under more than it takes.

gpubridge_add_test(chaos
  SOURCES chaos_test.cpp faults.cpp loads.cpp network.cpp testbed.cpp
  LINK gpubridge_test_jobs gpubridge_test_journals
  NEEDS gpubridge_cli)
set_tests_properties(chaos PROPERTIES SKIP_RETURN_CODE 77)

gpubridge_add_test(soak SOURCES soak_test.cpp LINK gpubridge_test_journals NEEDS gpubridge_cli)

gpubridge_add_test(limits SOURCES limits_test.cpp LINK gpubridge_test_journals)
