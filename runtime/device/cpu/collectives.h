// Collectives among ranks that share an address space: each reads what it needs straight from its peers' buffers.
#pragma once

#include <condition_variable>
#include <cstdint>
#include <mutex>
#include <vector>

#include "runtime/device/cpu/thread_pool.h"
#include "runtime/device/device.h"

namespace autosp::runtime {

class SharedMemoryCollectives {
 public:
  SharedMemoryCollectives(int ranks, std::vector<Partition> partitions);

  /// Called on each rank's thread. Sums go in the group's order, and those of bf16 are rounded once.
  void exchange(int rank, std::span<const Exchange> parts, ThreadPool& pool);
  /// Returns when every rank has called it.
  void barrier();
  /// Makes every barrier, waiting or to come, throw.
  void abort();

 private:
  std::vector<Partition> partitions_;
  std::vector<std::vector<Exchange>> offered_;  // by rank

  std::mutex mutex_;
  std::condition_variable changed_;
  int64_t arrivals_ = 0;
  bool aborted_ = false;
};

}  // namespace autosp::runtime
