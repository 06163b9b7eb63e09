// Replays a kernel's accesses against a model of the L2 cache. Only its scalars are worked out, so it can be of any
// size.
#include <list>
#include <random>
#include <unordered_map>

#include "codegen/tile/simplify.h"
#include "tests/codegen/gpu/library.h"
#include "tests/support/catch.h"

namespace autosp::testing {
namespace {

using namespace tile;

/// Programs of one kernel reach a parameter in the same tiles, so a tile can stand for its cache lines.
struct TileAccess {
  int64_t address;
  int64_t bytes;
};

/// The accesses of one program. Every scalar that it loads is `loaded`.
class AccessTracer {
 public:
  AccessTracer(const Kernel& kernel, const Grid& program, int64_t loaded)
      : kernel_(kernel), program_(program), loaded_(loaded), values_(kernel.types.size()) {
    follow(kernel.body);
  }

  std::vector<TileAccess> accesses;

 private:
  int64_t value_of(const Instruction& in) const {
    const auto x = [&](int i) { return values_[in.operands[i]]; };
    switch (in.op) {
      case Opcode::constant: return in.integer;
      case Opcode::program_id: return program_[in.axis];
      case Opcode::load: return loaded_;
      case Opcode::cast: return x(0);
      case Opcode::add: return x(0) + x(1);
      case Opcode::sub: return x(0) - x(1);
      case Opcode::mul: return x(0) * x(1);
      case Opcode::div: return x(0) / x(1);
      case Opcode::rem: return x(0) % x(1);
      case Opcode::bit_xor: return x(0) ^ x(1);
      case Opcode::min: return std::min(x(0), x(1));
      case Opcode::max: return std::max(x(0), x(1));
      case Opcode::lt: return x(0) < x(1) ? 1 : 0;
      case Opcode::eq: return x(0) == x(1) ? 1 : 0;
      case Opcode::select: return x(0) != 0 ? x(1) : x(2);
      default: throw std::logic_error(std::string(name_of(in.op)) + " is not replayed");
    }
  }

  void note(const Instruction& in) {
    const Type& type = kernel_.types[in.op == Opcode::load ? in.result() : in.operands[kStored]];
    const int64_t element = values_[in.operands[kOffset]] + values_[in.operands[kRow]] * in.access.row_stride +
                            values_[in.operands[kCol]] * in.access.col_stride;
    accesses.push_back(
        {element * 256 + in.access.parameter, type.extent.rows * type.extent.cols * bytes_of(type.dtype)});
  }

  void follow(const Block& block) {
    for (const Instruction& in : block.instructions) {
      if (in.op == Opcode::loop) {
        int64_t& index = values_[in.body.arguments[0]];
        for (index = values_[in.operands[kFrom]]; index < values_[in.operands[kTo]]; index += in.step) follow(in.body);
      } else if (!in.results.empty() && kernel_.types[in.result()].extent.is_scalar()) {
        values_[in.result()] = value_of(in);
      } else if (is_access(in.op)) {
        note(in);
      }
    }
  }

  const Kernel& kernel_;
  Grid program_;
  int64_t loaded_;
  std::vector<int64_t> values_;
};

class LruCache {
 public:
  explicit LruCache(int64_t bytes) : free_(bytes) {}

  void access(const TileAccess& tile) {
    accessed_ += tile.bytes;
    if (const auto found = places_.find(tile.address); found != places_.end()) {
      return recent_.splice(recent_.begin(), recent_, found->second);
    }
    missed_ += tile.bytes;
    places_[tile.address] = recent_.insert(recent_.begin(), tile);
    for (free_ -= tile.bytes; free_ < 0; recent_.pop_back()) {
      free_ += recent_.back().bytes;
      places_.erase(recent_.back().address);
    }
  }

  double miss_rate() const { return static_cast<double>(missed_) / static_cast<double>(accessed_); }

 private:
  int64_t free_;
  int64_t accessed_ = 0;
  int64_t missed_ = 0;
  std::list<TileAccess> recent_;
  std::unordered_map<int64_t, std::list<TileAccess>::iterator> places_;
};

/// Each of an H100's multiprocessors takes the grid's next program when it is free. They make one access each in turn,
/// but skip one turn in ten, and so drift apart.
double miss_rate(const Kernel& traced, int64_t loaded) {
  const Kernel kernel = codegen::simplify(traced);
  const auto [across, down, deep] = kernel.grid;
  LruCache cache(25'000'000);
  std::minstd_rand random(across);
  std::vector<std::vector<TileAccess>> left(Target().multiprocessors);
  int64_t next = 0;
  for (bool busy = true; busy;) {
    busy = false;
    for (std::vector<TileAccess>& accesses : left) {
      for (; accesses.empty() && next < across * down * deep; ++next) {
        accesses = AccessTracer(kernel, {next % across, next / across % down, next / across / down}, loaded).accesses;
        std::ranges::reverse(accesses);
      }
      busy |= !accesses.empty();
      if (accesses.empty() || random() % 10 == 0) continue;
      cache.access(accesses.back());
      accesses.pop_back();
    }
  }
  return cache.miss_rate();
}

// One rank's share of Llama 3.1 8B: four query heads of one group. In one document, every key's queries end at its end.
TEST_CASE("attention's backward pass at 128K tokens finds its tiles in a cache of 25 MB", "[gpu]") {
  constexpr int64_t kLength = 131072;
  const std::vector<Kernel> kernels = attention_kernels(90, DType::bf16, kLength, 128);
  CHECK(miss_rate(kernels[3], kLength) < 0.05);
  // The model can tell: a program of the seven products walks all heads of its group, and those that run at once then
  // span more than the cache holds.
  CHECK(miss_rate(kernels[1], kLength) > 0.05);
}

}  // namespace
}  // namespace autosp::testing
