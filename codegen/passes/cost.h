// A roofline: a node takes as long as its arithmetic or its memory traffic, whichever is longer. The rates are round
// figures for a class of machine, not measurements; plans depend only on their ratios, and so are the same everywhere.
#pragma once

#include "dsl/graph/graph.h"
#include "dsl/kernels/target.h"

namespace autosp::codegen {

struct CostModel {
  explicit CostModel(const Target& target);

  double seconds(const Call& call) const;
  /// Between the device and the host.
  double copy_seconds(int64_t bytes) const { return launch_latency + bytes / host_bytes_per_second; }

  double flops_per_second;
  double memory_bytes_per_second;
  double link_bytes_per_second;
  double host_bytes_per_second;
  double launch_latency;
  double exchange_latency;
  /// An exchange of this size hides its latency.
  int64_t bucket_bytes;
};

double flops_of(const Call& call);
/// What one rank sends.
int64_t bytes_sent(const Call& call);

}  // namespace autosp::codegen
