#include "runtime/simulator/machine/global_memory.h"

#include <algorithm>
#include <cstring>

#include <fmt/core.h>
#include <sys/mman.h>

namespace autosp::sim {
namespace {

constexpr uint64_t kDeviceBase = uint64_t{0x0d} << 56;

// More than a wrapped 32-bit byte offset can cross.
constexpr uint64_t kGap = uint64_t{1} << 33;

/// Aligned to the 256 bytes that the driver promises, and no more.
uint64_t fresh_address(uint64_t size) {
  static std::atomic<uint64_t> next = kDeviceBase + kGap + 256;
  return next.fetch_add((size / kGap + 2) * kGap);
}

std::byte* reserve(uint64_t size) {
  void* pages = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (pages == MAP_FAILED) throw std::bad_alloc();
  return static_cast<std::byte*>(pages);
}

}  // namespace

bool is_device_address(uint64_t address) { return address >> 56 == kDeviceBase >> 56; }

Allocation::Allocation(int owner, uint64_t device_address, uint64_t size)
    : owner_(owner), address_(device_address), size_(size), storage_(reserve(size)), poisoned_(size / kChunk + 1) {
  if (owner == kHost) address_ = reinterpret_cast<uint64_t>(storage_);
}

Allocation::~Allocation() { munmap(storage_, size_); }

void Allocation::poison(uint64_t chunk) {
  const std::lock_guard lock(mutex_);
  if (poisoned_[chunk]) return;
  std::memset(storage_ + chunk * kChunk, kPoison, std::min(kChunk, size_ - chunk * kChunk));
  poisoned_[chunk] = true;
}

std::shared_ptr<Allocation> GlobalMemory::allocate(int owner, uint64_t size) {
  auto allocation = std::make_shared<Allocation>(owner, fresh_address(size), size);
  const std::lock_guard lock(mutex_);
  return allocations_[allocation->address()] = allocation;
}

void GlobalMemory::free(uint64_t address) {
  const std::lock_guard lock(mutex_);
  allocations_.erase(address);
}

void GlobalMemory::free_all(int owner) {
  const std::lock_guard lock(mutex_);
  std::erase_if(allocations_, [&](const auto& entry) { return entry.second->owner() == owner; });
}

std::shared_ptr<Allocation> GlobalMemory::find(uint64_t address) const {
  const std::lock_guard lock(mutex_);
  const auto after = allocations_.upper_bound(address);
  if (after == allocations_.begin()) return nullptr;
  const std::shared_ptr<Allocation>& candidate = std::prev(after)->second;
  return candidate->holds(address, 1) ? candidate : nullptr;
}

uint64_t GlobalMemory::bytes_used(int owner) const {
  const std::lock_guard lock(mutex_);
  uint64_t total = 0;
  for (const auto& [address, allocation] : allocations_) total += allocation->owner() == owner ? allocation->size() : 0;
  return total;
}

std::string GlobalMemory::describe(uint64_t address, uint64_t size, int device) const {
  const std::lock_guard lock(mutex_);
  const std::string range = fmt::format("{} bytes at {:#x}", size, address);
  for (const auto& [start, allocation] : allocations_) {
    const auto offset = static_cast<int64_t>(address - start);
    const uint64_t reach = allocation->owner() == kHost ? 0 : kGap / 2;
    if (address - start + reach >= allocation->size() + 2 * reach) continue;
    const bool foreign = allocation->owner() != device && allocation->owner() != kHost;
    return fmt::format("{}, at offset {} of an allocation of {} bytes{}", range, offset, allocation->size(),
                       foreign ? fmt::format(" that belongs to device {}", allocation->owner()) : "");
  }
  return range + (is_device_address(address) ? ", near no live allocation" : ", which is not device memory");
}

}  // namespace autosp::sim
