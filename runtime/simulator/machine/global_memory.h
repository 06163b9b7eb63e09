// One address space for the memory of all devices and for pinned host memory.
//
// A device address is not a canonical host address, so reading it on the host crashes. Addresses are never reused and
// allocations are far apart, so a stale or stray pointer hits nothing. Pages are reserved, and poisoned on first use.
#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

namespace autosp::sim {

/// All ones is a NaN in every floating-point format.
inline constexpr int kPoison = 0xff;

/// The owner of pinned host memory, which every device can reach.
inline constexpr int kHost = -1;

class Allocation {
 public:
  /// Throws std::bad_alloc if the host cannot reserve the pages.
  Allocation(int owner, uint64_t device_address, uint64_t size);
  Allocation(const Allocation&) = delete;
  Allocation& operator=(const Allocation&) = delete;
  ~Allocation();

  int owner() const { return owner_; }
  uint64_t address() const { return address_; }
  uint64_t size() const { return size_; }

  bool holds(uint64_t address, uint64_t size) const {
    return address - address_ < size_ && size <= size_ - (address - address_);
  }

  /// The bytes of a range that it holds.
  std::byte* bytes(uint64_t address, uint64_t size) {
    const uint64_t offset = address - address_;
    for (uint64_t chunk = offset / kChunk; chunk * kChunk < offset + size; ++chunk) {
      if (!poisoned_[chunk].load(std::memory_order_acquire)) poison(chunk);
    }
    return storage_ + offset;
  }

 private:
  static constexpr uint64_t kChunk = 1 << 16;

  void poison(uint64_t chunk);

  int owner_;
  uint64_t address_;
  uint64_t size_;
  std::byte* storage_;
  std::vector<std::atomic<bool>> poisoned_;
  std::mutex mutex_;
};

/// Safe to use from any thread.
class GlobalMemory {
 public:
  std::shared_ptr<Allocation> allocate(int owner, uint64_t size);
  void free(uint64_t address);
  void free_all(int owner);

  /// The allocation that holds the byte, or null.
  std::shared_ptr<Allocation> find(uint64_t address) const;

  uint64_t bytes_used(int owner) const;

  /// Says where a range lies, for a report that `device` cannot use it.
  std::string describe(uint64_t address, uint64_t size, int device) const;

 private:
  mutable std::mutex mutex_;
  std::map<uint64_t, std::shared_ptr<Allocation>> allocations_;
};

/// Whether `address` is in the range that device allocations come from.
bool is_device_address(uint64_t address);

}  // namespace autosp::sim
