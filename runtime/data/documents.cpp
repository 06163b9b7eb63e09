#include "runtime/data/documents.h"

#include <algorithm>
#include <array>
#include <cctype>

#include <fmt/ranges.h>

#include "dsl/support/check.h"
#include "runtime/formats/json.h"
#include "runtime/formats/text.h"

namespace autosp {
namespace {

constexpr int64_t kByteValues = 256;
constexpr std::array kRowExtensions{".jsonl", ".ndjson", ".json"};
constexpr std::array kPackedExtensions{".zst", ".gz", ".xz", ".bz2", ".zip", ".parquet", ".arrow", ".pdf"};

/// Columns by which other tools hide tokens or divide a row. To skip them like any other would train on wrong targets.
constexpr std::array kMaskColumns{"attention_mask", "loss_mask", "completion_mask", "assistant_masks"};
constexpr std::array kBoundaryColumns{"position_ids", "seq_lengths"};

Document from_text(std::string_view text, const Vocabulary& vocabulary, const std::string& place) {
  if (vocabulary.tokenizer) {
    input_error("{}: this is text, and the model's tokenizer ({}) is not supported; give JSONL rows of \"input_ids\"",
                place, vocabulary.tokenizer->string());
  }
  if (vocabulary.size < kByteValues) {
    input_error("{}: text is read as bytes, which needs a vocab_size of at least {}, but the model's is {}", place,
                kByteValues, vocabulary.size);
  }
  std::vector<int32_t> tokens(text.size());
  std::ranges::transform(text, tokens.begin(), [](char byte) { return static_cast<uint8_t>(byte); });
  return {tokens, tokens};
}

bool has(const Json& row, const char* key) { return row.contains(key) && !row[key].is_null(); }

std::vector<int32_t> read_ids(const Json& row, const std::string& key, int64_t vocab_size, const std::string& place) {
  const Json& list = row[key];
  if (!list.is_array()) input_error("{}: {} is {}; expected a list of token ids", place, key, describe(list));
  const bool may_hide = key == "labels";
  std::vector<int32_t> ids;
  ids.reserve(list.size());
  for (const Json& id : list) {
    if (!id.is_number_integer()) {
      input_error("{}: {}[{}] is {}; expected a whole number", place, key, ids.size(), describe(id));
    }
    const bool is_valid = id.is_number_unsigned() ? id.get<uint64_t>() < static_cast<uint64_t>(vocab_size)
                                                  : may_hide && id.get<int64_t>() == kNoTarget;
    if (!is_valid) {
      input_error("{}: {}[{}] is {}, outside the vocabulary: vocab_size is {}{}", place, key, ids.size(), describe(id),
                  vocab_size, may_hide ? ", and only -100 hides a token" : "");
    }
    ids.push_back(id.get<int32_t>());
  }
  return ids;
}

void refuse_foreign_columns(const Json& row, const std::string& place) {
  for (const char* key : kMaskColumns) {
    if (has(row, key) &&
        std::any_of(row[key].begin(), row[key].end(), [](const Json& x) { return x != 1 && x != true; })) {
      input_error("{}: {} is not supported; leave padding out, and hide tokens with -100 in \"labels\"", place, key);
    }
  }
  for (const char* key : kBoundaryColumns) {
    if (has(row, key)) input_error("{}: {} is not supported; give each document a row of its own", place, key);
  }
  if (has(row, "label") && row["label"].is_array()) input_error("{}: \"label\" should be \"labels\"", place);
}

Document from_row(const Json& row, const Vocabulary& vocabulary, const std::string& place) {
  if (!row.is_object()) input_error("{}: the row is {}; expected an object, one on each line", place, describe(row));
  if (has(row, "input_ids")) {
    refuse_foreign_columns(row, place);
    Document document{.tokens = read_ids(row, "input_ids", vocabulary.size, place)};
    document.labels = has(row, "labels") ? read_ids(row, "labels", vocabulary.size, place) : document.tokens;
    if (document.labels.size() != document.tokens.size()) {
      input_error("{}: there are {} labels for {} input_ids; give one for each, unshifted", place,
                  document.labels.size(), document.tokens.size());
    }
    return document;
  }
  if (has(row, "messages")) {
    input_error(
        "{}: \"messages\" rows are not supported; apply the chat template and give \"input_ids\" and \"labels\"",
        place);
  }
  if (!row.contains("text")) {
    std::vector<std::string> keys;
    for (const auto& item : row.items()) keys.push_back(item.key());
    input_error("{}: expected \"text\" or a list of \"input_ids\"; the row's keys are {}", place, keys);
  }
  if (has(row, "labels")) input_error("{}: \"labels\" go with \"input_ids\", not with \"text\"", place);
  if (!row["text"].is_string()) input_error("{}: text is {}; expected a string", place, describe(row["text"]));
  return from_text(row["text"].get_ref<const std::string&>(), vocabulary, place);
}

bool opens_with_row(std::string_view text) {
  if (!text.starts_with('{')) return false;
  const Json row = Json::parse(text.substr(0, text.find('\n')), nullptr, false);
  return row.contains("input_ids") || row.contains("text") || row.contains("messages");
}

}  // namespace

void read_documents(const Path& file, const Vocabulary& vocabulary, const std::function<void(const Document&)>& take) {
  std::string extension = file.extension();
  std::ranges::transform(extension, extension.begin(), [](unsigned char c) { return std::tolower(c); });
  if (std::ranges::count(kPackedExtensions, extension) > 0) {
    input_error("{}: {} files are not supported; convert it to plain text or JSONL", file.string(), extension);
  }
  const std::string text = read_text(file);
  if (std::ranges::count(kRowExtensions, extension) == 0) {
    if (opens_with_row(text)) input_error("{}:1: this looks like JSONL; end its name with .jsonl", file.string());
    take(from_text(text, vocabulary, file.string()));
    return;
  }

  int64_t line = 0;
  for (size_t begin = 0, end = 0; begin < text.size(); begin = end + 1) {
    ++line;
    end = std::min(text.find('\n', begin), text.size());
    const std::string_view row = std::string_view(text).substr(begin, end - begin);
    if (row.find_first_not_of(" \t") == std::string_view::npos) continue;
    const std::string place = fmt::format("{}:{}", file.string(), line);
    if (row.starts_with('[') || row == "{") input_error("{}: expected JSONL: one whole object on each line", place);
    take(from_row(parse_json(row, file, line), vocabulary, place));
  }
}

}  // namespace autosp
