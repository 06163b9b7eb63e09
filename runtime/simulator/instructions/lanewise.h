// Turns a function of scalars into an action on all lanes.
//
// `lanewise` is for the instructions that kernels spend their time in: its loop is compiled for each function and
// type, and vectorizes. `scalarwise` is one slow loop, on 64-bit values, for all the others.
#pragma once

#include <functional>

#include "runtime/simulator/instructions/definitions.h"
#include "runtime/simulator/machine/floats.h"
#include "runtime/simulator/machine/warp.h"

namespace autosp::sim {

/// `function` also sees the values of disabled lanes, so it must be defined for every input.
template <class Result, class... Sources, class Function>
Action lanewise(Register target, std::array<Register, sizeof...(Sources)> sources, Function function) {
  return [&]<size_t... I>(std::index_sequence<I...>) {
    return action([=](Warp& warp, Mask lanes) {
      const auto compute = [&](const Word<Sources>*... rows) {
        Word<Result> results[kLanes];
        for (int lane = 0; lane < kLanes; ++lane) {
          results[lane] = to_word(static_cast<Result>(function(from_word<Sources>(rows[lane])...)));
        }
        warp.set_lanes(target, lanes, results);
      };
      compute(warp.row<Sources>(sources[I])...);
    });
  }(std::index_sequence_for<Sources...>());
}

/// On the instruction's operands in order, whose PTX types are `types`.
template <class Result, class... Sources, class Function>
Action lanewise(Decoder& decoder, const std::array<Type, sizeof...(Sources) + 1>& types, Function function) {
  std::array<Register, sizeof...(Sources)> sources;
  for (size_t i = 0; i < sources.size(); ++i) sources[i] = decoder.source(i + 1, types[i + 1]);
  return lanewise<Result, Sources...>(decoder.target(0, types[0]), sources, function);
}

/// The sources, each extended from its type.
using Scalars = std::array<uint64_t, 4>;
using ScalarFunction = std::function<uint64_t(const Scalars&)>;

Action scalarwise(Decoder& decoder, const std::vector<Type>& types, ScalarFunction function, Fit fit = Fit::exact);

Action sequence(Action first, Action second);

/// Runs `inner` with the host's arithmetic rounding as `rounding` says.
Action with_rounding(Rounding rounding, Action inner);

/// Takes .rn, .rz, .rm or .rp; or with `integral` .rni, .rzi, .rmi or .rpi.
std::optional<Rounding> take_rounding(Decoder& decoder, bool integral = false);

/// Calls `make` with a zero of the unsigned type that a register of `type` is kept in.
template <class Make>
Action with_word(Type type, Make make) {
  return bits_of(type) == 64 ? make(uint64_t{}) : make(uint32_t{});
}

/// Calls `make` with a zero of the host's twin of an integer or untyped `type` of 16 bits or more.
template <class Make>
Action with_integer(Type type, Make make) {
  switch (type) {
    case Type::s16: return make(int16_t{});
    case Type::s32: return make(int32_t{});
    case Type::s64: return make(int64_t{});
    default: return bits_of(type) == 16 ? make(uint16_t{}) : with_word(type, make);
  }
}

/// Clamps to [0, 1], and NaN to 0.
template <class Float>
Float saturate(Float value) {
  return value > 0 ? (value < 1 ? value : 1) : 0;
}

}  // namespace autosp::sim
