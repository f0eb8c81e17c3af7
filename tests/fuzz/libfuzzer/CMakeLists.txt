# The fuzzers, as scripts/fuzz builds them. It is a project of its own that lists the few sources
# that they reach, since the libraries would bring CAF and LLVM with them.

cmake_minimum_required(VERSION 3.25)
project(gpubridge_fuzzers LANGUAGES CXX)

cmake_path(SET root NORMALIZE ${PROJECT_SOURCE_DIR}/../../..)
set(CMAKE_CXX_STANDARD 20)
set(CMAKE_CXX_EXTENSIONS OFF)
foreach(package IN ITEMS fmt nlohmann_json OpenSSL tl-expected)
  find_package(${package} REQUIRED)
endforeach()
block()
  set(PROJECT_SOURCE_DIR ${root})
  include(${root}/cmake/cuda_toolkit.cmake)
endblock()

set(sanitizers -fsanitize=fuzzer,address,undefined -fno-sanitize-recover=all)
add_compile_options(-O1 -gline-tables-only -fno-omit-frame-pointer ${sanitizers})
add_compile_definitions(_GLIBCXX_ASSERTIONS)
add_link_options(${sanitizers} LINKER:--as-needed,--gc-sections)
include_directories(${root} ${root}/include)
link_libraries(fmt::fmt nlohmann_json::nlohmann_json tl::expected OpenSSL::Crypto gpubridge_cuda_headers)

# Sets `sources` to the files that match patterns from the root.
macro(find_sources)
  set(sources)
  foreach(pattern IN ITEMS ${ARGN})
    file(GLOB matches CONFIGURE_DEPENDS ${root}${pattern})
    if(NOT matches)
      message(SEND_ERROR "No source matches ${pattern}")
    endif()
    list(APPEND sources ${matches})
  endforeach()
endmacro()

function(add_part name)
  find_sources(${ARGN})
  add_library(${name} STATIC EXCLUDE_FROM_ALL ${sources})
endfunction()

function(add_fuzzer name)
  cmake_parse_arguments(PARSE_ARGV 1 arg "" "" "SOURCES;LINK")
  find_sources(${arg_SOURCES})
  add_executable(fuzz_${name} ../targets/${name}.cpp ${sources})
  target_link_libraries(fuzz_${name} PRIVATE entry ${arg_LINK} base)
endfunction()

# What is not under test counts towards no coverage, and the linker drops what of it needs CAF.
add_library(entry OBJECT entry.cpp word_mutator.cpp)
add_part(support os/clock.cpp os/disk.cpp os/fork.cpp os/host_range.cpp os/ids.cpp os/log.cpp
         os/simulated_process.cpp os/spin.cpp os/temporary_folder.cpp os/text_output.cpp
         os/thread.cpp tests/support/scratch.cpp tests/fuzz/repository.cpp client/async/future.cpp
         cluster/runtime/exception_guard.cpp cluster/runtime/strand.cpp cluster/runtime/timers.cpp
         cluster/store/transaction_batcher.cpp cluster/transport/sockets.cpp
         cluster/transport/tls/cipher.cpp cluster/transport/tls/credentials.cpp
         cluster/transport/tls/openssl.cpp node/folders/paths.cpp)
target_compile_options(entry PRIVATE -fno-sanitize=fuzzer,undefined)
target_compile_options(support PRIVATE -O0 -ffunction-sections -fno-sanitize=fuzzer,undefined)
target_compile_definitions(support PRIVATE
  REPOSITORY="${root}" TOOLKIT_HEADERS="${GPUBRIDGE_CUDA_INCLUDE_DIR}")
target_link_libraries(support PRIVATE base OpenSSL::SSL ${GPUBRIDGE_NVRTC_LIBRARY})

add_part(base messages/codec.cpp messages/dtype.cpp messages/entry_lookup.cpp messages/error.cpp
         messages/linked_files.cpp os/child_process.cpp os/files.cpp os/sealed.cpp os/sha256.cpp
         os/text.cpp)
target_link_libraries(base PRIVATE support)

set(toolchain compiler_log cubin describe elf_file fatbin names occupancy prebuilt ptx_merge ptx_outline)
list(TRANSFORM toolchain REPLACE ".+" "gpu/compiler/toolchain/\\0.cpp")
add_part(toolchain ${toolchain})
target_link_libraries(toolchain PUBLIC base elf lz4 zstd)

add_fuzzer(messages SOURCES cluster/transport/frame_guard.cpp cluster/transport/frame_reader.cpp
           messages/chunk_memory.cpp messages/protocol.cpp)
add_fuzzer(ptx SOURCES gpu/cpu/passes/*.cpp gpu/cpu/ptx/*.cpp LINK toolchain)
add_fuzzer(binary LINK toolchain)
add_fuzzer(npy SOURCES cli/arrays/*_reader.cpp cli/arrays/input_file.cpp cli/kernel_argument.cpp
           messages/array_file.cpp messages/npy_header.cpp messages/safetensors.cpp
           messages/tiling.cpp node/process/binding.cpp)
add_fuzzer(cache SOURCES client/programs/source/outline.cpp client/programs/source/saved_code.cpp
           client/programs/source/text_encoding.cpp client/programs/source/tokens.cpp
           gpu/compiler/cache/disk_cache.cpp messages/cpp_tokens.cpp os/file_cache.cpp)
add_fuzzer(state SOURCES actors/grains/saving/saved_state.cpp actors/grains/saving/state_files.cpp
           client/grains/admin/backup_folder.cpp client/grains/cbor*.cpp
           client/grains/json_compare.cpp cluster/directory.cpp)
add_fuzzer(text SOURCES cli/swarm_values.cpp client/programs/source/nvcc_log.cpp
           cluster/store/rendezvous_file.cpp messages/swarm_key.cpp)
