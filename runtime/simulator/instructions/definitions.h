// The instruction set. A definition checks one opcode's modifiers and operands, and returns what it does.
#pragma once

#include <string_view>
#include <utility>
#include <vector>

#include "runtime/simulator/loader/decoder.h"

namespace autosp::sim {

using Definition = Action (*)(Decoder&);
using Definitions = std::vector<std::pair<std::string_view, Definition>>;

Definitions arithmetic_instructions();
Definitions bit_instructions();
Definitions comparison_instructions();
Definitions conversion_instructions();
Definitions memory_instructions();
Definitions atomic_instructions();
Definitions control_instructions();
Definitions lane_instructions();
Definitions matrix_instructions();
Definitions copy_instructions();
Definitions mbarrier_instructions();
Definitions warpgroup_instructions();
Definitions cluster_instructions();
Definitions system_call_instructions();

/// The floating-point forms of the arithmetic opcodes.
Action float_arithmetic(Decoder& decoder, Type type);

/// cp.async.bulk
Action bulk_copy(Decoder& decoder);
/// cp.reduce.async.bulk
Action bulk_reduction(Decoder& decoder);

/// barrier.cluster
Action cluster_barrier(Decoder& decoder);

Action jump_to(Decoder& decoder, uint32_t label);

}  // namespace autosp::sim
