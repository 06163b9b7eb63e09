"""The kernels of faults.cu, with their faults and repaired, and those for Hopper."""

import re
import tempfile
from pathlib import Path

import numpy as np
from case import Argument, Buffer, Case, Json, Random, normal, output, plain_param, run, tensor_map_param

HERE = Path(__file__).resolve().parent

# Kernel name: (faulting instruction, faulty PTX pattern, repaired PTX pattern).
FAULTS = {
    "shared_race": (
        "ld.shared",
        r"bar.sync(?![\s\S]*bar.sync)[\s\S]*st.shared[\s\S]*ld.shared",
        r"bar.sync[\s\S]*st.shared[\s\S]*bar.sync[\s\S]*ld.shared",
    ),
    "out_of_bounds": ("st.global", "setp.gt.s32", "setp.ge.s32"),
    "misaligned": ("ld.global.v4", r"ld.global.v4.*\+4\]", r"ld.global.v4.*\+16\]"),
    "async_read": (
        "ld.shared",
        r"commit_group[\s\S]*ld.shared[\s\S]*wait_group",
        r"commit_group[\s\S]*wait_group[\s\S]*ld.shared",
    ),
    "divergent_barrier": (
        "bar.sync",
        r"@%p\d+ bra[\s\S]*bar.sync[\s\S]*\$L\w+:[\s\S]*bar.sync",
        r"selp[\s\S]*bar.sync",
    ),
}


def fault_arguments(rng: Random, name: str, *, faulty: bool) -> dict[str, Argument]:
    """Return the arguments of a kernel in faults.cu for 3 blocks of 128 threads."""
    size = {"out_of_bounds": 300, "misaligned": 1540, "async_read": 1536}.get(name, 384)
    x = normal(rng, "fp32", size)
    extra = {}
    if name == "shared_race":
        result = x.values.reshape(3, 128)[:, ::-1].ravel()
    elif name == "out_of_bounds":
        result, extra = 2 * x.values, {"count": size}
    elif name == "divergent_barrier":
        tile = x.values.reshape(3, 128) * np.where(np.arange(128) < 48, 2, 1)
        result, extra = tile[:, ::-1].ravel(), {"count": 48}
    else:
        result = x.values[-1536:].reshape(384, 4).sum(1)
    out = output("fp32", result, 2e-6)
    return {"x": x, "out": Buffer("fp32", out.values) if faulty else out, **extra}


def compile_cuda(file: str, *flags: str) -> str:
    """Return the PTX of a file in this folder."""
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "kernel.ptx")
        run("nvcc", "-ptx", *flags, HERE / file, "-o", path)
        return path.read_text()


def describe_launch(ptx: str, blocks: int, threads: int, params: list[Json]) -> Json:
    """Describe a launch that must not fault."""
    return {
        "producer": "nvcc " + re.findall(r"V(\d+\.\d+\.\d+)", ptx)[0],
        "constants": {},
        "entry": re.findall(r"\.entry (\w+)", ptx)[0],
        "grid": [blocks, 1, 1],
        "block": [threads, 1, 1],
        "dynamic_shared_bytes": 0,
        "params": params,
        "fault": None,
    }


def nvcc_case(rng: Random, name: str, *, faulty: bool) -> Case:
    """A kernel of faults.cu, with its fault or repaired."""
    ptx = compile_cuda("faults.cu", "-arch=sm_80", f"-DKERNEL_{name}", f"-DFAULTY={faulty:d}")
    instruction, faulty_pattern, repaired_pattern = FAULTS[name]
    arguments = fault_arguments(rng, name, faulty=faulty)
    launch = describe_launch(ptx, 3, 128, [plain_param(*item) for item in arguments.items()])
    if faulty:
        launch["fault"] = {"kind": name, "instruction": instruction}
    patterns = [instruction, faulty_pattern if faulty else repaired_pattern]
    return Case(ptx, launch, arguments, patterns)


def hand_over_case(rng: Random) -> Case:
    """Two blocks of hand_over.cu: three rounds, two warps, and fourteen 8 x 8 tiles for each."""
    x = rng.integers(-60, 60, (2, 3, 2, 14, 8, 8)).astype(np.float64)
    tiles = np.concatenate([x[..., :7, :, :], x[..., 7:, :, :].swapaxes(-1, -2)], axis=3)
    arguments = {
        "x": Buffer("bf16", x),
        "out": Buffer("bf16", np.zeros(x.shape), tiles),
        "sum": Buffer("bf16", np.ones(x.shape[1:]), 1 + tiles.sum(0)),
    }
    ptx = compile_cuda("hand_over.cu", "-arch=sm_90a")
    launch = describe_launch(ptx, 2, 96, [plain_param(*item) for item in arguments.items()])
    return Case(ptx, launch, arguments, ["stmatrix.*x1.trans", "cp.reduce.async.bulk.*add.noftz.bf16", "bar.arrive"])


def multicast_case(rng: Random) -> Case:
    """Two clusters of clusters.cu's pipeline; the last tile has two rows outside the tensor."""
    x = normal(rng, "fp32", 38, 64)
    sums = x.values.reshape(19, 2, 2, 32).sum(0).swapaxes(0, 1)
    out = output("fp32", sums.repeat(2, axis=0) * np.arange(1, 5)[:, None, None], 2e-5)
    ptx = compile_cuda("clusters.cu", "-arch=sm_90a", "-DKERNEL_multicast")
    params = [tensor_map_param("x", "fp32", [64, 38], 256, [32, 4], "NONE"), plain_param("out", out)]
    return Case(ptx, describe_launch(ptx, 4, 96, params), {"x": x, "out": out}, ["multicast::cluster", "mapa"])


def neighbours_case(rng: Random) -> Case:
    """Two clusters of four blocks that use each other's shared memory."""
    x = rng.integers(0, 1000, (2, 4, 64)).astype(np.float64)
    arguments = {
        "x": Buffer("i32", x),
        "out": Buffer("i32", np.zeros(x.shape), np.roll(x, -1, axis=1)[..., ::-1]),
        "sums": Buffer("i32", np.zeros(2), x.sum((1, 2))),
    }
    ptx = compile_cuda("clusters.cu", "-arch=sm_90", "-DKERNEL_neighbours")
    launch = describe_launch(ptx, 8, 64, [plain_param(*item) for item in arguments.items()])
    return Case(ptx, launch, arguments, ["mapa", "barrier.cluster.wait"])
