#include "runtime/hub/weights.h"

#include <fmt/ranges.h>

#include "dsl/support/check.h"
#include "runtime/formats/json.h"

namespace autosp {

namespace fs = std::filesystem;

Weights::Weights(const Path& folder) {
  // transformers looks in the same order.
  const Path single = folder / "model.safetensors";
  const Path index = folder / "model.safetensors.index.json";
  if (fs::exists(single)) {
    listing_ = single;
    tensors_ = files_.try_emplace(single.filename(), single).first->second.tensors();
  } else if (fs::exists(index)) {
    listing_ = index;
    open_shards();
  } else if (fs::exists(folder / "pytorch_model.bin") || fs::exists(folder / "pytorch_model.bin.index.json")) {
    input_error("{}: the weights are pickled PyTorch files, which are not supported; convert them to safetensors",
                folder.string());
  } else {
    input_error("{}: there is no {} or {}; to train from scratch, set model.init = \"random\"", folder.string(),
                single.filename().string(), index.filename().string());
  }
}

void Weights::open_shards() {
  const Json shard_of = read_json(listing_).value("weight_map", Json());
  if (!shard_of.is_object()) input_error("{}: weight_map: expected an object", listing_.string());
  for (const auto& [name, entry] : shard_of.items()) {
    const std::string shard = entry.is_string() ? entry.get<std::string>() : "";
    if (shard.empty() || shard.find('/') != std::string::npos) {
      input_error("{}: {} = {}: expected the name of a file in this folder", listing_.string(), name, describe(entry));
    }
    const Path file = listing_.parent_path() / shard;
    if (!fs::exists(file)) input_error("{}: the shard {}, which holds {}, is missing", listing_.string(), shard, name);
    tensors_.emplace(name, files_.try_emplace(shard, file).first->second.at(name));
  }
}

std::vector<std::string> Weights::names() const {
  std::vector<std::string> all;
  all.reserve(tensors_.size());
  for (const auto& [name, tensor] : tensors_) all.push_back(name);
  return all;
}

void Weights::read(const std::string& name, const Shape& shape, int64_t first, std::span<float> out) const {
  const auto found = tensors_.find(name);
  if (found == tensors_.end()) {
    input_error("{}: there is no tensor \"{}\", which the model needs as it is configured", listing_.string(), name);
  }
  const StoredTensor& tensor = found->second;
  if (tensor.shape != shape) {
    input_error("{}: tensor \"{}\" is {}, but config.json and [model] make it {}", tensor.file.string(), name,
                tensor.shape, shape);
  }
  tensor.read_floats(first, out);
}

}  // namespace autosp
