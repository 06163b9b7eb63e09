// A run's weights on their way in from files and out to them.
#pragma once

#include <cstdio>

#include "runtime/hub/model_folder.h"
#include "runtime/train/trainer.h"

namespace autosp::runtime {

inline Path export_folder(const RunFile& run) { return run.output.dir / "final"; }
inline Path gradients_file(const RunFile& run) { return run.output.dir / "gradients.safetensors"; }

/// What the run starts from. A wrong folder is reported now, before kernels are compiled. Remarks go to `notes`.
WeightSource initial_weights(const RunFile& run, const ModelFolder& model, const Plan& plan, std::FILE* notes);

/// The same, with the adapter that the run exported.
WeightSource adapted_weights(const RunFile& run, const ModelFolder& model, const Plan& plan, std::FILE* notes);

// All processes make these calls together, and the leader writes.

/// Made at the start of a run, so that its export does not depend on what becomes of the base model's folder.
class Exporter {
 public:
  /// `run` and `plan` must outlive it. Frozen weights come from `initial`, since a device may hold them rounded.
  Exporter(const RunFile& run, ModelFolder model, const Plan& plan, WeightSource initial);

  /// The whole model, or PEFT's adapter. An InputError if a frozen weight is not what it was at the start.
  void write(Trainer& trainer) const;

 private:
  bool adapter_alone() const { return plan_.lora && !run_.lora.merge; }

  const RunFile& run_;
  ModelFolder model_;
  const Plan& plan_;
  WeightSource initial_;
  std::vector<codegen::Weight> weights_;
  std::vector<std::string> digests_;  // of those that are frozen
};

/// The last step's, before clipping.
void save_gradients(const Path& file, const Plan& plan, Trainer& trainer);

}  // namespace autosp::runtime
