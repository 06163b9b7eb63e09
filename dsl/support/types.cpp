#include <array>
#include <functional>
#include <numeric>

#include <autosp/types.h>

namespace autosp {
namespace {

struct TypeInfo {
  std::string_view name;
  int64_t bytes;
};
constexpr std::array<TypeInfo, 5> kTypes{{{"bool", 1}, {"i32", 4}, {"i64", 8}, {"bf16", 2}, {"f32", 4}}};

}  // namespace

std::string_view name_of(DType type) { return kTypes[static_cast<size_t>(type)].name; }
int64_t bytes_of(DType type) { return kTypes[static_cast<size_t>(type)].bytes; }

int64_t count_of(const Shape& shape) {
  return std::accumulate(shape.begin(), shape.end(), int64_t{1}, std::multiplies<>());
}

}  // namespace autosp
