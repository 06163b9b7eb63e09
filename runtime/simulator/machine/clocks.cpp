#include "runtime/simulator/machine/clocks.h"

#include <algorithm>

namespace autosp::sim {
namespace {

/// Of a fixed length, so that it vectorises.
void raise_block(uint32_t* __restrict times, const uint32_t* __restrict others) {
  for (int i = 0; i < 2 * kMostWarps; ++i) times[i] = std::max(times[i], others[i]);
}

void raise(std::vector<uint32_t>& times, const std::vector<uint32_t>& others) {
  if (others.empty()) return;
  if (times.empty()) return times.assign(others.begin(), others.end());
  for (size_t i = 0; i < others.size(); i += 2 * kMostWarps) raise_block(&times[i], &others[i]);
}

}  // namespace

void Clock::reset(int blocks) {
  times.assign(2 * warp_agents(blocks), 0);
  fenced.assign(times.size(), 0);
  met.clear();
  clusters = 0;
}

void Clock::join(const Clock& other) {
  raise(times, other.times);
  raise(fenced, other.fenced);
  raise(met, other.met);
  clusters = std::max(clusters, other.clusters);
}

}  // namespace autosp::sim
