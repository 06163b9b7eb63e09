// What the compiler hands the runtime: the steps that every rank takes, over buffers at fixed places in one arena.
#pragma once

#include <map>
#include <string>
#include <variant>
#include <vector>

#include "codegen/sharding/mesh.h"
#include "dsl/graph/collective.h"
#include "dsl/graph/graph.h"
#include "dsl/tile/ir.h"

namespace autosp::codegen {

using autosp::name_of;
using autosp::to_string;

using BufferId = int32_t;

struct Buffer {
  enum class Kind : uint8_t {
    state,   // lasts from step to step
    input,   // written by the host
    result,  // read by the host after the step
    weight,  // a weight as the model uses it
    saved,   // made in the forward pass and read after it
    temporary,
  };

  Kind kind = Kind::temporary;
  int64_t bytes = 0;
  int64_t offset = 0;
};

/// On the compute stream.
struct Launch {
  int kernel = 0;
  std::vector<BufferId> arguments;
};

/// On the communication stream, after the launches before it. It ends by recording `event`.
struct Exchange {
  Collective kind = Collective::all_reduce;
  int partition = 0;
  DType dtype = DType::f32;
  int64_t chunk_elements = 0;
  BufferId from = 0;
  BufferId to = 0;
  int event = 0;
};

/// The compute stream waits for `event`. Until then the exchanges behind it may still use `buffers`.
struct Wait {
  int event = 0;
  std::vector<BufferId> buffers;
};

using Step = std::variant<Launch, Exchange, Wait>;

std::vector<BufferId> buffers_of(const Step& step);

/// A rank's part of a tensor that the host knows by name.
struct Binding {
  BufferId buffer = 0;
  TensorType type;
  Placement placement;
};

struct Program {
  Mesh mesh;
  std::vector<tile::Kernel> kernels;
  /// Each divides all ranks into the groups of an exchange.
  std::vector<std::vector<std::vector<int>>> partitions;
  std::vector<Buffer> buffers;
  std::vector<Step> steps;
  int events = 0;
  int64_t arena_bytes = 0;

  std::map<std::string, Binding> bindings;
  std::map<BufferId, std::vector<float>> constants;
};

std::string_view name_of(Buffer::Kind kind);
std::string to_string(const Program& program);

}  // namespace autosp::codegen
