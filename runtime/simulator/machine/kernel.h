// A kernel ready to run: each instruction is a closure over the places of its operands.
//
// Every operand is a row of 32 lanes in the warp's register file. Literals, addresses of variables and special
// registers are rows too, preset when the warp starts, so an instruction never asks what kind of operand it has.
#pragma once

#include <array>
#include <cstdint>
#include <memory>
#include <optional>
#include <string>
#include <vector>

namespace autosp::sim {

inline constexpr int kLanes = 32;
inline constexpr int kWarpsInGroup = 4;
inline constexpr int kMostWarps = 32;         ///< In a block.
inline constexpr int kMostClusterBlocks = 8;  ///< The size that every GPU with clusters allows.

/// A set of lanes, one bit each.
using Mask = uint32_t;
inline constexpr Mask kAllLanes = ~Mask{0};

using Dim3 = std::array<uint32_t, 3>;
constexpr uint64_t volume(const Dim3& size) { return uint64_t{size[0]} * size[1] * size[2]; }

/// Values of up to 32 bits, predicates among them, are in the narrow file; the bits above their type mean nothing.
struct Register {
  uint32_t row = 0;
  bool wide = false;

  bool operator==(const Register&) const = default;
};

struct Predicate {
  Register value;
  bool negated = false;
};

class Warp;

class Operation {
 public:
  virtual ~Operation() = default;
  virtual void run(Warp& warp, Mask lanes) const = 0;
};

using Action = std::unique_ptr<const Operation>;

template <class Function>
Action action(Function function) {
  struct Closure final : Operation {
    explicit Closure(Function&& function) : function(std::move(function)) {}
    void run(Warp& warp, Mask lanes) const override { function(warp, lanes); }
    Function function;
  };
  return Action(new Closure(std::move(function)));
}

inline Action no_effect() {
  return action([](Warp&, Mask) {});
}

/// Where the lanes that take part in an instruction must be before it runs.
enum class Meeting : uint8_t { none, same_instruction, same_opcode };

/// The part of an instruction that reports need.
struct Listing {
  int line = 0;
  std::string opcode;
  std::string text;
  std::string origin;  ///< The source line, with the lines that it was inlined or called at; or empty.

  std::string describe() const;
};

struct Instruction {
  Action action;
  std::optional<Predicate> guard;
  std::optional<Register> members;  ///< The lanes that meet; all that are alive if there is no such operand.
  Meeting meeting = Meeting::none;
  bool steers = false;                ///< It may branch, exit or make the warp wait.
  std::vector<uint32_t> narrow_rows;  ///< Those of its registers that no unfinished wgmma may be using.
};

// clang-format off
enum class Special : uint8_t {
  zero, tid_x, tid_y, tid_z, ntid_x, ntid_y, ntid_z, ctaid_x, ctaid_y, ctaid_z, nctaid_x, nctaid_y, nctaid_z,
  laneid, warpid, lanemask_eq, lanemask_lt, lanemask_le, lanemask_gt, lanemask_ge, dynamic_smem_size,
  cluster_ctaid_x, cluster_ctaid_y, cluster_ctaid_z, cluster_nctaid_x, cluster_nctaid_y, cluster_nctaid_z,
  clusterid_x, clusterid_y, clusterid_z, nclusterid_x, nclusterid_y, nclusterid_z, cluster_ctarank, cluster_nctarank,
  static_smem_base, dynamic_smem_base
};
// clang-format on

/// A row that starts as `special + value`.
struct Preset {
  Register target;
  Special special;
  uint64_t value;
};

struct Parameter {
  uint32_t offset;
  uint32_t size;
  bool global_pointer;
};

struct Kernel {
  std::string name;
  std::vector<Instruction> code;
  std::vector<Listing> listings;  ///< One for each instruction.
  std::vector<uint32_t> labels;   ///< The instruction at each.
  std::vector<Preset> presets;
  uint32_t narrow_rows = 0;
  uint32_t wide_rows = 0;

  std::vector<Parameter> parameters;
  uint32_t parameter_bytes = 0;
  uint32_t local_bytes = 0;
  uint32_t static_shared_bytes = 0;  ///< With the padding that aligns the dynamic part.
  uint32_t shared_granule = 16;      ///< The smallest access to shared memory that it can make.
  uint64_t constant_base = 0;        ///< The module's `.const` variables lie together in global memory.
  uint64_t constant_bytes = 0;

  bool has_products = false;      ///< It runs wgmma.
  bool meets_cluster = false;     ///< It runs barrier.cluster.
  bool trades_registers = false;  ///< It runs setmaxnreg.
  uint32_t max_registers = 0;     ///< Its `.maxnreg`, or 0.

  std::optional<Dim3> required_block;
  uint32_t max_threads = 1024;
  std::optional<Dim3> required_cluster;
  uint32_t max_cluster_blocks = kMostClusterBlocks;
  bool explicit_cluster = false;  ///< A launch must have a cluster size.
};

}  // namespace autosp::sim
