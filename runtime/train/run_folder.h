// `output.dir` over a run's life: whose it is, where the run starts, and what becomes of what is already there.
//
//   RunFolder folder(run, identity, state, restart, out);   // may refuse; changes nothing that is there
//   Trainer trainer(run, plan, weights, options, folder.checkpoint());
//   folder.begin();
//   folder.reclaim();
//   folder.save(step, executor);
//
// All processes make every call together.
#pragma once

#include <cstdio>
#include <optional>

#include "runtime/checkpoint/folder_lock.h"
#include "runtime/checkpoint/run_record.h"
#include "runtime/checkpoint/store.h"

namespace autosp::runtime {

class RunFolder {
 public:
  /// Locks the folder and, unless `restart`, finds the newest sound checkpoint. It is an InputError if the checkpoints
  /// are of another run, or are all damaged. `run` must outlive the folder.
  RunFolder(const RunFile& run, Json identity, StateShapes state, bool restart, std::FILE* out);

  /// What to resume from, or null. It is closed by `begin`.
  const Checkpoint* checkpoint() const { return checkpoint_ ? &*checkpoint_ : nullptr; }
  /// That of the newest checkpoint, or 0.
  int64_t saved_step() const { return saved_step_; }

  /// Makes the folder this run's. The outputs of any other are moved to replaced/.
  void begin();
  /// Comes before whatever creates a file. If the folder was moved or removed, it is made again, unless another run has
  /// taken its name; then this throws.
  void reclaim();
  /// Returns where the checkpoint is.
  Path save(int64_t step, Executor& executor);

  /// For a run that has taken all its steps. If not, the reason is printed.
  bool export_is_whole() const;
  void record_export();

 private:
  void find_checkpoint();
  void require_same_run(const Manifest& manifest) const;
  [[noreturn]] void refuse(const std::string& reason) const;
  void clear_for_first_step() const;
  void set_aside_foreign_files() const;
  void note(const std::string& text) const;

  const RunFile& run_;
  /// What all of this run's manifests have in common.
  Manifest manifest_;
  bool restart_;
  std::FILE* out_;
  CheckpointStore store_;
  std::optional<FolderLock> lock_;    // the leader's
  std::optional<RunRecord> earlier_;  // the leader's
  std::optional<Checkpoint> checkpoint_;
  std::vector<int64_t> damaged_;
  int64_t saved_step_ = 0;
};

}  // namespace autosp::runtime
