// A block's sixteen named barriers. As in the hardware they count warps, and a warp that has ended is not waited for.
#pragma once

#include <functional>

#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

class Barriers {
 public:
  /// After those that PTX can name comes one for each warpgroup.
  static constexpr uint32_t kNamed = 16;

  struct Arrival {
    uint32_t barrier;
    std::optional<uint32_t> threads;  ///< The whole block if absent.
    bool aligned;
    bool waits;
    Mask votes = 0;
    /// For `bar.red`: called at the end with how many threads voted true, and how many took part.
    std::function<void(int, int)> on_result;
  };

  void reset(int warps);
  void arrive(Warp& warp, Arrival arrival);
  void leave(Warp& warp);

 private:
  struct Barrier {
    int arrived = 0;
    std::optional<uint32_t> threads;
    std::optional<uint32_t> aligned_at;  ///< The instruction that the whole block must use.
    int votes = 0;
    int voters = 0;
    std::vector<std::pair<Warp*, std::function<void(int, int)>>> waiters;
    Clock clock;
  };

  void open_if_full(Barrier& barrier);

  std::array<Barrier, kNamed + 8> barriers_;
  int running_ = 0;
  Clock ended_;
};

}  // namespace autosp::sim
