"""Compare ZeRO-3, ring attention, Ulysses, the published AutoSP and the automatic plan, as the AutoSP paper does.

Every row is this compiler, with [plan] pinned to that method's choices; none is the method's own code. Prints Markdown
tables: the longest sequences planned for three Llama models, and bench-small really trained on two CPU ranks.
"""

import argparse
import os
import statistics
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path

from bar_chart import Bar, Section, bar_chart
from workloads import CPU_RANKS, MODELS, ROOT, SMALL, Overrides, Plan, on_cpu_ranks, plan, print_table, say, train

# As in the models' run files.
GPUS = 8
GPU_MEMORY = "74GiB"

NOTES = [
    "Every row is this compiler under that method's choices, not the method's own code.",
    "Lengths are searched in steps of 1,024 tokens. † Attention is recomputed at this length.",
]


def shared_sequence(ranks: int, ring: int, recompute: str) -> Overrides:
    return {
        "plan.sequence": ranks,
        "plan.ring": ring,
        "plan.zero": 1,
        "plan.recompute": recompute,
        "plan.tiling": "false",
    }


def sequence_each(ranks: int) -> Overrides:
    return {**shared_sequence(1, 1, "none"), "plan.zero": 3, "training.global_batch_size": ranks}


# What each pins, for a number of ranks.
METHODS: dict[str, Callable[[int], Overrides]] = {
    "ZeRO-3": sequence_each,
    "Ring": lambda ranks: shared_sequence(ranks, ranks, "none"),
    "Ulysses": lambda ranks: shared_sequence(ranks, 1, "none"),
    "AutoSP": lambda ranks: shared_sequence(ranks, 1, "sequence-aware"),
    "Automatic": lambda ranks: {},
}


@dataclass(frozen=True)
class Trained:
    common_step: Bar
    longest: Bar
    longest_step: str


def length_of(longest: Plan) -> Bar:
    mark = " †" if longest.attention_recomputed else ""
    return Bar(longest.seq_len, f"{longest.seq_len:,}{mark}") if longest.fits else Bar(0, f"under {longest.seq_len:,}")


def plan_lengths(models: list[str]) -> Section:
    def search(model: str, method: str) -> Bar:
        say(f"planning {model}: {method}")
        hardware: Overrides = {"hardware.ranks": GPUS, "hardware.memory": GPU_MEMORY}
        return length_of(plan(MODELS[model], {**hardware, **METHODS[method](GPUS)}, longest=True))

    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as pool:
        searches = {model: [pool.submit(search, model, method) for method in METHODS] for model in models}
    return Section(
        f"Planned, not run: the longest sequence on {GPUS} GPUs of {GPU_MEMORY}, in tokens",
        {MODELS[model]: [each.result() for each in column] for model, column in searches.items()},
    )


def train_method(method: str, memory: str, common_length: int, steps: int) -> Trained:
    run = {**on_cpu_ranks(memory), **METHODS[method](CPU_RANKS)}
    # ZeRO-3 needs a sequence for each rank, so every method is timed on that many.
    common = run | {"training.seq_len": common_length, "training.global_batch_size": CPU_RANKS}
    common_step = Bar(0, "does not fit")
    if plan(SMALL, common).fits:
        say(f"training {method} at {common_length:,} tokens")
        seconds = statistics.median(train(SMALL, common | {"training.steps": steps + 1}).step_s[1:])
        common_step = Bar(seconds, f"{seconds:.3f} s")

    longest = plan(SMALL, run, longest=True)
    if not longest.fits:
        return Trained(common_step, length_of(longest), "")
    say(f"training {method} at its longest, {longest.seq_len:,} tokens")
    training = train(SMALL, run | {"training.seq_len": longest.seq_len, "training.steps": 1})
    return Trained(common_step, length_of(longest), f"{training.step_s[0]:.1f} s, {training.peak_mib:,.0f} MiB")


def print_section(section: Section, more_columns: dict[str, list[str]]) -> None:
    columns = {title: [bar.label for bar in bars] for title, bars in section.panels.items()} | more_columns
    rows = ([method, *(column[row] for column in columns.values())] for row, method in enumerate(METHODS))
    print_table(f"{section.heading}.", ["Choices", *columns], rows)


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare_methods", description=__doc__)
    parser.add_argument("--svg", type=Path, default=ROOT / "build/methods.svg", help="default: build/methods.svg")
    parser.add_argument("--models", nargs="*", choices=MODELS, default=list(MODELS), help="to plan (default: all)")
    parser.add_argument("--memory", default="256MiB", help="for each CPU rank (default: %(default)s)")
    parser.add_argument("--seq-len", type=int, default=1024, help="at which all are timed (default: %(default)s)")
    parser.add_argument("--steps", type=int, default=5, help="timed, after one that is not (default: %(default)s)")
    options = parser.parse_args()
    if options.steps < 1:
        parser.error("--steps must be at least 1")
    if not options.svg.parent.is_dir():
        parser.error(f"--svg: there is no folder {options.svg.parent}")

    sections = []
    if options.models:
        sections.append(plan_lengths(options.models))
        print_section(sections[-1], {})

    trained = [train_method(method, options.memory, options.seq_len, options.steps) for method in METHODS]
    panels = {
        f"Step of {CPU_RANKS} x {options.seq_len:,} tokens, median of {options.steps}": [
            each.common_step for each in trained
        ],
        "Longest sequence trained": [each.longest for each in trained],
    }
    sections.append(Section(f"Measured: {SMALL} on {CPU_RANKS} CPU ranks of 1 thread and {options.memory}", panels))
    print_section(sections[-1], {"That step, and the process's peak memory": [each.longest_step for each in trained]})
    print(*NOTES, sep="\n")

    options.svg.write_text(bar_chart("Ways to train on long sequences", list(METHODS), sections, NOTES), "utf-8")
    say(f"wrote {options.svg}")


if __name__ == "__main__":
    main()
