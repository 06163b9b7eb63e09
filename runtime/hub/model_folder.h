// The model that a run starts from: a Hugging Face folder under the run file's [model] keys, or those keys alone.
//
//   const ModelFolder model(run);
//   Config config = model.config();      // trace the model with it, then
//   model.reject_unread(config);
//   const Weights weights(*run.model.from);
//   model.save(run.output.dir / "final", run.output.dtype, shapes, fill);
#pragma once

#include <functional>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include <autosp/config.h>

#include "runtime/config/run_file.h"

namespace autosp {

struct NamedShape {
  std::string name;
  Shape shape;
};

/// Fills `values` with the whole of the tensor at `index` in the list.
using TensorSource = std::function<void(size_t index, std::span<float> values)>;

/// Writes a safetensors file, holding one tensor in memory at a time. `dtype` is f32 or bf16.
void save_tensors(const Path& file, DType dtype, const std::vector<NamedShape>& tensors, const TensorSource& source);

class ModelFolder {
 public:
  /// Reads config.json and no weights.
  explicit ModelFolder(const RunFile& run);

  /// However they were spelt, RoPE's settings arrive as transformers 5 has them: `rope_parameters.rope_theta`,
  /// `rope_parameters.rope_type`, `rope_parameters.factor` and so on.
  Config config() const;

  /// Refuses a [model] key that the traced model did not read and that means nothing to the export either.
  void reject_unread(const Config& config) const;

  /// The folder's tokenizer file, if it has one.
  std::optional<Path> tokenizer() const;

  /// Writes a folder that transformers 4 and 5 load, and only then replaces whatever was at `folder`.
  void save(const Path& folder, DType dtype, const std::vector<NamedShape>& tensors, const TensorSource& source) const;

 private:
  std::optional<Path> from_;
  std::string origin_;
  std::string stored_json_;  // config.json
  std::vector<RunFile::Model::Override> overrides_;
};

}  // namespace autosp
