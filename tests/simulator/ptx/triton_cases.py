"""Inputs and numpy's results for the Triton kernels."""

import kernels
import kernels_gluon
import numpy as np
import triton
from case import SIGNIFICAND_BITS, UNWRITTEN, Array, Buffer, Case, Random, TensorMap, normal, output
from triton_compiler import Build, triton_case


def elementwise_case(rng: Random, count: int, patterns: list[str]) -> Case:
    """Masked bf16 arithmetic; the output's last 24 elements must stay unwritten."""
    x, gate = normal(rng, "bf16", count), normal(rng, "fp32", count)
    result = 1.375 * x.values + np.maximum(gate.values, 0)
    out = output("bf16", np.append(result, np.full(24, UNWRITTEN)), 1e-6)
    arguments = {"x": x, "gate": gate, "out": out, "alpha": 1.375, "count": count}
    grid = (triton.cdiv(count, 1024), 1)
    build = Build(80, patterns=patterns)
    return triton_case(kernels.scaled_gate, grid, arguments, {"block": 1024}, build)


def softmax_case(rng: Random) -> Case:
    """Row softmax across four warps."""
    x = normal(rng, "fp32", 13, 781)
    weight = np.exp(x.values)
    out = output("fp32", weight / weight.sum(1, keepdims=True), 1e-9)
    arguments = {"x": x, "out": out, "width": 781}
    build = Build(80, patterns=["shfl.sync.bfly", "st.shared", "ex2.approx"])
    return triton_case(kernels.softmax, (13, 1), arguments, {"block": 1024}, build)


def rmsnorm_case(rng: Random, dtype: str, width: int, rows: int, arch: int, warps: int) -> Case:
    """RMS normalisation over five blocks of `rows` rows."""
    x, gain = normal(rng, dtype, 5 * rows, width), normal(rng, dtype, width)
    rms = np.sqrt((x.values**2).mean(1, keepdims=True) + 2.0**-10)
    out = output(dtype, x.values / rms * gain.values, 1e-6)
    arguments = {"x": x, "gain": gain, "out": out, "width": width, "epsilon": 2.0**-10}
    constants = {"rows": rows, "block": triton.next_power_of_2(width)}
    build = Build(arch, warps, patterns=["shfl.sync.bfly", "st.shared", "rsqrt"])
    return triton_case(kernels.rmsnorm, (5, 1), arguments, constants, build)


def scatter_case(rng: Random, arch: int, patterns: list[str]) -> Case:
    """Float and integer atomics that collide within and between blocks."""
    source, slot = normal(rng, "fp32", 203, 32), rng.integers(0, 19, 203)
    before = normal(rng, "fp32", 19, 32).values
    after = before.copy()
    np.add.at(after, slot, source.values)
    hits = np.bincount(slot, minlength=19).astype(np.float64)
    arguments = {
        "source": source,
        "slot": Buffer("i32", slot.astype(np.float64)),
        "table": Buffer("fp32", before, after, 2e-5, 1e-5),
        "hits": Buffer("i32", np.zeros(19), hits),
        "count": 203,
    }
    constants = {"rows": 32, "width": 32}
    build = Build(arch, patterns=patterns)
    return triton_case(kernels.scatter_add, (7, 1), arguments, constants, build)


def matmul_operands(
    rng: Random, order: str, dtypes: tuple[str, str], shape: tuple[int, int, int]
) -> tuple[Buffer, Buffer, Buffer]:
    """Return a, b and c. A "t" in `order` stores that operand transposed."""
    m, n, k = shape
    a = normal(rng, dtypes[0], *((k, m) if order[0] == "t" else (m, k)))
    b = normal(rng, dtypes[0], *((n, k) if order[1] == "t" else (k, n)))
    left = a.values.T if order[0] == "t" else a.values
    right = b.values.T if order[1] == "t" else b.values
    return a, b, output(dtypes[1], left @ right, 1e-3)


def matmul_case(
    rng: Random,
    order: str,
    dtypes: tuple[str, str],
    shape: tuple[int, int, int],
    tile: tuple[int, int, int],
    build: Build,
) -> Case:
    """A pipelined matmul through pointers; `shape` and `tile` are (m, n, k)."""
    a, b, c = matmul_operands(rng, order, dtypes, shape)
    (m, n, k), (bm, bn, bk) = shape, tile
    arguments = {"a": a, "b": b, "c": c, "m": m, "n": n, "k": k}
    constants = {"trans_a": order[0] == "t", "trans_b": order[1] == "t"}
    constants |= {"bm": bm, "bn": bn, "bk": bk, "ragged": True}
    grid = (triton.cdiv(m, bm), triton.cdiv(n, bn))
    return triton_case(kernels.matmul, grid, arguments, constants, build)


def tma_case(
    rng: Random,
    order: str,
    dtypes: tuple[str, str],
    shape: tuple[int, int, int],
    tile: tuple[int, int, int],
    build: Build,
    *,
    specialise: bool = False,
) -> Case:
    """A matmul through tensor maps; `order` is "nt" or, unless specialised, "nn"."""
    a, b, c = matmul_operands(rng, order, dtypes, shape)
    (m, n, k), (bm, bn, bk) = shape, tile
    arguments = {
        "a": TensorMap(a, (bm, bk)),
        "b": TensorMap(b, (bn, bk) if order == "nt" else (bk, bn)),
        "c": TensorMap(c, (bm, bn)),
        "k": k,
    }
    if specialise:
        kernel, constants = kernels_gluon.matmul_specialised, {"stages": build.stages}
    else:
        kernel, constants = kernels.matmul_tma, {"trans_b": order == "nt"}
    constants |= {"bm": bm, "bn": bn, "bk": bk}
    grid = (triton.cdiv(m, bm), triton.cdiv(n, bn))
    return triton_case(kernel, grid, arguments, constants, build)


def split_case(rng: Random, dtype: str, patterns: list[str]) -> Case:
    """A matmul whose blocks split k and reduce into c. Its small integers make every sum exact."""
    a, b, before = (rng.integers(-1, 2, shape).astype(np.float64) for shape in [(72, 96), (24, 96), (24, 72)])
    c = Buffer(dtype, before, before + b @ a.T)
    arguments = {
        "a": TensorMap(Buffer("bf16", a), (64, 32)),
        "b": TensorMap(Buffer("bf16", b), (32, 32)),
        "c": TensorMap(c, (32, 64)),
    }
    build = Build(90, patterns=["cp.reduce.async.bulk.tensor.2d.*add", *patterns], swizzles={64})
    return triton_case(kernels.matmul_split, (2, 3), arguments, {"bm": 64, "bn": 32, "bk": 32}, build)


def causal_softmax(q: Array, k: Array, scale: float) -> tuple[Array, Array]:
    """Return the attention weights and their base-2 log-sum-exp."""
    weight = np.tril(np.exp(scale * q @ k.swapaxes(1, 2)))
    mass = weight.sum(2)
    return weight / mass[..., None], np.log2(mass)


def attention_case(
    rng: Random,
    dtype: str,
    shape: tuple[int, int, int],
    tile: tuple[int, int],
    build: Build,
) -> Case:
    """Causal attention forward; `shape` is (heads, length, dim)."""
    heads, length, dim = shape
    q, k, v = (normal(rng, dtype, *shape) for _ in range(3))
    scale = float(np.float32(dim**-0.5))
    weight, lse = causal_softmax(q.values, k.values, scale)
    # The kernel rounds the weights to `dtype` before the second product.
    out = output(dtype, weight @ v.values, 2.0 * 2.0 ** -SIGNIFICAND_BITS[dtype])
    arguments = {"q": q, "k": k, "v": v, "out": out, "lse": output("fp32", lse, 1e-4)}
    arguments |= {"length": length, "scale": scale}
    constants = {"dim": dim, "bm": tile[0], "bn": tile[1], "ragged": True}
    grid = (triton.cdiv(length, tile[0]), heads)
    return triton_case(kernels.attention, grid, arguments, constants, build)
