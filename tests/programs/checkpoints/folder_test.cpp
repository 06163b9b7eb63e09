// What a run does to the files that it finds, and what it does when they change under it.
#include <fstream>

#include <fmt/format.h>

#include "tests/support/catch.h"
#include "tests/support/tiny_run.h"

using namespace autosp;
using namespace autosp::testing;

namespace {

namespace fs = std::filesystem;

/// Their lines overfill a Brake.
const std::string kManySteps = "--training.steps=150 ";

/// A run of kManySteps that has taken a step, and cannot end before `finish`.
class HeldRun {
 public:
  HeldRun(const TinyRun& tiny, const std::string& arguments) : brake_(tiny), process_(tiny, kManySteps + arguments) {
    wait_until([&] { return exists(tiny / "out/metrics.jsonl") && !is_empty(tiny / "out/metrics.jsonl"); });
  }

  int finish() {
    wait_until([&] {
      brake_.release();
      return process_.status().has_value();
    });
    return process_.wait();
  }

 private:
  Brake brake_;
  Process process_;
};

}  // namespace

TEST_CASE("checkpoints: a finished run that asked for none gives way to another, and is kept") {
  const TinyRun tiny;
  tiny.write("out/checkpoints/mine/notes.txt", "not AutoSP's");
  tiny.train();
  const std::string first = snapshot(tiny / "out/final");
  CHECK_THAT(tiny.train("--training.seed=8"), mentions("(training.seed was 7 and is now 8) are now in out/replaced/1"));
  CHECK(snapshot(tiny / "out/replaced/1/final") == first);
  CHECK(steps_in(tiny / "out/replaced/1").size() == 8);
  CHECK(exists(tiny / "out/replaced/1/checkpoints/step-00000008"));

  // As an earlier release left it; and the run starts from the export that it is about to replace.
  remove(tiny / "out/run.json");
  remove_all(tiny.checkpoint(8));
  const std::string second = snapshot(tiny / "out/final");
  CHECK_THAT(tiny.train("--model.from=out/final"), mentions("a run of unknown settings are now in out/replaced/2"));
  CHECK(snapshot(tiny / "out/replaced/2/final") == second);
  CHECK(snapshot(tiny / "out/final") != second);
  CHECK(exists(tiny / "out/checkpoints/mine/notes.txt"));
}

TEST_CASE("checkpoints: a link to a disk that is missing does not start the run afresh") {
  const TinyRun tiny;
  tiny.write("out/final", "not AutoSP's");
  create_directory(tiny / "scratch");
  fs::create_directory_symlink(tiny / "scratch", tiny / "out/checkpoints");
  tiny.train("--output.checkpoint_every=8");
  CHECK(contents_of(tiny / "out/replaced/1/final") == "not AutoSP's");

  fs::rename(tiny / "scratch", tiny / "unmounted");
  const Outcome outcome = tiny.run();
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.errors, mentions("out/checkpoints is neither a folder nor a link to one"));
  fs::rename(tiny / "unmounted", tiny / "scratch");
  CHECK_THAT(tiny.train(), mentions("has finished its 8 steps"));
}

TEST_CASE("checkpoints: another run's export is kept, even if a crash left it under its second name") {
  const TinyRun tiny;
  tiny.train();
  const std::string first = snapshot(tiny / "out/final");
  fs::rename(tiny / "out/final", tiny / "out/final.earlier");
  tiny.train("--training.seed=8");
  CHECK(snapshot(tiny / "out/replaced/1/final.earlier") == first);
}

TEST_CASE("checkpoints: data that lies where the run writes is refused") {
  const auto [key, file] = GENERATE(table<std::string, std::string>({
      {"eval.files", "out/eval.jsonl"},
      {"data.files", "out/final/rows.jsonl"},
  }));
  const TinyRun tiny;
  tiny.write(file, contents_of(tiny / "rows.jsonl"));
  const std::string before = snapshot(tiny / "out");
  const Outcome outcome = tiny.run(fmt::format("--{}={}", key, file));
  CHECK(outcome.status == 2);
  CHECK_THAT(outcome.errors, mentions(key) && mentions("which would destroy"));
  CHECK(snapshot(tiny / "out") == before);
  tiny.train("--output.dir=.");
}

TEST_CASE("checkpoints: a user's file that has the name of a log or of the record is kept") {
  const std::string name = GENERATE("eval.jsonl", "metrics.jsonl", "run.json");
  const std::string text = GENERATE("{\"text\": \"mine\"}\n", "mine");
  const TinyRun tiny;
  tiny.train_and_go_back(3);
  tiny.write("out/" + name, text);
  CHECK_THAT(tiny.train(), mentions("checkpoint of step 3") && mentions(name + " is not of this run"));
  CHECK(contents_of(tiny / "out/replaced/1" / name) == text);
}

TEST_CASE("checkpoints: a run whose folder is moved makes it again, unless another run has") {
  const TinyRun tiny;
  const std::string next_write = GENERATE("--output.checkpoint_every=150", "--eval.files=held-out.jsonl", "");
  HeldRun held(tiny, next_write);
  fs::rename(tiny / "out", tiny / "moved");
  SECTION("nobody has") {
    CHECK(held.finish() == 0);
    tiny.train(kManySteps + "--output.dir=whole");
    CHECK(snapshot(tiny / "out/final") == snapshot(tiny / "whole/final"));
  }
  SECTION("another run has") {
    tiny.train("--training.seed=8");
    const std::string theirs = snapshot(tiny / "out");
    CHECK(held.finish() == 2);
    CHECK_THAT(contents_of(tiny / "live-errors.txt"), mentions("another run now has its name"));
    CHECK(snapshot(tiny / "out") == theirs);
  }
}

TEST_CASE("checkpoints: the export is of the base model as it was at the start") {
  const TinyRun tiny;
  tiny.write("tiny.toml", contents_of(checkpoint_fixtures() / "lora.toml"));
  fs::copy(source_dir() / "tests/reference/models/llama", tiny / "base");
  tiny.write("base/special_tokens_map.json", "{}");
  const std::string run = "--model.from=base --lora.merge=true ";
  tiny.train(run + kManySteps + "--output.dir=whole");

  HeldRun held(tiny, run);
  SECTION("if its folder is gone") {
    fs::remove_all(tiny / "base");
    CHECK(held.finish() == 0);
  }
  SECTION("or there is none, if its weights were overwritten, and then no step is lost") {
    const auto flip_weight = [&] {
      std::fstream file(tiny / "base/model.safetensors", std::ios::in | std::ios::out | std::ios::binary);
      const int byte = file.seekg(-2, std::ios::end).get();
      file.seekp(-2, std::ios::end).put(static_cast<char>(byte ^ 1));
    };
    flip_weight();
    CHECK(held.finish() == 2);
    CHECK_THAT(contents_of(tiny / "live-errors.txt"), mentions("was overwritten during the run"));
    CHECK_FALSE(exists(tiny / "out/final"));
    flip_weight();
    CHECK_THAT(tiny.train(run + kManySteps), mentions("checkpoint of step 150"));
  }
  SECTION("or cut short") {
    const std::string weights = contents_of(tiny / "base/model.safetensors");
    resize_file(tiny / "base/model.safetensors", 100);
    CHECK(held.finish() == 2);
    CHECK_THAT(contents_of(tiny / "live-errors.txt"), mentions("model.safetensors: it was cut short"));
    tiny.write("base/model.safetensors", weights);
    CHECK_THAT(tiny.train(run + kManySteps), mentions("checkpoint of step 150"));
  }
  CHECK(snapshot(tiny / "out/final") == snapshot(tiny / "whole/final"));
}
