#pragma once

#include <string>

#include <autosp/model.h>

#include "dsl/graph/graph.h"

namespace autosp {

/// The names of a traced model's inputs and result.
namespace names {
inline const std::string kTokens = "tokens";
inline const std::string kLabels = "labels";
inline const std::string kPositions = "positions";
/// One over the number of labels in the step.
inline const std::string kLossScale = "loss_scale";
inline const std::string kLoss = "loss";
}  // namespace names

struct StepShape {
  int64_t batch = 1;
  int64_t length = 1;
  DType dtype = DType::f32;
};

struct TracedModel {
  /// From the inputs and weights to the step's mean loss.
  Graph graph;
  // What the logits and the embedding tables have room for.
  int64_t vocabulary = 0;
  int64_t longest_document = INT64_MAX;
};

/// The architecture that `config` names as its `model_type`.
Model find_architecture(const Config& config);

TracedModel trace_model(Model model, const Config& config, const StepShape& shape);

}  // namespace autosp
