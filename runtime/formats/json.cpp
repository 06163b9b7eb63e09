#include "runtime/formats/json.h"

#include <set>
#include <vector>

#include "dsl/support/check.h"
#include "runtime/formats/text.h"

namespace autosp {
namespace {

/// Copying and printing a value recurse. Real files nest less than ten deep.
constexpr int kDeepestNesting = 100;
constexpr size_t kLongestQuote = 60;

/// The library's message without its own code and position, nor its quote of the input, which may be of any length.
std::string_view cause_of(const Json::exception& error) {
  std::string_view cause = error.what();
  const size_t dash = cause.find(" - ");
  cause.remove_prefix(dash != std::string_view::npos ? dash + 3 : cause.find("] ") + 2);
  return cause.substr(0, cause.find("; last read"));
}

}  // namespace

Json parse_json(std::string_view text, const Path& file, int64_t first_line) {
  // The library reports a position with syntax errors only.
  const bool is_one_line = text.find('\n') == std::string_view::npos;
  const auto place = [&] { return is_one_line ? fmt::format("{}:{}", file.string(), first_line) : file.string(); };
  std::vector<std::set<std::string>> keys;  // of each open object
  const auto inspect = [&](int depth, Json::parse_event_t event, const Json& value) {
    if (depth > kDeepestNesting) input_error("{}: JSON is nested more than {} deep", place(), kDeepestNesting);
    if (event == Json::parse_event_t::object_start) keys.emplace_back();
    if (event == Json::parse_event_t::object_end) keys.pop_back();
    if (event == Json::parse_event_t::key && !keys.back().insert(value.get<std::string>()).second) {
      input_error("{}: the key {} occurs twice in one object", place(), describe(value));
    }
    return true;
  };
  try {
    return Json::parse(text, inspect);
  } catch (const Json::parse_error& error) {
    const std::string_view before = text.substr(0, error.byte - 1);
    const size_t column = before.size() - (before.rfind('\n') + 1) + 1;
    input_error("{}:{}:{}: not valid JSON: {}", file.string(), first_line - 1 + line_at(text, before.size()), column,
                cause_of(error));
  } catch (const Json::out_of_range&) {
    input_error("{}: not valid JSON: a number is too large", place());
  }
}

Json read_json(const Path& file) {
  Json value = parse_json(read_text(file), file);
  if (!value.is_object()) input_error("{}: expected a JSON object, found {}", file.string(), describe(value));
  return value;
}

std::string describe(const Json& value) {
  if (value.is_array()) return "a list";
  if (value.is_object()) return "an object";
  const std::string written = value.dump(-1, ' ', false, Json::error_handler_t::replace);
  return written.size() > kLongestQuote ? "a long string" : written;
}

}  // namespace autosp
