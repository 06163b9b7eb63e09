// Checkpoints of a run whose ranks are in several processes.
#include <chrono>
#include <csignal>
#include <thread>

#include <fmt/format.h>

#include "tests/cluster/cases/job.h"
#include "tests/support/catch.h"
#include "tests/support/tiny_run.h"

using namespace autosp;
using namespace autosp::testing;

namespace {

const std::string kFourRanks = "--hardware.ranks=4 --plan.sequence=2 --optimizer.schedule=constant ";

std::string command(const std::string& arguments) {
  return autosp_run("tiny.toml --output.dir=out " + kFourRanks + arguments);
}

}  // namespace

TEST_CASE("cluster: a signal to one process saves all, and the run resumes without mpirun") {
  const TinyRun tiny;
  Job job(tiny, times(2, command("--training.steps=100000000")));
  job.wait_until([&] { return tiny.steps_logged() > 0; });
  job.signal(1, SIGTERM);
  const Job::Outcome stopped = job.wait();
  REQUIRE(stopped.status == 128 + SIGTERM);
  CHECK(count_in(stopped.out, "stop   on SIGTERM") == 1);
  const int64_t step = tiny.steps_logged();
  CHECK(names_in(tiny.checkpoint(step)).size() == 5);

  const std::string run = fmt::format("{} --training.steps={} ", kFourRanks, step + 2);
  CHECK_THAT(tiny.train(run), mentions(fmt::format("checkpoint of step {}", step)));
  tiny.train(run + "--output.dir=whole");
  check_same_bits(tiny / "out", tiny / "whole");
}

TEST_CASE("cluster: a signal to one process saves all at once, in a step of minutes") {
  const TinyRun tiny;
  tiny.make_second_step_long();
  const std::string run = "--hardware.ranks=2 --plan.sequence=2 --plan.ring=2 ";
  Job job(tiny, times(2, autosp_run("tiny.toml --output.dir=out " + run)));
  job.wait_until([&] { return tiny.steps_logged() > 0; });
  std::this_thread::sleep_for(std::chrono::seconds(3));
  const auto sent = std::chrono::steady_clock::now();
  job.signal(1, SIGTERM);
  const Job::Outcome stopped = job.wait();
  REQUIRE(stopped.status == 128 + SIGTERM);
  CHECK(std::chrono::steady_clock::now() - sent < std::chrono::seconds(60));
  CHECK(count_in(stopped.out, "stop   on SIGTERM after step 1;") == 1);
  CHECK(count_in(stopped.errors, "the run failed") == 0);

  tiny.train(run + "--training.steps=1");
  tiny.train(run + "--training.steps=1 --output.dir=whole");
  check_same_bits(tiny / "out", tiny / "whole");
}

TEST_CASE("cluster: processes resume what one saved, and pass over damage that only one of them sees") {
  const TinyRun tiny;
  const bool adapter = GENERATE(false, true);
  std::string run;
  if (adapter) {
    tiny.write("tiny.toml", contents_of(checkpoint_fixtures() / "lora.toml"));
    run = fmt::format("--model.from='{}' --lora.merge=true", (source_dir() / "tests/reference/models/llama").string());
  }
  tiny.train_and_go_back(3, kFourRanks + run);
  resize_file(tiny.checkpoint(3) / "rank-00003.safetensors", 100);
  const Job::Outcome outcome = Job(tiny, times(2, command(run))).wait();
  REQUIRE(outcome.status == 0);
  CHECK(count_in(outcome.errors, "step 3 is damaged") == 1);
  CHECK(count_in(outcome.out, "checkpoint of step 2") == 1);
  CHECK(count_in(outcome.out, "\x1b") == 0);
  check_same_bits(tiny / "out", tiny / "whole");
}

TEST_CASE("cluster: a disk that is full for one process is one message") {
  const TinyRun tiny;
  const std::string run = command("--output.checkpoint_every=4");
  const auto fail = [&](const std::vector<std::string>& commands, const std::string& message) {
    const Job::Outcome outcome = Job(tiny, commands).wait();
    CHECK(outcome.status == 1);
    CHECK(count_in(outcome.errors, message) == 1);
    CHECK(names_in(tiny / "out/checkpoints").empty());
    CHECK_FALSE(exists(tiny / "out/final"));
  };
  tiny.train(kFourRanks + "--output.dir=whole");  // fills the caches, which the limit would hinder
  const auto limited = [&](const std::string& name, const std::string& text) {
    return "sh " + tiny.write(name, "ulimit -f 8 && exec " + text).string();
  };
  fail({run, limited("saves.sh", run)}, "the checkpoint of step 4 was not saved");
  fail({limited("exports.sh", command("--output.checkpoint_minutes=false")),
        command("--output.checkpoint_minutes=false")},
       "model.safetensors: cannot write");
}
