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
  /// What a warp that did not wait at a barrier must know to be over before it comes to that barrier again.
  struct LastUse {
    std::vector<const Warp*> passers;
    std::vector<Stamp> arrivals;
  };

  struct Barrier {
    int arrived = 0;
    LastUse use;
    std::optional<uint32_t> threads;
    std::optional<uint32_t> aligned_at;  ///< The instruction that the whole block must use.
    int votes = 0;
    int voters = 0;
    std::vector<std::pair<Warp*, std::function<void(int, int)>>> waiters;
    Clock clock;
  };

  void open_if_full(Barrier& barrier);

  void require_reset(const Warp& warp, uint32_t barrier) const;

  std::array<Barrier, kNamed + 8> barriers_;
  std::array<LastUse, kNamed + 8> last_uses_;
  int running_ = 0;
  Clock ended_;
};

}  // namespace autosp::sim
