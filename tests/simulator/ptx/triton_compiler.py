"""Compiles a Triton kernel and describes its launch."""

import re
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field

import triton
from case import Argument, Buffer, Case, Json, TensorMap, plain_param, require, scalar_param, tensor_map_param
from triton.backends.compiler import GPUTarget
from triton.compiler import ASTSource, CompiledKernel
from triton.experimental.gluon._runtime import GluonASTSource

PTX_VERSION = 87  # What Triton 3.6 emits with the ptxas that its wheels bundle.
WGMMA_SWIZZLE = {1: 128, 2: 64, 3: 32}  # Bits 62-63 of a matrix descriptor.


@dataclass(frozen=True)
class Build:
    """How to compile a Triton kernel, and what its PTX must then contain."""

    arch: int
    warps: int = 4
    stages: int = 3
    patterns: list[str] = field(default_factory=list)
    swizzles: set[int] = field(default_factory=set)
    cluster: int = 1


def tensor_map_params(name: str, buffer: Buffer, meta: Json) -> Iterator[Json]:
    """Expand a descriptor as Triton's launcher does: map, shape, strides."""
    rows, columns = buffer.values.shape
    box = list(reversed(meta["block_size"]))
    swizzle = [0, 32, 64, 128][meta["swizzle"]]
    pitch = columns * meta["elem_size"]
    require(pitch % 16 == 0 and max(box) <= 256, "driver would reject tensor map")
    require(box[0] * meta["elem_size"] == swizzle, "box row is not one swizzle span")
    yield tensor_map_param(name, buffer.dtype, [columns, rows], pitch, box, f"{swizzle}B")
    yield scalar_param(f"{name}.shape0", "i32", rows)
    yield scalar_param(f"{name}.shape1", "i32", columns)
    yield scalar_param(f"{name}.stride0", "i64", columns)
    yield scalar_param(f"{name}.stride1", "i64", 1)


def compile_triton(
    kernel: triton.JITFunction,
    arguments: Mapping[str, Argument],
    constants: Mapping[str, int],
    build: Build,
) -> CompiledKernel:
    """Compile `kernel`, claiming only the divisibility that the arguments have."""
    require([*arguments, *constants] == kernel.arg_names, "argument order")
    signature, attrs = {}, {}
    for index, (name, value) in enumerate(arguments.items()):
        if isinstance(value, TensorMap):
            signature[name] = value.signature(gluon=kernel.is_gluon())
        elif isinstance(value, Buffer):
            signature[name] = f"*{value.dtype}"
        else:
            signature[name] = "i32" if isinstance(value, int) else "fp32"
        if isinstance(value, Buffer) or (isinstance(value, int) and value % 16 == 0):
            attrs[(index,)] = [["tt.divisibility", 16]]
    signature |= dict.fromkeys(constants, "constexpr")
    triton.knobs.compilation.disable_line_info = True
    source = GluonASTSource if kernel.is_gluon() else ASTSource
    return triton.compile(
        source(kernel, signature, dict(constants), attrs),
        target=GPUTarget("cuda", build.arch, 32),
        options={
            "num_warps": build.warps,
            "num_ctas": build.cluster,
            "num_stages": build.stages,
            "ptx_version": PTX_VERSION,
        },
    )


def descriptor_swizzles(ptx: str) -> set[int]:
    """Return the swizzle widths in the wgmma descriptor constants of `ptx`."""
    constants = re.findall(r"\b(?:or\.b64|add\.s64|mov\.b64)\s.* (-?\d{19});", ptx)
    return {WGMMA_SWIZZLE[int(text) >> 62 & 3] for text in constants}


def triton_case(
    kernel: triton.JITFunction,
    grid: tuple[int, int],
    arguments: Mapping[str, Argument],
    constants: Mapping[str, int],
    build: Build,
) -> Case:
    """Compile `kernel` and describe its launch."""
    compiled = compile_triton(kernel, arguments, constants, build)
    meta, ptx = compiled.metadata, compiled.asm["ptx"]
    require(meta.global_scratch_size == meta.profile_scratch_size == 0, "scratch")
    swizzles = descriptor_swizzles(ptx)
    require(swizzles == build.swizzles, f"wgmma swizzles are {swizzles}")
    maps = iter(meta.tensordesc_meta or [])
    params: list[Json] = []
    for name, value in arguments.items():
        if isinstance(value, TensorMap):
            params += tensor_map_params(name, value.buffer, next(maps))
        else:
            params.append(plain_param(name, value))
    params += [{"name": f"{x}_scratch", "kind": "null"} for x in ("global", "profile")]
    launch = {
        "producer": f"triton {triton.__version__}",
        "constants": {**constants, "stages": build.stages},
        "entry": meta.name,
        "grid": [grid[0] * build.cluster, grid[1], 1],
        "block": [32 * meta.num_warps, 1, 1],
        "dynamic_shared_bytes": meta.shared,
        "params": params,
        "fault": None,
    }
    return Case(ptx, launch, arguments, build.patterns)
