#include "codegen/support/min_cut.h"

#include <algorithm>

namespace autosp::codegen {

int FlowNetwork::add_vertex() {
  leaving_.emplace_back();
  return static_cast<int>(leaving_.size() - 1);
}

void FlowNetwork::add_edge(int from, int to, int64_t capacity) {
  leaving_[from].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({to, capacity});
  leaving_[to].push_back(static_cast<int>(edges_.size()));
  edges_.push_back({from, 0});
}

std::vector<int> FlowNetwork::distances() const {
  std::vector<int> distance(leaving_.size(), -1);
  distance[kSink] = 0;
  std::vector<int> queue{kSink};
  for (size_t i = 0; i < queue.size(); ++i) {
    for (const int edge : leaving_[queue[i]]) {
      const int before = edges_[edge].to;
      if (edges_[edge ^ 1].spare == 0 || distance[before] >= 0) continue;
      distance[before] = distance[queue[i]] + 1;
      queue.push_back(before);
    }
  }
  return distance;
}

int64_t FlowNetwork::push(int from, int64_t amount, const std::vector<int>& distances, std::vector<size_t>& next) {
  if (from == kSink) return amount;
  for (size_t& i = next[from]; i < leaving_[from].size(); ++i) {
    const int edge = leaving_[from][i];
    if (edges_[edge].spare == 0 || distances[edges_[edge].to] != distances[from] - 1) continue;
    if (const int64_t pushed = push(edges_[edge].to, std::min(amount, edges_[edge].spare), distances, next)) {
      edges_[edge].spare -= pushed;
      edges_[edge ^ 1].spare += pushed;
      return pushed;
    }
  }
  return 0;
}

std::vector<bool> FlowNetwork::sink_side() {
  std::vector<int> distance = distances();
  for (; distance[kSource] >= 0; distance = distances()) {
    std::vector<size_t> next(leaving_.size());
    while (push(kSource, kInfinite, distance, next) > 0) {
    }
  }
  std::vector<bool> side(distance.size());
  for (size_t i = 0; i < side.size(); ++i) side[i] = distance[i] >= 0;
  return side;
}

}  // namespace autosp::codegen
