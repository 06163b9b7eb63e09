#include "runtime/train/run_folder.h"

#include <algorithm>
#include <functional>
#include <map>
#include <stdexcept>

#include <fmt/format.h>

#include "runtime/cluster/cluster.h"
#include "runtime/data/glob.h"
#include "runtime/formats/counted.h"
#include "runtime/formats/durable.h"
#include "runtime/formats/text.h"
#include "runtime/train/identity.h"
#include "runtime/train/model_io.h"

namespace autosp::runtime {
namespace {

namespace fs = std::filesystem;

/// What a run leaves, and nothing else that may be in its folder. Checkpoints come first and the record last, so that
/// neither is left without the logs if they are moved in this order.
std::vector<Path> outputs_of(const RunFile& run, const CheckpointStore& store) {
  const Path& folder = run.output.dir;
  std::vector<Path> outputs = store.entries();
  for (const Path& log : MetricsLog::files_in(folder)) outputs.push_back(log);
  for (const Path& other : {export_folder(run), earlier_folder(export_folder(run)), gradients_file(run),
                            folder / "trace.json", folder / kRunRecordFile}) {
    if (exists(other)) outputs.push_back(other);
  }
  return outputs;
}

void refuse_data_among(const std::vector<Path>& outputs, const RunFile& run, const RunFile::Files& data,
                       const char* key) {
  for (const std::string& pattern : data.files) {
    for (const Path& file : match_files(data.folder, pattern)) {
      const Path real = fs::canonical(file);
      for (const Path& output : outputs) {
        if (*real.lexically_relative(fs::weakly_canonical(output)).begin() == "..") continue;
        run.reject(key,
                   fmt::format("the run writes {}, which would destroy {}. Move the data, or choose another output.dir",
                               output.string(), file.lexically_normal().string()));
      }
    }
  }
}

/// Moves them to the first free one of replaced/1, replaced/2 and so on.
Path set_aside(const RunFile& run, const std::vector<Path>& outputs) {
  Path aside;
  for (int number = 1; aside.empty() || exists(aside); ++number) {
    aside = run.output.dir / "replaced" / std::to_string(number);
  }
  for (const Path& output : outputs) {
    const Path target = aside / output.lexically_relative(run.output.dir);
    create_durable_folder(target.parent_path());
    std::error_code error;
    if (run.model.from && equivalent(*run.model.from, output, error)) {
      // The run starts from this export, so it must also stay where it is.
      fs::copy(output, target, fs::copy_options::recursive | fs::copy_options::create_hard_links, error);
      if (error) fs::copy(output, target, fs::copy_options::recursive | fs::copy_options::skip_existing);
    } else {
      fs::rename(output, target, error);
      if (error) {
        run.reject("output.dir", fmt::format("cannot move {} to {}: {}. Move or delete it, and start again",
                                             output.string(), target.string(), error.message()));
      }
      sync_to_disk(output.parent_path());
    }
  }
  return aside;
}

}  // namespace

RunFolder::RunFolder(const RunFile& run, Json identity, StateShapes state, bool restart, std::FILE* out)
    : run_(run),
      manifest_{.steps = run.training.steps, .identity = std::move(identity), .tensors = std::move(state)},
      restart_(restart),
      out_(out),
      store_(run.output.dir / "checkpoints") {
  std::map<std::string, std::string> values;
  for (const auto& entry : manifest_.identity.items()) values[entry.key()] = entry.value().dump();
  Cluster::get().require_same("model and data", values);
  Cluster::get().on_leader([&] { lock_.emplace(run); });
  // A link to a disk that is not mounted must not pass for a run without checkpoints.
  Cluster::get().together([&] {
    if (std::error_code error; exists(symlink_status(store_.folder(), error)) && !is_directory(store_.folder(), error))
      run.reject("output.dir", store_.folder().string() + " is neither a folder nor a link to one; mend or remove it");
  });
  Cluster::get().on_leader([&] {
    const std::vector<Path> outputs = outputs_of(run, store_);
    refuse_data_among(outputs, run, run.data, "data.files");
    refuse_data_among(outputs, run, run.eval, "eval.files");
  });
  if (restart) return;
  Cluster::get().on_leader([&] { earlier_ = read_run_record(run.output.dir); });
  find_checkpoint();
}

void RunFolder::find_checkpoint() {
  std::vector<int64_t> steps = store_.steps();
  const auto passes = [&](const auto& check) {
    try {
      check();
      return true;
    } catch (const NewerFormat&) {
      throw;
    } catch (const InputError& error) {
      if (Cluster::get().leads()) {
        fmt::print(stderr, "warning: the checkpoint of step {} is damaged: {}\n", steps.back(),
                   printable(error.what()));
      }
      damaged_.push_back(steps.back());
      return false;
    }
  };
  for (; !steps.empty(); steps.pop_back()) {
    Manifest manifest;
    if (!passes([&] { manifest = store_.manifest_of(steps.back()); })) continue;
    require_same_run(manifest);
    if (!passes([&] { checkpoint_ = store_.open(manifest); })) continue;
    saved_step_ = manifest.step;
    if (manifest.steps != run_.training.steps && run_.optimizer.schedule != "constant") {
      note(fmt::format("the run was planned for {}; the {} schedule now goes on as that of {}",
                       counted(manifest.steps, "step"), run_.optimizer.schedule, run_.training.steps));
    }
    return;
  }
  if (!damaged_.empty())
    refuse(fmt::format("every checkpoint in {} is damaged. Restore one", store_.folder().string()));
}

void RunFolder::require_same_run(const Manifest& manifest) const {
  const std::string holds = fmt::format("{} holds a checkpoint of", run_.output.dir.string());
  if (const std::string changes = describe_changes(manifest.identity, manifest_.identity); !changes.empty()) {
    refuse(fmt::format("{} another run: {}. Undo that to resume it", holds, changes));
  }
  const auto [saved, needed] = std::ranges::mismatch(manifest.tensors, manifest_.tensors);
  if (saved != manifest.tensors.end() || needed != manifest_.tensors.end()) {
    const bool is_saved = needed == manifest_.tensors.end() || (saved != manifest.tensors.end() && *saved < *needed);
    refuse(fmt::format("{} a model with other weights, such as \"{}\". Resume it with the model's code as it was",
                       holds, (is_saved ? saved : needed)->first));
  }
  if (manifest.step > run_.training.steps) {
    refuse(fmt::format("{} step {}, and the run now has only {}. Raise training.{}", holds, manifest.step,
                       counted(run_.training.steps, "step"), run_.training.epochs ? "epochs" : "steps"));
  }
}

void RunFolder::refuse(const std::string& reason) const {
  run_.reject("output.dir", reason + ", choose another output.dir, or pass --restart to start from step 1");
}

void RunFolder::note(const std::string& text) const {
  fmt::print(out_, "note   {}\n", printable(text));
  std::fflush(out_);
}

void RunFolder::clear_for_first_step() const {
  const std::vector<Path> outputs = outputs_of(run_, store_);
  const bool has_results = std::ranges::any_of(outputs, [&](const Path& output) {
    return is_directory(output) || output == export_folder(run_) ||
           (output.extension() == ".jsonl" && !is_empty(output));
  });
  if (!has_results) return;

  std::string whose = restart_ ? "the last run" : "a run of unknown settings";
  if (earlier_) {
    std::string changes = describe_changes(earlier_->identity, manifest_.identity);
    if (changes.empty() && earlier_->steps == run_.training.steps) {
      return note("this run was started before, and has no checkpoint; it is trained again and its outputs replaced");
    }
    if (changes.empty()) changes = "it had " + counted(earlier_->steps, "step");
    whose = fmt::format("another run ({})", changes);
  }
  note(fmt::format("the outputs of {} are now in {}", whose, set_aside(run_, outputs).string()));
}

void RunFolder::set_aside_foreign_files() const {
  std::vector<Path> files = MetricsLog::files_in(run_.output.dir);
  std::erase_if(files, std::not_fn(MetricsLog::is_foreign));
  if (const Path record = run_.output.dir / kRunRecordFile; !earlier_ && exists(record)) files.push_back(record);
  if (files.empty()) return;
  const Path aside = set_aside(run_, files);
  for (const Path& file : files)
    note(fmt::format("{} is not of this run, and is now in {}", file.string(), aside.string()));
}

void RunFolder::begin() {
  checkpoint_.reset();
  Cluster::get().on_leader([&] {
    // Before the logs are cut back, or a checkpoint that became readable again would be ahead of them.
    for (const int64_t step : damaged_) store_.mark_damaged(step);
    store_.remove_unfinished();
    if (saved_step_ == 0) clear_for_first_step();
    set_aside_foreign_files();
    write_run_record(run_.output.dir, {manifest_.identity, run_.training.steps, nullptr});
  });
}

void RunFolder::reclaim() {
  Cluster::get().on_leader([&] {
    if (lock_->holds()) return;
    lock_.emplace(run_);
    const std::optional<RunRecord> found = read_run_record(run_.output.dir);
    if (found && !describe_changes(found->identity, manifest_.identity).empty()) {
      run_.reject("output.dir",
                  "the folder was moved or removed during the run, and another run now has its name. Nothing more is "
                  "written there");
    }
    write_run_record(run_.output.dir, {manifest_.identity, run_.training.steps, nullptr});
    note(run_.output.dir.string() + " or its lock was moved or removed during the run, and is made again");
  });
}

Path RunFolder::save(int64_t step, Executor& executor) {
  manifest_.step = step;
  try {
    store_.save(manifest_, executor);
  } catch (const InternalError&) {
    throw;
  } catch (const std::exception& error) {
    const std::string fallback = saved_step_ > 0 ? fmt::format(". That of step {} is intact", saved_step_) : "";
    throw std::runtime_error(
        fmt::format("the checkpoint of step {} was not saved: {}{}", step, error.what(), fallback));
  }
  saved_step_ = step;
  Cluster::get().on_leader([&] { store_.prune(run_.output.checkpoints_kept); });
  return store_.folder_of(step);
}

bool RunFolder::export_is_whole() const {
  std::optional<std::string> fault;
  Cluster::get().on_leader([&] {
    fault = fault_of_export(run_, export_folder(run_), earlier_ ? earlier_->exported : Json());
    if (fault) note(fmt::format("the run has finished, but {}; exporting again", *fault));
  });
  return !Cluster::get().any(fault.has_value());
}

void RunFolder::record_export() {
  // Without a checkpoint nothing could be done about a damaged export, so it is not read back.
  if (saved_step_ == 0) return;
  Cluster::get().on_leader([&] {
    store_.prune(run_.output.checkpoints_kept);
    write_run_record(run_.output.dir,
                     {manifest_.identity, run_.training.steps, describe_export(run_, export_folder(run_))});
  });
}

}  // namespace autosp::runtime
