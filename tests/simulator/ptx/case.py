"""What a case of the corpus is made of: buffers, parameters and PTX."""

import subprocess
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from triton.experimental.gluon import language as gl

UNWRITTEN = -768.0  # Initial content of outputs; exact in every float type used.
Array = NDArray[np.float64]
Json = dict[str, Any]
Random = np.random.Generator
SIGNIFICAND_BITS = {"bf16": 8, "fp16": 11, "tf32": 11, "fp32": 24}
TENSOR_MAP_TYPE = {"bf16": "BFLOAT16", "fp16": "FLOAT16", "fp32": "FLOAT32"}


@dataclass(frozen=True)
class Buffer:
    """A global allocation: its initial values and, for outputs, its final ones."""

    dtype: str
    values: Array
    expected: Array | None = None
    atol: float = 0.0
    rtol: float = 0.0

    def encode(self) -> bytes:
        """Return the little-endian bytes of the initial values."""
        if self.dtype == "bf16":
            return (self.values.astype("<f4").view("<u4") >> 16).astype("<u2").tobytes()
        storage = {"fp16": "<f2", "fp32": "<f4", "i32": "<i4"}[self.dtype]
        return self.values.astype(storage).tobytes()


@dataclass(frozen=True)
class TensorMap:
    """A host-made descriptor over a matrix, accessed in tiles of shape `tile`."""

    buffer: Buffer
    tile: tuple[int, int]

    def signature(self, *, gluon: bool) -> str:
        """Return the Triton type; Gluon's also names the shared-memory layout."""
        text = f"{self.buffer.dtype}{list(self.tile)}"
        if gluon:
            dtype = gl.dtype(self.buffer.dtype)
            text += f",{gl.NVMMASharedLayout.get_default_for(self.tile, dtype)!r}"
        return f"tensordesc<{text}>"


Argument = Buffer | TensorMap | int | float


@dataclass(frozen=True)
class Case:
    """One folder of the corpus."""

    ptx: str
    launch: Json
    arguments: Mapping[str, Argument]
    patterns: list[str]  # Regular expressions that the PTX must match.


Recipe = Callable[[Random], Case]


def require(condition: object, message: str) -> None:
    """Stop the build unless `condition` holds."""
    if not condition:
        raise ValueError(message)


def normal(rng: Random, dtype: str, *shape: int) -> Buffer:
    """Return normally distributed values that `dtype` represents exactly."""
    values = rng.standard_normal(shape)
    if dtype == "fp16":
        return Buffer(dtype, values.astype(np.float16).astype(np.float64))
    fraction, exponent = np.frexp(values)
    bits = SIGNIFICAND_BITS[dtype]
    values = np.ldexp(np.rint(np.ldexp(fraction, bits)), exponent - bits)
    return Buffer("fp32" if dtype == "tf32" else dtype, values)


def output(dtype: str, expected: Array, atol: float) -> Buffer:
    """Return an output that may be off by `atol` and then rounded to nearest."""
    rtol = 1e-5 + 2.0 ** -SIGNIFICAND_BITS[dtype]
    return Buffer(dtype, np.full(expected.shape, UNWRITTEN), expected, atol, rtol)


def scalar_param(name: str, dtype: str, value: float) -> Json:
    """Describe a scalar parameter."""
    return {"name": name, "kind": "scalar", "type": dtype, "value": value}


def tensor_map_param(name: str, dtype: str, extents: list[int], pitch: int, box: list[int], swizzle: str) -> Json:
    """Describe a tensor map over a matrix, with columns before rows."""
    return {
        "name": name,
        "kind": "tensor_map",
        "buffer": name,
        "data_type": TENSOR_MAP_TYPE[dtype],
        "rank": 2,
        "global_dim": extents,
        "global_strides": [pitch],
        "box_dim": box,
        "element_strides": [1, 1],
        "interleave": "NONE",
        "swizzle": swizzle,
        "l2_promotion": "L2_128B",
        "oob_fill": "NONE",
    }


def plain_param(name: str, value: Buffer | float) -> Json:
    """Describe a pointer or 32-bit scalar parameter."""
    if isinstance(value, Buffer):
        return {"name": name, "kind": "buffer", "buffer": name}
    if isinstance(value, int):
        return scalar_param(name, "i32", value)
    return scalar_param(name, "f32", float(np.float32(value)))


def run(*command: str | Path) -> None:
    """Run a tool, which must succeed."""
    subprocess.run(command, check=True)
