// The weights of a Hugging Face folder, in one safetensors file or in shards with an index. Files are mapped, so a
// rank that reads its own part of a tensor touches nothing else.
#pragma once

#include <map>
#include <span>
#include <string>
#include <vector>

#include "runtime/formats/safetensors.h"

namespace autosp {

class Weights {
 public:
  /// Opens and checks every shard. The index alone says which shard a tensor comes from.
  explicit Weights(const Path& folder);

  /// Fills `out` with the elements from `first` on, in row-major order. A tensor that is missing, or whose shape is not
  /// `shape`, is an InputError. Safe to call from several threads.
  void read(const std::string& name, const Shape& shape, int64_t first, std::span<float> out) const;

  std::vector<std::string> names() const;

 private:
  void open_shards();

  Path listing_;                                 // the index, or the only file
  std::map<std::string, Safetensors> files_;     // by file name
  std::map<std::string, StoredTensor> tensors_;  // views into them
};

}  // namespace autosp
