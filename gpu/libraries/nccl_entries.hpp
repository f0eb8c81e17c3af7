#pragma once

// What we use of NCCL 2.14 and later. The build does not need NCCL, so it is declared here, with
// `int` for the enumerations. A test holds it to nccl.h.

#include <array>
#include <climits>
#include <cstddef>

namespace gpubridge::gpu::libraries {

struct nccl_entries {
  enum : int {
    oldest_version = 21'400,
    success = 0,
    in_progress = 7,
    /// `ncclRedOp_t`.
    sum = 0,
    product = 1,
    max = 2,
    min = 3,
    average = 4,
    /// `ncclDataType_t`.
    int8 = 0,
    uint8 = 1,
    int32 = 2,
    uint32 = 3,
    int64 = 4,
    uint64 = 5,
    float16 = 6,
    float32 = 7,
    float64 = 8,
    bfloat16 = 9,
  };

  struct unique_id {
    std::array<char, 128> bytes{};
  };

  /// The start of `ncclConfig_t`. NCCL reads as much as `size` and `version` say.
  struct settings {
    std::size_t size = sizeof(settings);
    unsigned magic = 0xcafe'beef;
    unsigned version = oldest_version;
    int blocking = 0;
    int undefined = INT_MIN;
  };

  int (*version)(int* code) = nullptr;
  const char* (*error_name)(int status) = nullptr;
  const char* (*last_error)(void* communicator) = nullptr;
  int (*new_id)(unique_id* id) = nullptr;
  int (*open)(void** communicator, int ranks, unique_id id, int rank, settings* wanted) = nullptr;
  int (*state_of)(void* communicator, int* status) = nullptr;
  int (*abort)(void* communicator) = nullptr;
  int (*start_group)() = nullptr;
  int (*end_group)() = nullptr;
  int (*all_reduce)(const void* from, void* to, std::size_t count, int type, int op,
                    void* communicator, void* stream) = nullptr;
  decltype(all_reduce) reduce_scatter = nullptr;
  int (*reduce)(const void* from, void* to, std::size_t count, int type, int op, int root,
                void* communicator, void* stream) = nullptr;
  int (*broadcast)(const void* from, void* to, std::size_t count, int type, int root,
                   void* communicator, void* stream) = nullptr;
  int (*all_gather)(const void* from, void* to, std::size_t count, int type, void* communicator,
                    void* stream) = nullptr;
  int (*send)(const void* from, std::size_t count, int type, int peer, void* communicator,
              void* stream) = nullptr;
  int (*receive)(void* to, std::size_t count, int type, int peer, void* communicator,
                 void* stream) = nullptr;
};

} // namespace gpubridge::gpu::libraries
