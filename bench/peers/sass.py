"""Static figures of a kernel, from ptxas and nvdisasm.

The main loop is the innermost loop with the fewest instructions for each tensor-core FLOP, which for attention is the
one without masks. Each of its instructions counts once, so a spin on an mbarrier does too.
"""

import re
import subprocess
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

LOADS = {"UTMALDG", "LDGSTS"}
BULK_REDUCTIONS = {"UTMAREDG", "UBLKRED"}
ATOMICS = {"RED", "REDG", "ATOMG"}


class NoFigures(Exception):
    """A tool refused the kernel, or it has no main loop."""


@dataclass
class Instruction:
    text: str
    control: int  # From the lowest bit: stall count (4), yield (1), write and read scoreboards (3 each), wait mask (6).

    def __post_init__(self) -> None:
        words = self.text.split()
        self.name = words[1] if words[0].startswith("@") else words[0]
        self.op = self.name.split(".")[0]
        shape = re.match(r"HGMMA\.64x(\d+)x16", self.name)
        self.columns = int(shape[1]) if shape else 0


Loop = list[Instruction]


@dataclass(frozen=True)
class Resources:
    registers: int
    spilled_bytes: int
    notices: list[str]


@dataclass(frozen=True)
class Loops:
    # One iteration of a multiplying warp.
    main: Loop
    # The same iteration in the warps that only load or only store, if there are any.
    copying: list[Loop]

    def per_mflop(self, warps: int) -> float:
        return (len(self.main) * warps + sum(map(len, self.copying))) / (flop_of(self.main) * warps) * 1e6


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        raise NoFigures(f"{' '.join(map(str, command))} ended with status {result.returncode}\n{result.stdout}")
    return result.stdout


def assemble(ptx: Path, cubin: Path, ptxas: Path) -> Resources:
    target = re.search(r"^\.target (\w+)", ptx.read_text(), re.MULTILINE)
    if not target:
        raise NoFigures(f"{ptx} has no .target")
    log = run(ptxas, "-v", f"-arch={target[1]}", ptx, "-o", cubin)
    return Resources(
        registers=int(re.findall(r"Used (\d+) registers", log)[0]),
        spilled_bytes=int(re.findall(r"(\d+) bytes spill stores", log)[0]),
        notices=sorted(set(re.findall(r"\((C\d{4})\)", log))),
    )


def disassemble(cubin: Path, nvdisasm: Path) -> str:
    """A line for each instruction, which ends with the upper half of its encoding."""
    return re.sub(r"/\* 0x[0-9a-f]{16} \*/\s+(?=/\* 0x)", "", run(nvdisasm, "-c", "-hex", cubin))


def count(loop: Loop, ops: set[str]) -> int:
    return sum(instruction.op in ops for instruction in loop)


def flop_of(loop: Loop) -> int:
    """A warp's share: four warps make one HGMMA."""
    return sum(4096 if i.name.startswith("HMMA.16816") else 2 * 64 * i.columns * 16 // 4 for i in loop)


def parse(listing: str) -> tuple[list[Instruction], list[slice]]:
    """The kernel's instructions, and where its loops lie among them."""
    code: list[Instruction] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(code)
        elif found := re.match(r"\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;\s+/\* (0x[0-9a-f]+)", line):
            text = found[1]
            # ptxas moves a spin to the end of the kernel, from where a plain branch returns. That closes no loop.
            leaves_spin = text.startswith("BRA") and any("TRYWAIT" in each.text for each in code[-4:])
            # Nor does the branch that repeats a uniform instruction for each active lane.
            for_each_lane = "BRA.U.ANY" in text
            code.append(Instruction(text, int(found[2], 16) >> 41))
            target = re.search(r"\bBRA\b.*\((\.L_\w+)\)", text)
            if target and target[1] in labels and not leaves_spin and not for_each_lane:
                ends[labels[target[1]]] = len(code)
    return code, [slice(start, end) for start, end in ends.items()]


def loops_of(listing: str) -> Loops:
    code, spans = parse(listing)

    def innermost(wanted: Callable[[Loop], object]) -> list[Loop]:
        chosen = [span for span in spans if wanted(code[span])]
        return [code[a] for a in chosen if not any(a.start < b.start and b.stop <= a.stop for b in chosen)]

    def longest_copying(ops: set[str]) -> Loop:
        """A copying warp's loops cannot be told apart, so the longest is charged."""
        return max(innermost(lambda loop: count(loop, ops) and not flop_of(loop)), key=len, default=[])

    multiplying = innermost(flop_of)
    if not multiplying:
        raise NoFigures("the kernel has no loop with a tensor-core instruction")
    main = min(multiplying, key=lambda loop: len(loop) / flop_of(loop))
    loading = [] if count(main, LOADS) else longest_copying(LOADS)
    # A storing warp keeps step with the main loop only to add what that leaves in shared memory, as with dQ.
    hands_over = count(main, {"STS", "STSM"}) and not count(main, BULK_REDUCTIONS)
    storing = longest_copying(BULK_REDUCTIONS) if hands_over else []
    return Loops(main, [loop for loop in (loading, storing) if loop])
