#pragma once

#include <functional>
#include <string>
#include <vector>

#include "dsl/kernels/target.h"
#include "dsl/tile/trace.h"

namespace autosp::kernels {

/// Kernels that run one after another, and the buffers that they work on. The caller declares the operands first; a
/// library function then adds its launches and any scratch buffers, whose contents start undefined.
struct Routine {
  Target target;
  std::vector<tile::View> buffers;  // indexed by Parameter::buffer
  std::vector<tile::Kernel> kernels;

  tile::View buffer(DType dtype, Shape shape) {
    return buffers.emplace_back(static_cast<int>(buffers.size()), dtype, std::move(shape));
  }

  void launch(std::string name, tile::LaunchShape shape, const std::function<void()>& body,
              Where where = Where::current()) {
    kernels.push_back(tile::trace(std::move(name), shape, body, where));
  }
};

}  // namespace autosp::kernels
