// Element types and shapes. Both are run-time values, in the tensor language and the tile language alike.
#pragma once

#include <cstdint>
#include <source_location>
#include <string_view>
#include <vector>

namespace autosp {

enum class DType : uint8_t { boolean, i32, i64, bf16, f32 };

using Shape = std::vector<int64_t>;

/// Where a traced operation was written. Leave these arguments to their defaults.
using Where = std::source_location;

std::string_view name_of(DType type);
int64_t bytes_of(DType type);
inline bool is_float(DType type) { return type == DType::bf16 || type == DType::f32; }

/// The number of elements; 1 for a scalar.
int64_t count_of(const Shape& shape);

}  // namespace autosp
