// The run's data as an endless list of sequences, of which step s takes the s-th `global_batch_size`. Documents are cut
// and packed once; shuffling gives each epoch its own order of the sequences. Ranks play no part.
//
// The documents [1, 2, 3] and [4, 5], packed into a sequence of 7:
//
//   tokens      1  2  3  4  5  0  0
//   targets     2  3  -  5  -  -  -
//   positions   0  1  2  0  1  0  0
#pragma once

#include <cstdint>
#include <vector>

#include "runtime/config/run_file.h"
#include "runtime/data/documents.h"

namespace autosp {

/// Each array is [global_batch_size, seq_len].
struct Batch {
  std::vector<int32_t> tokens;
  std::vector<int32_t> targets;    ///< Already shifted: what the token at the same index predicts, or kNoTarget.
  std::vector<int32_t> positions;  ///< 0 starts a document. Each padding token is a document of its own.
  int64_t target_count = 0;        ///< May be 0 in a step, though not over an epoch.
};

class Dataset {
 public:
  /// Reads and checks all of [data]. Also uses `seq_len`, `global_batch_size` and `seed` of [training].
  Dataset(const RunFile& run, const Vocabulary& vocabulary);

  /// `step` counts from 1. The result depends on nothing else.
  Batch batch(int64_t step) const;

  /// In one epoch.
  int64_t document_count() const { return std::ssize(documents_); }
  int64_t sequence_count() const { return std::ssize(sequences_); }
  int64_t token_count() const { return std::ssize(tokens_); }

 private:
  /// A stretch of `tokens_` and `targets_`.
  struct Span {
    int64_t begin;
    int64_t length;
  };

  void add(const Document& document);
  void pack(bool share_sequences);

  int64_t seq_len_;
  int64_t batch_size_;
  uint64_t seed_;
  bool shuffle_;
  std::vector<int32_t> tokens_;
  std::vector<int32_t> targets_;
  std::vector<Span> documents_;
  std::vector<std::vector<Span>> sequences_;
};

}  // namespace autosp
