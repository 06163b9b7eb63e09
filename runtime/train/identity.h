// What makes a run the same run: a flat JSON object of run-file keys, with values as they take effect. Files count by
// what they give the run (weights, tokens), so a folder may be moved and a default may be spelt out.
//
//   {"model.hidden_size": 64, "model.from": "5be1…", "data.files": "07c4…", "optimizer.lr": 0.002, …}
//
// Checkpoints store it. So a key that is added later must be left out while it has the value that old runs implied.
#pragma once

#include <string>

#include "runtime/formats/json.h"
#include "runtime/hub/model_folder.h"
#include "runtime/train/loaded_model.h"

namespace autosp::runtime {

/// All processes call it together, and share the reading of the base model.
Json identify_run(const RunFile& run, const ModelFolder& model, const Plan& plan, const WeightSource& initial,
                  const Dataset& data);

/// Of its values as floats, so it makes no difference how they are stored.
std::string digest_of_weight(const codegen::Weight& weight, const WeightSource& source);

/// "optimizer.lr was 0.002 and is now 0.001; data.files gives other tokens …". Empty for the same run.
std::string describe_changes(const Json& before, const Json& now);

}  // namespace autosp::runtime
