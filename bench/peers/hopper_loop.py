#!/usr/bin/env python3
"""Model how busy a Hopper kernel's main loop keeps the tensor cores, from its SASS. It needs no GPU.

It plays one warp of each of two multiplying warp groups on one scheduler, with the stalls and scoreboards that ptxas
encoded, so it says nothing of a kernel with another number of groups. Loads always arrive in time, there is no power
limit, and the products never wait for shared memory, whose cycles are counted apart. So it compares loops and predicts
no TFLOP/s. Its one calibration: FlashAttention-3's backward over its forward is 0.83 here, and 0.86 as published.
"""

import argparse
import collections
import json
import os
import random
import re
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from sass import ATOMICS, Instruction, Loop, NoFigures, assemble, count, disassemble, loops_of

ALU = set("FMNMX IADD3 LOP3 ISETP SEL FSEL FSETP MOV PRMT SHF LEA F2FP PLOP3 VIADD VIMNMX CS2R IABS".split())
MEMORY = {"LDS", "STS", "STSM", "SHFL", "LDSM", "REDG", "RED"}
BOTH_GROUPS = "0x100"  # The thread count of a barrier between two warp groups.


@dataclass(frozen=True)
class Timing:
    """What the encoding does not tell, and has to be guessed."""

    queue: int = 4  # The products that a warp may have in flight.
    drain: int = 70  # Cycles from a product's last tensor cycle to its result.
    sync: int = 25  # Cycles for a barrier, a fence or a trip to shared memory.


LIKELIEST = Timing()
TIMINGS = [LIKELIEST, Timing(queue=2), Timing(queue=16), Timing(drain=40, sync=15), Timing(drain=110, sync=35)]


def tensor_cycles(loop: Loop) -> int:
    """For one iteration of both warps."""
    return sum(instruction.columns for instruction in loop)


def without_retries(loop: Loop) -> Loop:
    """Drops a second try_wait that a ready barrier jumps over."""
    kept, index = [], 0
    while index < len(loop):
        kept.append(loop[index])
        between = 0 < index < len(loop) - 1 and all("TRYWAIT" in loop[index + d].text for d in (-1, 1))
        index += 3 if loop[index].op == "BRA" and between else 1
    return kept


def shared_cycles(loop: Loop) -> float:
    """At 128 bytes a cycle, without TMA's traffic."""
    total = 0.0
    for i in loop:
        if i.columns:
            total += i.columns / 4 + (0 if re.search(r" R\d+, R\d+, gdesc", i.text) else 16)
        elif i.op in ("STS", "STSM", "LDSM"):
            total += 16 if re.search(r"\.128|\.4", i.name) else 8 if re.search(r"\.64|\.2", i.name) else 4
        elif i.op in ("LDS", "SHFL"):
            total += 4
    return 2 * total


def pipe_of(i: Instruction) -> tuple[str, int, int]:
    """The pipe, the cycles that it is taken for, and the backlog that it accepts."""
    if i.op == "MUFU":
        return "special", 8, 16
    if i.op in ALU or i.op == "IMAD" or i.op.startswith("U"):
        return "alu" if i.op in ALU else i.op[0], 2, 0
    if i.op in MEMORY:
        return "memory", 16 if "128" in i.name or i.op == "STSM" else 4, 64
    return "", 0, 0


@dataclass
class Warp:
    ready: int
    position: int = 0
    held: bool = False
    arrived: bool = False
    scoreboards: list[int] = field(default_factory=lambda: [0] * 6)
    products: list[int] = field(default_factory=list)
    groups: list[int] = field(default_factory=list)
    tokens: list[int] = field(default_factory=list)
    laps: list[int] = field(default_factory=list)

    def take_token(self, now: int) -> bool:
        if not self.tokens or self.tokens[0] > now:
            return False
        self.tokens.pop(0)
        return True


class Scheduler:
    def __init__(self, loop: Loop, timing: Timing) -> None:
        self.loop, self.queue, self.drain, self.sync = without_retries(loop), timing.queue, timing.drain, timing.sync
        self.warps = [Warp(0), Warp(random.Random(0).randrange(200))]
        self.free: dict[str, int] = collections.defaultdict(int)
        barriers = [i for i in self.loop if i.op == "BAR" and BOTH_GROUPS in i.text]
        self.turns = any(i.name.startswith("BAR.ARV") for i in barriers)
        if self.turns and barriers[0].name.startswith("BAR.SYNC"):
            self.warps[0].tokens = [0]
        elif self.turns:
            self.warps[1].held = True

    def barrier(self, i: Instruction, warp: Warp, other: Warp, now: int) -> int | None:
        """The extra stall, or None while the warp has to wait."""
        if BOTH_GROUPS not in i.text:
            return self.sync * i.name.startswith("BAR.SYNC")
        if i.name.startswith("BAR.ARV"):
            other.tokens.append(now + self.sync)
            return 0
        if self.turns:
            return self.sync // 2 if warp.take_token(now) else None
        if not warp.arrived:
            other.tokens.append(now + self.sync)
        warp.arrived = not warp.take_token(now)
        return None if warp.arrived else 0

    def issue(self, warp: Warp, other: Warp, now: int) -> bool:
        if warp.ready > now or (warp.held and not warp.take_token(now)):
            return False
        warp.held = False
        i = self.loop[warp.position]
        if any(i.control >> (11 + board) & 1 and warp.scoreboards[board] > now for board in range(6)):
            return False
        latency, stall = self.sync, max(1, i.control & 15)
        pipe, cost, backlog = pipe_of(i)
        if i.columns:
            warp.products = [end for end in warp.products if end > now]
            if len(warp.products) >= self.queue:
                return False
            self.free["tensor"] = max(self.free["tensor"], now) + i.columns // 2
            warp.products.append(self.free["tensor"])
            if "gsb0" in i.text:
                warp.groups.append(self.free["tensor"] + self.drain)
        elif i.name.startswith("WARPGROUP.DEPBAR"):
            warp.groups = [end for end in warp.groups if end > now]
            if len(warp.groups) > int(i.text.split()[-1], 16):
                return False
        elif i.op == "BAR":
            if (extra := self.barrier(i, warp, other, now)) is None:
                return False
            stall += extra
        elif i.op in ("MEMBAR", "BRA"):
            stall += self.sync if i.op == "MEMBAR" else 8 * (warp.position == len(self.loop) - 1)
        elif pipe:
            if self.free[pipe] > now + backlog:
                return False
            self.free[pipe] = max(self.free[pipe], now) + cost
            latency = self.free[pipe] - now + (10 if pipe == "special" else self.sync)
        for board, delay in ((i.control >> 5 & 7, latency), (i.control >> 8 & 7, max(4, latency - self.sync))):
            if board < 6:
                warp.scoreboards[board] = max(warp.scoreboards[board], now + delay)
        warp.ready, warp.position = now + stall, (warp.position + 1) % len(self.loop)
        if warp.position == 0:
            warp.laps.append(now)
        return True

    def cycles_a_lap(self, laps: int = 24, warm_up: int = 8) -> float | None:
        """None if the warps get stuck, in a protocol of barriers that the model does not know."""
        last = 0
        for now in range(400_000):
            if min(len(warp.laps) for warp in self.warps) >= laps:
                return sum(warp.laps[laps - 1] - warp.laps[warm_up] for warp in self.warps) / (2 * (laps - 1 - warm_up))
            last = next((k for k in (last, 1 - last) if self.issue(self.warps[k], self.warps[1 - k], now)), last)
        return None


def busy_share(loop: Loop, timing: Timing = LIKELIEST) -> float | None:
    """To a thousandth, or None if the model cannot play the loop."""
    cycles = Scheduler(loop, timing).cycles_a_lap() if tensor_cycles(loop) else None
    return round(tensor_cycles(loop) / cycles, 3) if cycles else None


def describe(path: Path, ptxas: Path, nvdisasm: Path) -> dict[str, object]:
    with tempfile.TemporaryDirectory() as folder:
        cubin = path
        if path.suffix == ".ptx":
            cubin = Path(folder) / "kernel.cubin"
            assemble(path, cubin, ptxas)
        loop = loops_of(disassemble(cubin, nvdisasm)).main
    shares = [busy_share(loop, timing) for timing in TIMINGS]
    played = [share for share in shares if share is not None]
    return {
        "kernel": path.name,
        "instructions": len(loop),
        "tensor_cycles": tensor_cycles(loop),
        "shared_cycles": shared_cycles(loop),
        "global_atomics": count(loop, ATOMICS),
        "busy": shares[0],
        "busy_range": [min(played), max(played)] if played else None,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("kernels", nargs="+", type=Path, metavar="KERNEL", help="a .ptx or .cubin file with one kernel")
    for tool in ("ptxas", "nvdisasm"):
        default = os.environ.get(tool.upper(), tool)
        parser.add_argument(f"--{tool}", type=Path, default=default, help=f"default: ${tool.upper()}, or from PATH")
    options = parser.parse_args()
    for path in options.kernels:
        try:
            print(json.dumps(describe(path, options.ptxas, options.nvdisasm)), flush=True)
        except (NoFigures, OSError) as error:
            sys.exit(f"{path}: {error}")


if __name__ == "__main__":
    main()
