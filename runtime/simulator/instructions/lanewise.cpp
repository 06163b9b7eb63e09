#include "runtime/simulator/instructions/lanewise.h"

#include <cfenv>

namespace autosp::sim {

Action scalarwise(Decoder& decoder, const std::vector<Type>& types, ScalarFunction function, Fit fit) {
  const Register target = decoder.target(0, types[0], fit);
  std::vector<Register> sources;
  for (size_t i = 1; i < types.size(); ++i) sources.push_back(decoder.source(i, types[i], fit));
  return action([=, function = std::move(function)](Warp& warp, Mask lanes) {
    for_lanes(lanes, [&](int lane) {
      Scalars values{};
      for (size_t i = 0; i < sources.size(); ++i) values[i] = extend(warp.get(sources[i], lane), types[i + 1]);
      warp.set(target, lane, extend(function(values), types[0]));
    });
  });
}

Action sequence(Action first, Action second) {
  return action([first = std::move(first), second = std::move(second)](Warp& warp, Mask lanes) {
    first->run(warp, lanes);
    second->run(warp, lanes);
  });
}

Action with_rounding(Rounding rounding, Action inner) {
  if (rounding == Rounding::nearest) return inner;
  const int mode = rounding == Rounding::zero ? FE_TOWARDZERO : rounding == Rounding::down ? FE_DOWNWARD : FE_UPWARD;
  return action([mode, inner = std::move(inner)](Warp& warp, Mask lanes) {
    std::fesetround(mode);
    inner->run(warp, lanes);
    std::fesetround(FE_TONEAREST);
  });
}

std::optional<Rounding> take_rounding(Decoder& decoder, bool integral) {
  if (decoder.take(integral ? "rni" : "rn")) return Rounding::nearest;
  if (decoder.take(integral ? "rzi" : "rz")) return Rounding::zero;
  if (decoder.take(integral ? "rmi" : "rm")) return Rounding::down;
  if (decoder.take(integral ? "rpi" : "rp")) return Rounding::up;
  return std::nullopt;
}

}  // namespace autosp::sim
