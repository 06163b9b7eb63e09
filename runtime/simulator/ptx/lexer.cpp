#include "runtime/simulator/ptx/lexer.h"

#include <algorithm>

#include "runtime/simulator/ptx/syntax.h"

namespace autosp::sim::ptx {
namespace {

bool is_digit(char c) { return c >= '0' && c <= '9'; }
bool in_name(char c) { return is_digit(c) || (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || c == '_' || c == '$'; }

Token first_token(std::string_view text, int line) {
  const auto at = [&](size_t i) { return i < text.size() ? text[i] : '\0'; };
  size_t size = 1;
  Token::Kind kind = Token::Kind::symbol;
  if (text[0] == '"') {
    kind = Token::Kind::string;
    size = text.find_first_of("\"\n", 1);
    if (at(size++) != '"') throw Error(line, "a string is not closed");
  } else if (text[0] == '.') {
    kind = Token::Kind::directive;
    while (in_name(at(size))) ++size;
  } else if (is_digit(text[0])) {
    kind = Token::Kind::number;
    const bool decimal = std::string_view("xXfFdD").find(at(1)) == std::string_view::npos;
    const auto exponent_sign = [&](size_t i) {
      return decimal && (at(i) == '-' || at(i) == '+') && (at(i - 1) == 'e' || at(i - 1) == 'E');
    };
    while (in_name(at(size)) || at(size) == '.' || exponent_sign(size)) ++size;
  } else if (in_name(text[0]) || text[0] == '%') {
    kind = Token::Kind::word;
    while (in_name(at(size)) || at(size) == '.' || (at(size) == ':' && at(size + 1) == ':')) {
      size += at(size) == ':' ? 2 : 1;
    }
  } else if (text[0] < '!' || text[0] > '~') {
    throw Error(line, "this is not PTX text: it holds the byte " + std::to_string(static_cast<uint8_t>(text[0])));
  }
  return {kind, text.substr(0, size), line};
}

}  // namespace

std::vector<Token> tokenize(std::string_view text) {
  std::vector<Token> tokens;
  int line = 1;
  while (!text.empty()) {
    size_t size = 1;
    if (text[0] == '\n') {
      ++line;
    } else if (text.starts_with("//")) {
      size = std::min(text.find('\n'), text.size());
    } else if (text.starts_with("/*")) {
      size = text.find("*/", 2);
      if (size == std::string_view::npos) throw Error(line, "a comment is not closed");
      size += 2;
      line += static_cast<int>(std::ranges::count(text.substr(0, size), '\n'));
    } else if (text[0] != ' ' && text[0] != '\t' && text[0] != '\r') {
      size = tokens.emplace_back(first_token(text, line)).text.size();
    }
    text.remove_prefix(size);
  }
  tokens.push_back({Token::Kind::end, "the end of the text", line});
  return tokens;
}

}  // namespace autosp::sim::ptx
