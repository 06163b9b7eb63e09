#include "runtime/device/cpu/collectives.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <span>
#include <stdexcept>

#include "dsl/support/check.h"
#include "dsl/support/numbers.h"

namespace autosp::runtime {
namespace {

/// The elements of one task; their sums fit the first-level cache.
constexpr int64_t kPiece = 4096;

template <class T>
T widen(T x) {
  return x;
}
float widen(uint16_t x) { return from_bf16(x); }

/// uint16_t stands for bf16.
template <class T>
void sum(Address to, std::span<const Address> from, int64_t first, int64_t count) {
  std::array<decltype(widen(T{})), kPiece> total{};
  for (const Address source : from) {
    const T* values = reinterpret_cast<const T*>(source) + first;
    for (int64_t i = 0; i < count; ++i) total[i] += widen(values[i]);
  }
  T* out = reinterpret_cast<T*>(to) + first;
  if constexpr (std::is_same_v<T, uint16_t>) {
    std::transform(total.begin(), total.begin() + count, out, to_bf16);
  } else {
    std::copy_n(total.begin(), count, out);
  }
}

auto sum_for(DType type) {
  switch (type) {
    case DType::i32: return &sum<int32_t>;
    case DType::i64: return &sum<int64_t>;
    case DType::bf16: return &sum<uint16_t>;
    case DType::f32: return &sum<float>;
    default: internal_error("a collective cannot add values of type {}", name_of(type));
  }
}

/// Adds up one chunk from each source, or lays them end to end.
void combine(const Exchange& exchange, std::span<const Address> sources, ThreadPool& pool) {
  const bool adds = exchange.kind == Collective::reduce_scatter || exchange.kind == Collective::all_reduce;
  const auto add = adds ? sum_for(exchange.dtype) : nullptr;
  const int64_t size = bytes_of(exchange.dtype);
  pool.run(ceil_div(exchange.chunk_elements, kPiece), [&](int64_t piece, int /*thread*/) {
    const int64_t first = piece * kPiece;
    const int64_t count = std::min(kPiece, exchange.chunk_elements - first);
    if (add) return add(exchange.to, sources, first, count);
    for (int64_t i = 0; i < std::ssize(sources); ++i) {
      std::memcpy(reinterpret_cast<void*>(exchange.to + (i * exchange.chunk_elements + first) * size),
                  reinterpret_cast<const void*>(sources[i] + first * size), count * size);
    }
  });
}

}  // namespace

SharedMemoryCollectives::SharedMemoryCollectives(int ranks, std::vector<Partition> partitions)
    : partitions_(std::move(partitions)), offered_(ranks) {}

void SharedMemoryCollectives::exchange(int rank, std::span<const Exchange> parts, ThreadPool& pool) {
  const Collective kind = parts.front().kind;
  const Partition& partition = partitions_.at(parts.front().partition);
  const auto group = std::ranges::find_if(partition, [&](const auto& g) { return std::ranges::count(g, rank) > 0; });
  ensure(group != partition.end(), "rank {} is in no group of partition {}", rank, parts.front().partition);
  const int64_t place = std::ranges::find(*group, rank) - group->begin();

  std::vector<int> senders = *group;
  if (kind == Collective::keep_own) senders = {rank};
  if (kind == Collective::pass_on) senders = {(*group)[(place + group->size() - 1) % group->size()]};
  const bool one_chunk_in =
      kind == Collective::all_gather || kind == Collective::all_reduce || kind == Collective::pass_on;

  offered_[rank].assign(parts.begin(), parts.end());
  barrier();
  for (size_t i = 0; i < parts.size(); ++i) {
    const int64_t offset = one_chunk_in ? 0 : place * parts[i].chunk_elements * bytes_of(parts[i].dtype);
    std::vector<Address> sources;
    sources.reserve(senders.size());
    for (const int sender : senders) sources.push_back(offered_[sender].at(i).from + offset);
    combine(parts[i], sources, pool);
  }
  barrier();
}

void SharedMemoryCollectives::barrier() {
  std::unique_lock lock(mutex_);
  const int64_t complete = round_up(++arrivals_, std::ssize(offered_));
  if (arrivals_ == complete) changed_.notify_all();
  changed_.wait(lock, [&] { return aborted_ || arrivals_ >= complete; });
  if (aborted_) throw std::runtime_error("stopped because another rank failed");
}

void SharedMemoryCollectives::abort() {
  const std::lock_guard lock(mutex_);
  aborted_ = true;
  changed_.notify_all();
}

}  // namespace autosp::runtime
