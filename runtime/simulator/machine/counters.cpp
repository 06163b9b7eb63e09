#include "runtime/simulator/machine/counters.h"

#include <algorithm>

#include "runtime/simulator/machine/block.h"

namespace autosp::sim {
namespace {

constexpr uint32_t kBanks = 32;
constexpr uint32_t kWordBytes = 4;
constexpr uint64_t kSectorBytes = 32;

std::string quoted(std::string_view text) {
  std::string result = "\"";
  for (const char c : text) {
    const auto code = static_cast<unsigned char>(c);
    result += c == '"' || c == '\\' || code < ' ' ? fmt::format("\\u{:04x}", code) : std::string(1, c);
  }
  return result + '"';
}

std::string array_of(const Dim3& size) { return fmt::format("[{},{},{}]", size[0], size[1], size[2]); }

}  // namespace

void Counters::touch_shared(int lane, uint64_t address, uint32_t size) {
  // Each block of a cluster has banks of its own.
  const uint32_t phase =
      (SharedMemory::rank_of(address) * kBanks + lane) * std::max(size, kWordBytes) / (kBanks * kWordBytes);
  for (uint64_t word = address / kWordBytes; word * kWordBytes < address + size; ++word)
    words_.emplace_back(phase, word);
}

void Counters::touch_global(uint64_t address, uint64_t size) { ranges_.emplace_back(address, address + size); }

void Counters::retire(uint32_t instruction) {
  Counts& counts = counts_[instruction];
  ++counts.instructions;
  counts.global_atomics += std::exchange(atomics_, 0);
  counts.bulk_reductions += std::exchange(bulk_reductions_, 0);

  std::ranges::sort(words_);
  const auto last = std::ranges::unique(words_).begin();
  for (auto word = words_.begin(); word != last;) {
    std::array<uint32_t, kBanks> depths{};
    for (const uint32_t phase = word->first; word != last && word->first == phase; ++word)
      ++depths[word->second % kBanks];
    const uint32_t wavefronts = std::ranges::max(depths);
    counts.shared_wavefronts += wavefronts;
    counts.bank_conflicts += wavefronts - 1;
  }
  words_.clear();

  std::ranges::sort(ranges_);
  uint64_t covered = 0;
  const auto sectors_below = [](uint64_t address) { return (address + kSectorBytes - 1) / kSectorBytes; };
  for (const auto& [begin, end] : ranges_) {
    if (end <= covered) continue;
    counts.global_bytes += end - std::max(begin, covered);
    counts.global_sectors += sectors_below(end) - std::max(begin / kSectorBytes, sectors_below(covered));
    covered = end;
  }
  ranges_.clear();
}

std::string Counters::Counts::fields() const {
  return fmt::format(
      R"("instructions":{},"shared_wavefronts":{},"bank_conflicts":{},"global_sectors":{},"global_bytes":{},)"
      R"("global_atomics":{},"bulk_reductions":{})",
      instructions, shared_wavefronts, bank_conflicts, global_sectors, global_bytes, global_atomics, bulk_reductions);
}

std::string Counters::to_json(const Launch& launch) const {
  Counts total;
  std::string lines;
  for (size_t i = 0; i < counts_.size(); ++i) {
    const Counts& counts = counts_[i];
    if (counts.instructions == 0) continue;
    total.instructions += counts.instructions;
    total.shared_wavefronts += counts.shared_wavefronts;
    total.bank_conflicts += counts.bank_conflicts;
    total.global_sectors += counts.global_sectors;
    total.global_bytes += counts.global_bytes;
    total.global_atomics += counts.global_atomics;
    total.bulk_reductions += counts.bulk_reductions;
    const Listing& listing = launch.kernel->listings[i];
    lines += fmt::format(R"({}{{"line":{},"text":{},{}}})", lines.empty() ? "" : ",", listing.line,
                         quoted(listing.text), counts.fields());
  }
  return fmt::format(R"({{"kernel":{},"device":{},"grid":{},"block":{},{},"lines":[{}]}})", quoted(launch.kernel->name),
                     launch.device, array_of(launch.grid), array_of(launch.block), total.fields(), lines);
}

}  // namespace autosp::sim
