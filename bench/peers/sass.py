"""Static figures of a kernel, from ptxas and nvdisasm.

The main loop is the innermost loop with the fewest instructions for each tensor-core FLOP, which for attention is the
one without masks. Each of its instructions counts once, so a spin on an mbarrier does too.
"""

import re
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path


@dataclass(frozen=True)
class Tools:
    ptxas: Path
    nvdisasm: Path


@dataclass(frozen=True)
class Code:
    registers: int
    spilled_bytes: int
    notices: list[str]
    # The instructions of one iteration, and its tensor-core FLOP, for one warp.
    loop: int
    loop_flop: int
    # The same iteration in the warp that only copies, if there is one.
    producer_loop: int

    def per_mflop(self, warps: int) -> float:
        return (self.loop * warps + self.producer_loop) / (self.loop_flop * warps) * 1e6


def run(*command: str | Path) -> str:
    result = subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)
    if result.returncode != 0:
        sys.exit(f"{' '.join(map(str, command))} ended with status {result.returncode}\n{result.stdout}")
    return result.stdout


def flop_of(instructions: list[str]) -> int:
    """A warp's share: four warps make one HGMMA."""
    text = "\n".join(instructions)
    shapes = re.findall(r"\bHGMMA\.(\d+)x(\d+)x(\d+)", text)
    return 4096 * text.count("HMMA.16816") + sum(2 * int(m) * int(n) * int(k) // 4 for m, n, k in shapes)


def loops_of(listing: str) -> list[list[str]]:
    instructions: list[str] = []
    labels: dict[str, int] = {}
    ends: dict[int, int] = {}
    for line in listing.splitlines():
        if label := re.match(r"(\.L_\w+):", line):
            labels[label[1]] = len(instructions)
        elif instruction := re.match(r"\s+/\*[0-9a-f]{4,}\*/\s+(.*?)\s*;", line):
            instructions.append(instruction[1])
            target = re.search(r"\bBRA\b.*\((\.L_\w+)\)", instruction[1])
            # ptxas moves a spin to the end of the kernel, from where a plain branch returns. That closes no loop.
            leaves_spin = instruction[1].startswith("BRA") and any("TRYWAIT" in each for each in instructions[-4:])
            if target and target[1] in labels and not leaves_spin:
                ends[labels[target[1]]] = len(instructions)
    return [instructions[start:end] for start, end in sorted(ends.items())]


def copies(loop: list[str]) -> int:
    return sum("UTMALDG" in instruction or "LDGSTS" in instruction for instruction in loop)


def inspect(ptx: Path, tools: Tools) -> Code:
    target = re.findall(r"^\.target (\w+)", ptx.read_text(), re.MULTILINE)[0]
    cubin = ptx.with_suffix(".cubin")
    log = run(tools.ptxas, "-v", f"-arch={target}", ptx, "-o", cubin)
    listing = run(tools.nvdisasm, "-c", cubin)
    ptx.with_suffix(".sass").write_text(listing)

    loops = loops_of(listing)
    multiplying = [loop for loop in loops if flop_of(loop) > 0]
    if not multiplying:
        sys.exit(f"{ptx} has no loop with a tensor-core instruction")
    main = min(multiplying, key=lambda loop: len(loop) / flop_of(loop))
    # If the main loop copies nothing, another warp does. Its loops cannot be told apart, so the longest is charged.
    producing = [len(loop) for loop in loops if copies(loop) and not flop_of(loop) and not copies(main)]
    return Code(
        registers=int(re.findall(r"Used (\d+) registers", log)[0]),
        spilled_bytes=int(re.findall(r"(\d+) bytes spill stores", log)[0]),
        notices=sorted(set(re.findall(r"\((C\d{4})\)", log))),
        loop=len(main),
        loop_flop=flop_of(main),
        producer_loop=max(producing, default=0),
    )
