#include <fmt/format.h>

#include "dsl/support/check.h"
#include "runtime/cluster/cluster.h"
#include "runtime/commands/commands.h"
#include "runtime/formats/text.h"
#include "runtime/hub/export_folder.h"
#include "runtime/train/model_io.h"
#include "runtime/train/saved_model.h"

namespace autosp::runtime {
namespace {

/// An export takes the place of a whole folder, so that must not be one that has another use.
void require_free(const Path& folder) {
  if (!exists(folder) || (is_directory(folder) && (is_empty(folder) || exists(folder / kExportListFile)))) return;
  input_error("--out {}: it holds files that are not an export of AutoSP's; name a new or an empty folder",
              folder.string());
}

}  // namespace

void export_checkpoint(const RunFile& given, const ExportRequest& request, std::FILE* out) {
  if (request.folder.empty()) input_error("--out: name a folder");
  // Without a last slash or dot, since the draft is named after it.
  const Path folder = (weakly_canonical(absolute(request.folder)) / "").parent_path();
  Cluster::get().on_leader([&] { require_free(folder); });
  RunFile run = given;
  const std::optional<Checkpoint> checkpoint =
      request.step ? checkpoint_of(run, *request.step) : newest_checkpoint(run);
  if (!checkpoint) run.reject("output.dir", checkpoints_folder(run).string() + " holds no checkpoint to export");
  // As it was trained, although this machine may have no GPU.
  const Json& trained = checkpoint->manifest().identity;
  run.training.dtype = trained.value("training.dtype", Json()) == "bfloat16" ? DType::bf16 : DType::f32;

  const ModelFolder model(run);
  const Config config = model.config();
  const Plan plan = make_plan(run, config);
  model.reject_unread(config);
  if (model.exports_adapter() && model.adapter_note()) fmt::print(out, "note   {}\n", *model.adapter_note());
  Exporter(run, model, plan, saved_weights(run, model, plan, *checkpoint, out)).write(*checkpoint, folder);
  fmt::print(out, "saved  {}, from the checkpoint of step {}\n", printable(request.folder.string()),
             checkpoint->manifest().step);
}

}  // namespace autosp::runtime
