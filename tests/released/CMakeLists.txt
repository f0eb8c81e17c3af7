# What each release promised, as programs and command lines that use it. Files in a numbered folder
# are never edited: a later release adds a folder, and its lines to SHA256SUMS.

gpubridge_add_test(released_api
  SOURCES 1/arrays.cpp 1/grains.cpp 1/messages.cpp 1/programs.cpp 1/queues.cpp 1/values.cpp
          2/arguments.cpp 2/collectives.cpp 2/saving.cpp 2/statistics.cpp 2/swarms.cpp
          2/testing.cpp 3/services.cpp
  LINK gpubridge::node gpubridge_caf)
set_source_files_properties(3/services.cpp PROPERTIES
  COMPILE_DEFINITIONS STORED_DIR="${CMAKE_CURRENT_SOURCE_DIR}/3/stored")
# It spawns a function without arguments, for which CAF 0.17 dereferences a null pointer to nothing.
set_source_files_properties(1/messages.cpp PROPERTIES COMPILE_OPTIONS -U_GLIBCXX_ASSERTIONS)
set_tests_properties(released_api PROPERTIES
  ENVIRONMENT GPUBRIDGE_CACHE_DIR=${CMAKE_CURRENT_BINARY_DIR}/cache
  WORKING_DIRECTORY ${CMAKE_CURRENT_BINARY_DIR})

# For commands.md, which tests/docs runs.
add_executable(released_node 1/node.cpp)
target_link_libraries(released_node PRIVATE gpubridge::node)
target_compile_options(released_node PRIVATE -O0)

add_test(NAME released_unedited
         COMMAND bash -c "find [0-9]* -type f | xargs sha256sum | sort -k2 | diff <(sort -k2 SHA256SUMS) -"
         WORKING_DIRECTORY ${CMAKE_CURRENT_SOURCE_DIR})
