gpubridge_add_test(actors SOURCES combination_test.cpp rules_test.cpp LINK gpubridge_actors)
