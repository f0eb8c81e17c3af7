gpubridge_add_test(actors SOURCES rules_test.cpp LINK gpubridge_actors)
