#include "runtime/data/dataset.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "dsl/support/check.h"
#include "runtime/data/glob.h"
#include "runtime/data/shuffle.h"

namespace autosp {
namespace {

std::vector<Path> data_files(const RunFile& run) {
  if (run.data.files.empty()) run.reject("data.files", "missing; training needs data, such as [\"books/*.txt\"]");
  std::vector<Path> files;
  for (const std::string& pattern : run.data.files) {
    const std::vector<Path> matches = match_files(run.data.folder, pattern);
    const Path whole = run.data.folder / pattern;
    if (std::error_code ignored; matches.empty() && is_directory(whole, ignored)) {
      run.reject("data.files", fmt::format("\"{}\" is a folder; for all the files in it write \"{}\"", pattern,
                                           (Path(pattern) / "**").string()));
    }
    if (matches.empty()) {
      run.reject("data.files", fmt::format("no file matches {}", absolute(whole).lexically_normal().string()));
    }
    files.insert(files.end(), matches.begin(), matches.end());
  }
  return files;
}

bool is_target(int32_t target) { return target != kNoTarget; }

}  // namespace

Dataset::Dataset(const RunFile& run, const Vocabulary& vocabulary)
    : seq_len_(run.training.seq_len),
      batch_size_(run.training.global_batch_size),
      seed_(mix_hash(0, run.training.seed)),
      shuffle_(run.data.shuffle) {
  for (const Path& file : data_files(run)) {
    read_documents(file, vocabulary, [this](const Document& document) { add(document); });
  }
  if (tokens_.empty()) run.reject("data.files", "the data is empty");
  if (std::ranges::none_of(targets_, is_target)) {
    run.reject("data.files",
               "the data has no target token: every label is -100 or belongs to a document's first token");
  }
  pack(run.data.packing);
}

void Dataset::add(const Document& document) {
  for (int64_t first = 0; first < std::ssize(document.tokens); first += seq_len_) {
    const int64_t end = std::min(first + seq_len_, std::ssize(document.tokens));
    documents_.push_back({std::ssize(tokens_), end - first});
    tokens_.insert(tokens_.end(), document.tokens.begin() + first, document.tokens.begin() + end);
    targets_.insert(targets_.end(), document.labels.begin() + first + 1, document.labels.begin() + end);
    targets_.push_back(kNoTarget);
  }
}

// A document joins the fullest open sequence that has room for it. To keep the order, only the last one stays open.
void Dataset::pack(bool share_sequences) {
  std::multimap<int64_t, size_t> open;  // by room left
  for (int64_t i = 0; i < document_count(); ++i) {
    const Span document = documents_[shuffle_ ? shuffled_index(i, document_count(), mix_hash(seed_, 0)) : i];
    auto fit = open.lower_bound(document.length);
    if (fit == open.end()) {
      if (!shuffle_) open.clear();
      fit = open.emplace(seq_len_, sequences_.size());
      sequences_.emplace_back();
    }
    const auto [room, sequence] = *fit;
    open.erase(fit);
    sequences_[sequence].push_back(document);
    if (share_sequences) open.emplace(room - document.length, sequence);
  }
}

Batch Dataset::batch(int64_t step) const {
  ensure(step >= 1, "steps count from 1, not from {}", step);
  const size_t size = batch_size_ * seq_len_;
  Batch batch{std::vector<int32_t>(size), std::vector<int32_t>(size, kNoTarget), std::vector<int32_t>(size)};
  for (int64_t row = 0; row < batch_size_; ++row) {
    const int64_t drawn = (step - 1) * batch_size_ + row;
    const int64_t epoch = 1 + drawn / sequence_count();
    int64_t index = drawn % sequence_count();
    if (shuffle_) index = shuffled_index(index, sequence_count(), mix_hash(seed_, epoch));
    int64_t at = row * seq_len_;
    for (const auto [begin, length] : sequences_[index]) {
      std::copy_n(tokens_.begin() + begin, length, batch.tokens.begin() + at);
      std::copy_n(targets_.begin() + begin, length, batch.targets.begin() + at);
      std::iota(batch.positions.begin() + at, batch.positions.begin() + at + length, 0);
      at += length;
    }
  }
  batch.target_count = std::ranges::count_if(batch.targets, is_target);
  return batch;
}

}  // namespace autosp
