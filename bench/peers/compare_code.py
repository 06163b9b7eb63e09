"""Put our GPU kernels beside Triton's and FlashAttention-4's, in static counts and a model. It needs no GPU.

The kernels are bf16: a linear layer's forward product, and causal attention with heads of 128, and on sm_90a of 256,
whose backward pass comes both as one kernel of five products and as two kernels. All go through the same ptxas. Triton
gets our tiles, warps and stages, and on sm_90a is compiled both with pointers and with TMA. FlashAttention-4 chooses
its own, and also comes as the cubin that it would run. Drivers compile PTX with the ptxas of their own release, so our
sm_90a kernels also go through the CUDA 12 one in Triton's wheel.
"""

import argparse
import json
import shutil
import sys
from collections.abc import Iterator
from concurrent.futures import BrokenExecutor, ProcessPoolExecutor
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path

import triton
import triton_kernels
from hopper_loop import busy_share, shared_cycles, tensor_cycles
from sass import ATOMICS, Loops, NoFigures, Resources, assemble, count, disassemble, loops_of, run
from triton.backends.compiler import GPUTarget

PEERS = Path(__file__).resolve().parent
ROOT = PEERS.parents[1]
TRITON_TOOLS = Path(triton.__file__).parent / "backends/nvidia/bin"
OURS, FLASH = "AutoSP", "FlashAttention-4"
# Llama 3.1 8B's, whose heads are of 128.
MATMULS = {
    "matmul": ["--m=8192", "--n=14336", "--k=4096", "--order=nt"],
    "narrow-matmul": ["--m=2048", "--n=1024", "--k=1024", "--order=nt"],
}
ATTENTION = ["--seq=32768", "--heads=32", "--kv-heads=8"]
HEAD_SIZES = {80: [128], 90: [128, 256]}
# Of the Triton kernels' parameters. The others point to bf16.
TYPES = dict.fromkeys(("m", "n", "k", "length"), "i32") | dict.fromkeys(("lse", "delta", "sums"), "*fp32")
TYPES["scale"] = "fp32"
FIGURES = [
    *("Registers", "Spilled bytes", "Shared bytes", "ptxas notices", "Main loop", "Per MFLOP"),
    *("Tensor cores busy, modelled", "Shared / tensor cycles", "Atomics"),
]
HEADER = ["Target", "Kernel", "Head", "Block", "Warps, stages", "Compiler", *FIGURES]
LEGEND = """\
Main loop: SASS instructions in each multiplying warp, plus those in the warps that load and store for them.
Per MFLOP: all those warps' instructions for a million tensor-core FLOP.
Tensor cores busy: in a model of two warp groups' main loops, where no product waits for a load or for shared memory.
Shared / tensor cycles: in the main loop, without TMA's. Above 1, shared memory is the limit, whatever the model says.
Atomics: each thread's on global memory, in the main loop.
"""
DASH = "–"


@dataclass(frozen=True)
class Tools:
    program: Path
    ptxas: Path
    nvdisasm: Path


@dataclass(frozen=True)
class Kernel:
    name: str
    block: dict[str, int]
    shared_bytes: int
    ptx: Path
    # If its own compiler assembled it.
    cubin: Path | None = None

    @property
    def head(self) -> int | None:
        return None if self.name == "matmul" else self.block["cols"]


@dataclass(frozen=True)
class Figures:
    resources: Resources | None
    loops: Loops
    busy: float | None


@dataclass(frozen=True)
class Row:
    kernel: Kernel
    compiler: str
    # Or why there are none.
    figures: Figures | str


@dataclass(frozen=True)
class Target:
    kernel: str
    head: int
    # None stands for FlashAttention-4's share.
    busy: float | None
    without_atomics: bool = False


TARGETS = [
    Target("attention_forward", 128, 0.98),
    Target("attention_backward", 128, 0.92, without_atomics=True),
    Target("attention_forward", 256, None),
    Target("attention_backward", 256, None),
]


def emitted(folder: Path, *command: str | Path) -> dict[str, Kernel]:
    """Those of the command's kernels that multiply, by name."""
    run(*command, f"--emit={folder}")
    kernels = {}
    for entry in json.loads((folder / "kernels.json").read_text()):
        if "block" in entry:
            name, cubin = entry["kernel"], folder / entry["cubin"] if "cubin" in entry else None
            kernels[name] = Kernel(name, entry["block"], entry["shared_bytes"], folder / entry["file"], cubin)
    return kernels


def kernels_of(arch: int, folder: Path, program: Path) -> Iterator[tuple[Kernel, Kernel | None]]:
    """Each of ours, with FlashAttention-4's for the same work."""
    target = f"--arch=sm_{arch}"
    for name, sizes in MATMULS.items():
        yield emitted(folder / name, program, "matmul", *sizes, target)["matmul"], None
    for head in HEAD_SIZES[arch]:
        sizes = [*ATTENTION, f"--head-dim={head}"]
        ours = emitted(folder / f"attention-{head}", program, "attention", *sizes, target)
        split = emitted(folder / f"split-{head}", program, "attention", *sizes, target, "--no-attention-atomics")
        ours |= {name: kernel for name, kernel in split.items() if name not in ours}
        flash = {}
        if arch == 90:
            flash = emitted(folder / f"flash-{head}", sys.executable, "-B", PEERS / "flash_attention.py", *sizes)
        for name, kernel in ours.items():
            yield kernel, flash.get(name)


def compile_triton(ours: Kernel, arch: int, tma: bool) -> Kernel:
    name, block = ours.name, ours.block
    function = getattr(triton_kernels, name)
    sizes = {"ROWS": block["rows"], "COLS": block["cols"], "HEAD": block["cols"], "DEPTH": block["depth"], "TMA": tma}
    constants = {key: value for key, value in sizes.items() if key in function.arg_names}
    types = TYPES if name == "matmul" else TYPES | {"k": "*bf16"}
    signature = {key: "constexpr" if key in constants else types.get(key, "*bf16") for key in function.arg_names}
    # As Triton's launcher would find: pointers and sizes are multiples of 16.
    aligned = [(i,) for i, kind in enumerate(signature.values()) if kind not in ("constexpr", "fp32")]
    source = triton.compiler.ASTSource(
        function, signature, constants, dict.fromkeys(aligned, [["tt.divisibility", 16]])
    )
    options = {"num_warps": block["warps"], "num_stages": block["stages"]}
    try:
        theirs = triton.compile(source, target=GPUTarget("cuda", arch, 32), options=options)
    except Exception as error:
        # Triton wraps the reason in an error for each function on the way to it.
        cause: BaseException = error
        while cause.__cause__:
            cause = cause.__cause__
        raise NoFigures(str(cause).strip() or type(cause).__name__) from None
    ptx = ours.ptx.parent / f"triton-{name}{'-tma' * tma}.ptx"
    ptx.write_text(theirs.asm["ptx"])
    return Kernel(name, block, theirs.metadata.shared, ptx)


def release_of(ptxas: Path) -> str:
    return run(ptxas, "--version").split("release ")[1].split(",")[0]


def figures_of(kernel: Kernel, tools: Tools, modelled: bool) -> Figures:
    cubin = kernel.cubin or kernel.ptx.with_suffix(".cubin")
    resources = None if kernel.cubin else assemble(kernel.ptx, cubin, tools.ptxas)
    listing = disassemble(cubin, tools.nvdisasm)
    cubin.with_suffix(".sass").write_text(listing)
    loops = loops_of(listing)
    return Figures(resources, loops, busy_share(loops.main) if modelled and kernel.block["warps"] == 8 else None)


def triton_row(ours: Kernel, arch: int, tma: bool, tools: Tools) -> Row:
    compiler = "Triton, TMA" if tma else "Triton"
    try:
        # In a process of its own, since some of its failures abort.
        with ProcessPoolExecutor(1) as process:
            theirs = process.submit(compile_triton, ours, arch, tma).result()
        return Row(theirs, compiler, figures_of(theirs, tools, modelled=False))
    except (NoFigures, BrokenExecutor) as error:
        reason = str(error).strip().splitlines()[-1].strip().replace("|", "/")
        return Row(ours, compiler, f"does not compile: {reason}")


def rows_of(ours: Kernel, flash: Kernel | None, arch: int, tools: Tools) -> Iterator[Row]:
    def row(kernel: Kernel, compiler: str, tools: Tools = tools) -> Row:
        return Row(kernel, compiler, figures_of(kernel, tools, modelled=True))

    yield row(ours, OURS)
    if arch == 90 and tools.ptxas != TRITON_TOOLS / "ptxas":
        older = replace(tools, ptxas=TRITON_TOOLS / "ptxas")
        ptx = Path(shutil.copy(ours.ptx, ours.ptx.with_suffix(".cuda12.ptx")))
        yield row(replace(ours, ptx=ptx), f"{OURS}, ptxas {release_of(older.ptxas)}", older)
    for tma in (False, True) if arch == 90 else (False,):
        yield triton_row(ours, arch, tma, tools)
    if flash:
        yield row(replace(flash, cubin=None), FLASH)
        yield row(flash, f"{FLASH}, own cubin")


def cells_of(row: Row, arch: int) -> list[str]:
    kernel, figures = row.kernel, row.figures
    what = ["sm_90a" if arch == 90 else f"sm_{arch}", kernel.name, str(kernel.head or "")]
    block = ("{rows}×{depth}" if kernel.head else "{rows}×{cols}×{depth}").format(**kernel.block)
    blocking = [block, "{warps}, {stages}".format(**kernel.block)]
    cells = what if row.compiler == OURS else [""] * len(what)
    cells += [*(blocking if row.compiler in (OURS, FLASH) else [""] * len(blocking)), row.compiler]
    if isinstance(figures, str):
        return [*cells, figures, *[DASH] * (len(FIGURES) - 1)]
    used, loops, busy = figures.resources, figures.loops, figures.busy
    return [
        *cells,
        str(used.registers) if used else DASH,
        f"{used.spilled_bytes:,}" if used else DASH,
        f"{kernel.shared_bytes:,}",
        (", ".join(used.notices) or "none") if used else DASH,
        " + ".join(str(len(loop)) for loop in (loops.main, *loops.copying)),
        f"{loops.per_mflop(kernel.block['warps']):,.0f}",
        f"{busy:.1%}" if busy else DASH,
        f"{shared_cycles(loops.main) / tensor_cycles(loops.main):.2f}" if busy else DASH,
        str(count(loops.main, ATOMICS)),
    ]


def verdict(target: Target, rows: list[Row]) -> str:
    found = {
        row.compiler: row.figures
        for row in rows
        if (row.kernel.name, row.kernel.head) == (target.kernel, target.head) and isinstance(row.figures, Figures)
    }
    # The better of its two rows.
    flash = max((figures.busy or 0 for compiler, figures in found.items() if compiler.startswith(FLASH)), default=0)
    least = target.busy or flash
    wanted = f"at least {least:.0%}" if target.busy else f"no lower than {FLASH}'s" + f" {flash:.1%}" * bool(flash)
    stated = f"- {target.kernel}, heads of {target.head}, {wanted}{' with no atomics' * target.without_atomics}"
    ours = found.get(OURS)
    if not ours or not ours.busy or not least:
        return f"{stated}: NOT MET, {'the model cannot play a loop' if ours else 'we have no such kernel'}."
    atomics = count(ours.loops.main, ATOMICS) if target.without_atomics else 0
    met = ours.busy >= least and not atomics
    return f"{stated}: {'met' if met else 'NOT MET'}, {ours.busy:.1%}{f' with {atomics} atomics' if atomics else ''}."


def compare(archs: list[int], out: Path, tools: Tools) -> None:
    peers = f"Triton {triton.__version__}, {FLASH} {version('flash-attn-4')}"
    print(f"Static counts and a model, not timings, with {peers} and ptxas {release_of(tools.ptxas)}.\n{LEGEND}")
    print(f"| {' | '.join(HEADER)} |\n{'|---' * len(HEADER)}|", flush=True)
    hopper = []
    for arch in archs:
        for ours, flash in kernels_of(arch, out / f"sm_{arch}", tools.program):
            for row in rows_of(ours, flash, arch, tools):
                print(f"| {' | '.join(cells_of(row, arch))} |", flush=True)
                if arch == 90:
                    hopper.append(row)
    if hopper:
        print("\nTargets for the modelled share of cycles in which sm_90a's tensor cores are busy:")
        print("\n".join(verdict(target, hopper) for target in TARGETS))


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare_code", description=__doc__)
    parser.add_argument("--arch", nargs="+", choices=["sm_80", "sm_90"], default=["sm_80", "sm_90"])
    parser.add_argument("--out", type=Path, default=ROOT / "build/code", help="for PTX and SASS (default: build/code)")
    parser.add_argument("--program", default=ROOT / "build/bin/autosp-bench", help="instead of the build's")
    parser.add_argument("--ptxas", default=TRITON_TOOLS / "ptxas", help="instead of the build's, or else Triton's")
    parser.add_argument("--nvdisasm", default=TRITON_TOOLS / "nvdisasm", help="instead of Triton's")
    options = parser.parse_args()
    paths = []
    for tool in (options.program, options.ptxas, options.nvdisasm):
        paths.append(Path(shutil.which(tool) or parser.error(f"there is no program {tool}")).absolute())
    try:
        compare([int(arch.removeprefix("sm_")) for arch in options.arch], options.out, Tools(*paths))
    except NoFigures as error:
        sys.exit(str(error))


if __name__ == "__main__":
    main()
