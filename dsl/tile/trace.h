#pragma once

#include <functional>
#include <string>

#include "dsl/tile/ir.h"

namespace autosp::tile {

struct LaunchShape {
  Grid grid{1, 1, 1};
  /// Warps in each program, on a GPU.
  int warps = 4;
};

/// Runs `body` and returns what it did. The buffers that it touched become the parameters, in order of first use.
Kernel trace(std::string name, LaunchShape shape, const std::function<void()>& body, Where where = Where::current());

}  // namespace autosp::tile
