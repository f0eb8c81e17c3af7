#include <algorithm>
#include <bit>
#include <cstring>
#include <span>

#include "tests/gpu/cuda/stand_in.hpp"
#include "tests/gpu/cuda/stand_in/machine.hpp"

using namespace gpubridge::test::stand_in;

namespace {

static_assert(sizeof(tensor_record) == sizeof(CUtensorMap));

std::uint64_t element_bytes(CUtensorMapDataType type) {
  switch (type) {
  case CU_TENSOR_MAP_DATA_TYPE_UINT8: return 1;
  case CU_TENSOR_MAP_DATA_TYPE_UINT16:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT16:
  case CU_TENSOR_MAP_DATA_TYPE_BFLOAT16: return 2;
  case CU_TENSOR_MAP_DATA_TYPE_UINT32:
  case CU_TENSOR_MAP_DATA_TYPE_INT32:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT32: return 4;
  case CU_TENSOR_MAP_DATA_TYPE_UINT64:
  case CU_TENSOR_MAP_DATA_TYPE_INT64:
  case CU_TENSOR_MAP_DATA_TYPE_FLOAT64: return 8;
  default: undefined_behaviour("this type of tensor is not modelled");
  }
}

bool is_sound(const tensor_record& map) {
  const auto type = static_cast<CUtensorMapDataType>(map.type);
  const std::uint64_t row_bytes = map.box[0] * element_bytes(type);
  bool is_allowed =
      map.address % 16 == 0 && row_bytes % 16 == 0 && map.swizzle <= CU_TENSOR_MAP_SWIZZLE_128B &&
      (map.swizzle == CU_TENSOR_MAP_SWIZZLE_NONE || row_bytes <= 16U << map.swizzle) &&
      map.promotion <= CU_TENSOR_MAP_L2_PROMOTION_L2_256B &&
      (map.fill == CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16);
  for (std::size_t index = 0; index < map.rank; ++index) {
    is_allowed &= map.sizes[index] - 1 < std::uint64_t{1} << 32U && map.box[index] - 1 < 256 &&
                  map.steps[index] - 1 < 8;
    if (index > 0) {
      const std::uint64_t stride = map.strides_bytes[index - 1];
      is_allowed &=
          stride % 16 == 0 && stride < std::uint64_t{1} << 40U && stride >= map.sizes[index - 1];
    }
  }
  return is_allowed;
}

} // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): cuda.h has its own style.

CUresult cuTensorMapEncodeTiled(CUtensorMap* map, CUtensorMapDataType type, cuuint32_t rank,
                                void* address, const cuuint64_t* sizes, const cuuint64_t* strides,
                                const cuuint32_t* box, const cuuint32_t* steps,
                                CUtensorMapInterleave interleave, CUtensorMapSwizzle swizzle,
                                CUtensorMapL2promotion promotion, CUtensorMapFloatOOBfill fill) {
  return call(needs::context, [&](machine_lock&) {
    if (state().architecture < 90) {
      return CUDA_ERROR_NOT_SUPPORTED;
    }
    if (interleave != CU_TENSOR_MAP_INTERLEAVE_NONE) {
      undefined_behaviour("interleaved tensors are not modelled");
    }
    tensor_record made{.address = std::bit_cast<std::uint64_t>(address),
                       .rank = static_cast<std::uint8_t>(rank),
                       .type = static_cast<std::uint8_t>(type),
                       .swizzle = static_cast<std::uint8_t>(swizzle),
                       .promotion = static_cast<std::uint8_t>(promotion),
                       .fill = fill};
    if (std::bit_cast<std::uintptr_t>(map) % 64 != 0 || rank == 0 || rank > made.sizes.size() ||
        sizes == nullptr || strides == nullptr || box == nullptr || steps == nullptr) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    std::copy_n(sizes, rank, made.sizes.begin());
    std::copy_n(strides, rank - 1, made.strides_bytes.begin());
    std::copy_n(box, rank, made.box.begin());
    std::copy_n(steps, rank, made.steps.begin());
    if (!is_sound(made)) {
      return CUDA_ERROR_INVALID_VALUE;
    }
    std::memcpy(map, &made, sizeof made);
    return CUDA_SUCCESS;
  });
}

// NOLINTEND(readability-inconsistent-declaration-parameter-name)
