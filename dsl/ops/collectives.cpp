// Only sharding emits these, after differentiation, so they need no gradients and no dimension rules.
#include "dsl/ops/ops.h"

namespace autosp {
namespace {

const std::array<Op, 5> kCollectives{{
    {.name = "all_to_all", .collective = Collective::all_to_all},
    {.name = "all_gather", .collective = Collective::all_gather},
    {.name = "reduce_scatter", .collective = Collective::reduce_scatter},
    {.name = "all_reduce", .collective = Collective::all_reduce},
    {.name = "keep_own", .collective = Collective::keep_own},
}};

}  // namespace

Tensor exchange(Collective kind, const Tensor& x, std::vector<int64_t> axes, int64_t ranks) {
  Shape shape = x.shape();
  if (kind == Collective::all_gather) shape.insert(shape.begin(), ranks);
  if (kind == Collective::reduce_scatter || kind == Collective::keep_own) shape.erase(shape.begin());
  return emit(kCollectives[static_cast<size_t>(kind)], {x}, {x.dtype(), shape},
              {{"axes", std::move(axes)}, {"ranks", ranks}});
}

}  // namespace autosp
