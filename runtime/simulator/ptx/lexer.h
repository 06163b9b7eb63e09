// Splits PTX into tokens. `ld.shared::cta.b32` and `%tid.x` are one word each; `.param.u64` is two directives.
#pragma once

#include <cstdint>
#include <string_view>
#include <vector>

namespace autosp::sim::ptx {

struct Token {
  enum class Kind : uint8_t { word, directive, number, string, symbol, end };
  Kind kind;
  std::string_view text;
  int line;
};

/// The last token is `end`.
std::vector<Token> tokenize(std::string_view text);

}  // namespace autosp::sim::ptx
