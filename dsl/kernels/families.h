// The families of the library's kernels. A miniature has the blocks, the warps and the stages of its family, on just
// enough data for every ring to go round and for blocks to meet an edge.
#pragma once

#include "dsl/kernels/attention.h"
#include "dsl/kernels/routine.h"

namespace autosp::kernels {

Family matmul_family(const MatmulShape& shape, const Blocking& blocking);
Family attention_family(const Attention& attention, AttentionPass pass);

}  // namespace autosp::kernels
