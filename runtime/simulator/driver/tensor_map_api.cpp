// Entry point: tensor maps, with the requirements that cuda.h lists.

#include <cstring>

#include "runtime/simulator/driver/system.h"
#include "runtime/simulator/machine/tensor_map.h"

using namespace autosp::sim;

CUresult cuTensorMapEncodeTiled(CUtensorMap* result, CUtensorMapDataType type, cuuint32_t rank, void* address,
                                const cuuint64_t* extents, const cuuint64_t* strides, const cuuint32_t* box,
                                const cuuint32_t* element_strides, CUtensorMapInterleave interleave,
                                CUtensorMapSwizzle swizzle, CUtensorMapL2promotion, CUtensorMapFloatOOBfill fill) {
  return driver_call([&](System& system) {
    const auto need = [](bool holds, const char* rule, CUresult code = CUDA_ERROR_INVALID_VALUE) {
      if (!holds) refuse(code, "a tensor map needs {}", rule);
    };
    // In the order of CUtensorMapDataType, up to the types that TMA rounds as it copies.
    using enum Type;
    constexpr std::array kTypes = {u8, u16, u32, s32, u64, s64, f16, f32, f64, bf16};
    system.check_initialized();
    need(system.settings.architecture.sm >= 90, "sm_90 or later", CUDA_ERROR_NOT_SUPPORTED);
    need(static_cast<size_t>(type) < kTypes.size() && interleave == CU_TENSOR_MAP_INTERLEAVE_NONE &&
             swizzle <= CU_TENSOR_MAP_SWIZZLE_128B,
         "a plain element type, no interleaving and an sm_90 swizzle in the simulator", CUDA_ERROR_NOT_SUPPORTED);
    need(rank >= 1 && rank <= TensorMap::kMostRank, "a rank from 1 to 5");
    need(result && extents && box && element_strides && (strides || rank == 1), "pointers that are not null");
    need(reinterpret_cast<uintptr_t>(result) % 64 == 0, "to be aligned to 64 bytes");

    TensorMap map{.rank = static_cast<uint8_t>(rank),
                  .type = kTypes[type],
                  .swizzle_bytes = static_cast<uint8_t>(swizzle == CU_TENSOR_MAP_SWIZZLE_NONE ? 0 : 16 << swizzle),
                  .fills_nan = fill != CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE,
                  .address = reinterpret_cast<uint64_t>(address)};
    need(map.address != 0 && map.address % 16 == 0, "an address that is a multiple of 16");
    need(!map.fills_nan || type >= CU_TENSOR_MAP_DATA_TYPE_FLOAT16, "a floating-point type to fill with NaN");
    for (uint32_t i = 0; i < rank; ++i) {
      need(extents[i] >= 1 && extents[i] <= uint64_t{1} << 32, "dimensions from 1 to 2^32");
      need(i == 0 || (strides[i - 1] % 16 == 0 && strides[i - 1] < uint64_t{1} << 40),
           "strides that are multiples of 16, below 2^40");
      need(box[i] >= 1 && box[i] <= 256, "a box of 1 to 256 elements each way");
      need(element_strides[i] == 1, "element strides of 1 in the simulator", CUDA_ERROR_NOT_SUPPORTED);
      map.extents[i] = extents[i];
      map.strides[i] = i == 0 ? map.element_bytes() : strides[i - 1];
      map.box[i] = box[i];
    }
    const uint32_t row = box[0] * map.element_bytes();
    need(row % 16 == 0, "a box whose rows are a multiple of 16 bytes");
    need(map.swizzle_bytes == 0 || row <= map.swizzle_bytes, "a box whose rows are no wider than the swizzle");
    need(row >= map.swizzle_bytes, "a box whose rows are as wide as the swizzle in the simulator",
         CUDA_ERROR_NOT_SUPPORTED);
    *result = {};
    std::memcpy(result, &map, sizeof map);
  });
}
