// The ops along the sequence find the documents by `positions`, and their forward and backward kernels agree only if
// those count up from 0. Positions that a model computes may depend on the data, so each step tests them.
#pragma once

#include <string_view>

#include <autosp/tensor.h>

namespace autosp {

/// The positions for `op` to use on `x`. Computed ones may divide the documents, as `inputs.positions % 64` does; any
/// others fail the step at the line `where`.
Tensor counting_positions(std::string_view op, const Tensor& x, const Tensor& positions, const Where& where);

}  // namespace autosp
