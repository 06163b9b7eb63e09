#include "runtime/formats/text.h"

#include <algorithm>
#include <array>
#include <bit>

#include "dsl/support/check.h"

namespace autosp {
namespace {

constexpr std::string_view kUtf8Mark = "\xef\xbb\xbf";
constexpr std::string_view kSaveAsUtf8 = "save the file as UTF-8 text";

/// The smallest code point that needs 1, 2, 3 and 4 bytes of UTF-8.
constexpr std::array<char32_t, 4> kSmallestOfLength{0, 0x80, 0x800, 0x10000};

bool is_surrogate(char32_t code) { return code >= 0xd800 && code < 0xe000; }

void append_utf8(std::string& text, char32_t code) {
  const auto length = std::ranges::count_if(kSmallestOfLength, [&](char32_t least) { return code >= least; });
  const unsigned prefix = length == 1 ? 0 : 0xff00U >> length;
  text += static_cast<char>(prefix | (code >> (6 * (length - 1))));
  for (auto rest = length - 2; rest >= 0; --rest) text += static_cast<char>(0x80 | ((code >> (6 * rest)) & 0x3f));
}

/// A surrogate without its partner is passed on, for the UTF-8 check to refuse.
std::string from_utf16(std::string_view bytes, const Path& path) {
  if (bytes.size() % 2 != 0) input_error("{}: UTF-16 text ends in the middle of a character", path.string());
  const size_t high = bytes[0] == '\xfe' ? 0 : 1;
  const auto unit = [&](size_t at) -> char32_t {
    return at < bytes.size() ? uint8_t(bytes[at + high]) << 8 | uint8_t(bytes[at + 1 - high]) : 0;
  };
  std::string text;
  for (size_t at = 2; at < bytes.size(); at += 2) {
    char32_t code = unit(at);
    if (code >> 10 == 0xd800 >> 10 && unit(at + 2) >> 10 == 0xdc00 >> 10) {
      at += 2;
      code = 0x10000 + ((code & 0x3ff) << 10 | (unit(at) & 0x3ff));
    }
    append_utf8(text, code);
  }
  return text;
}

/// The length of the UTF-8 character that opens `text`, or 0 if there is none.
size_t character_length(std::string_view text) {
  const auto lead = static_cast<uint8_t>(text[0]);
  const size_t length = std::countl_one(lead);
  if (length == 0) return 1;
  if (length == 1 || length > 4 || length > text.size()) return 0;
  char32_t code = lead & (0x7f >> length);
  for (const char next : text.substr(1, length - 1)) {
    if ((next & 0xc0) != 0x80) return 0;
    code = code << 6 | (next & 0x3f);
  }
  return code >= kSmallestOfLength[length - 1] && code <= 0x10ffff && !is_surrogate(code) ? length : 0;
}

void check_utf8(std::string_view text, const Path& path) {
  for (size_t at = 0, length = 0; at < text.size(); at += length) {
    length = character_length(text.substr(at));
    if (text[at] == '\0') {
      input_error("{}:{}: a zero byte, as in binary or compressed data, or UTF-16 with no byte-order mark; {}",
                  path.string(), line_at(text, at), kSaveAsUtf8);
    }
    if (length == 0) {
      input_error("{}:{}: byte {:#04x} is not UTF-8; {}", path.string(), line_at(text, at), uint8_t(text[at]),
                  kSaveAsUtf8);
    }
  }
}

/// "\r\n" and a lone "\r" become "\n", as when Python reads text.
void unify_line_ends(std::string& text) {
  size_t kept = 0;
  for (size_t at = 0; at < text.size(); ++at) {
    if (text[at] == '\r' && text[at + 1] == '\n') continue;
    text[kept++] = text[at] == '\r' ? '\n' : text[at];
  }
  text.resize(kept);
}

}  // namespace

std::string read_text(const Path& path) {
  const MappedFile file(path);
  std::string_view bytes = file.bytes();
  if (bytes.starts_with(kUtf8Mark)) bytes.remove_prefix(kUtf8Mark.size());
  const bool is_utf16 = bytes.starts_with("\xff\xfe") || bytes.starts_with("\xfe\xff");
  std::string text = is_utf16 ? from_utf16(bytes, path) : std::string(bytes);
  unify_line_ends(text);
  check_utf8(text, path);
  return text;
}

int64_t line_at(std::string_view text, size_t offset) { return 1 + std::ranges::count(text.substr(0, offset), '\n'); }

}  // namespace autosp
