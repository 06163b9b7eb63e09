// The warp-level tensor-core instructions.

#include "runtime/simulator/instructions/addressing.h"
#include "runtime/simulator/instructions/fragments.h"

namespace autosp::sim {
namespace {

using enum Type;

/// 8 x 8 16-bit elements. Row-major, its 32-bit words are the lanes' registers in order.
struct Tile {
  uint16_t elements[8][8];

  Tile transposed() const {
    Tile result;
    for (int row = 0; row < 8; ++row) {
      for (int column = 0; column < 8; ++column) result.elements[row][column] = elements[column][row];
    }
    return result;
  }
};

Tile read_tile(Warp& warp, Register source) {
  Tile tile;
  std::memcpy(&tile, warp.row<uint32_t>(source), sizeof tile);
  return tile;
}

void write_tile(Warp& warp, Register target, const Tile& tile) {
  std::memcpy(warp.row<uint32_t>(target), &tile, sizeof tile);
}

/// ldmatrix and stmatrix: lane 8 i + r gives the address of row r of tile i.
struct TileTransfer {
  TileTransfer(Decoder& d, bool stores) {
    d.require(stores ? 90 : 75, stores ? 78 : 65);
    d.expect({"sync", "aligned", "m8n8", "b16"});
    d.meets();
    const size_t count = d.choose({"x1", "x2", "x4"})[1] - '0';
    transposes = d.take("trans");
    address = d.address(stores ? 0 : 1, d.space({Space::generic, Space::shared}), 16);
    registers = stores ? d.sources(1, count, b32) : d.targets(0, count, b32);
  }

  bool transposes;
  Address address;
  std::vector<Register> registers;
};

Action load_matrix(Decoder& d) {
  return action([transfer = TileTransfer(d, false)](Warp& warp, Mask lanes) {
    require_whole_warp(lanes);
    Tile tiles[4];
    for (int lane = 0; lane < 8 * std::ssize(transfer.registers); ++lane) {
      const uint64_t address = locate_shared(warp, transfer.address, lane, 16).address;
      const std::byte* row = warp.block().shared().read(warp.joint_access(lane), address, 16);
      std::memcpy(tiles[lane / 8].elements[lane % 8], row, 16);
    }
    for (size_t i = 0; i < transfer.registers.size(); ++i) {
      write_tile(warp, transfer.registers[i], transfer.transposes ? tiles[i].transposed() : tiles[i]);
    }
  });
}

Action store_matrix(Decoder& d) {
  return action([transfer = TileTransfer(d, true)](Warp& warp, Mask lanes) {
    require_whole_warp(lanes);
    for (int i = 0; i < std::ssize(transfer.registers); ++i) {
      Tile tile = read_tile(warp, transfer.registers[i]);
      if (transfer.transposes) tile = tile.transposed();
      for (int lane = 8 * i; lane < 8 * i + 8; ++lane) {
        const uint64_t address = locate_shared(warp, transfer.address, lane, 16).address;
        warp.block().shared().write(warp.access(lane), address, tile.elements[lane % 8], 16);
      }
    }
  });
}

Action transpose_matrix(Decoder& d) {
  d.require(75, 78);
  d.expect({"sync", "aligned", "m8n8", "trans", "b16"});
  d.meets();
  return action([target = d.target(0, b32), source = d.source(1, b32)](Warp& warp, Mask lanes) {
    require_whole_warp(lanes);
    write_tile(warp, target, read_tile(warp, source).transposed());
  });
}

Action multiply_matrices(Decoder& d) {
  d.expect({"sync", "aligned"});
  if (d.choose({"row", "col"}) != "row" || !d.take("col")) d.refuse("these shapes take only .row.col");
  d.meets();
  const std::string_view shape = d.choose({"m16n8k16", "m16n8k8", "m16n8k4"});
  const int depth = shape == "m16n8k16" ? 16 : shape.back() - '0';
  const Type sum = d.type({f16, f32}), input = d.type({f16, bf16, tf32});
  d.type({input});
  d.type({sum});
  const size_t words = depth * bits_of(input) / 128;
  if (words < 1 || words > 2 || (sum == f16 && input != f16)) d.refuse("this shape does not take these types");
  d.require(input == f16 && depth == 8 ? 75 : 80, input == f16 && depth == 8 ? 65 : 70);

  const Type packed = input == f16 ? f16x2 : input == bf16 ? bf16x2 : tf32, packed_sum = sum == f16 ? f16x2 : f32;
  const size_t sums = sum == f16 ? 2 : 4;
  return action([=, result = d.targets(0, sums, packed_sum), a = d.sources(1, 2 * words, packed),
                 b = d.sources(2, words, packed), c = d.sources(3, sums, packed_sum)](Warp& warp, Mask lanes) {
    require_whole_warp(lanes);
    const auto factors = [&](std::span<const Register> registers, size_t index, size_t count) {
      return Factors(gather_strip(warp, registers, index, count), static_cast<int>(4 * words), input);
    };
    multiply_accumulate(warp, {factors(a, 0, 2), factors(a, 1, 2)}, factors(b, 0, 1), c, result);
  });
}

}  // namespace

Definitions matrix_instructions() {
  return {{"ldmatrix", load_matrix},
          {"stmatrix", store_matrix},
          {"movmatrix", transpose_matrix},
          {"mma", multiply_matrices}};
}

}  // namespace autosp::sim
