// From a data file to documents of tokens. A text file is one document, and so is each row of a JSONL file.
#pragma once

#include <cstdint>
#include <functional>
#include <optional>
#include <vector>

#include "runtime/formats/file.h"

namespace autosp {

/// The label, or target, of a token that is not to be predicted.
constexpr int32_t kNoTarget = -100;

struct Vocabulary {
  int64_t size = 0;
  /// The model folder's tokenizer. Text is read as bytes, which would be wrong for such a model, so it is refused.
  std::optional<Path> tokenizer;
};

struct Document {
  std::vector<int32_t> tokens;
  std::vector<int32_t> labels;  ///< Unshifted: `labels[i]` is to be predicted from the tokens before `i`.
};

/// Calls `take` for each document in order. A bad row is an InputError with its line.
void read_documents(const Path& file, const Vocabulary& vocabulary, const std::function<void(const Document&)>& take);

}  // namespace autosp
