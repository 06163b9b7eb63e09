"""Time one peer's kernels on the cases that autosp-bench has measured, and print both as a table.

Each is timed as autosp-bench does it: one call between two events, on inputs that are uniform in [-1, 1). The peers
take matmuls and plain causal attention. Triton's kernels are those of triton_kernels.py, checked but not autotuned.
"""

import argparse
import importlib
import json
import os
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch.nn.attention import SDPBackend, sdpa_kernel

LEAST_SECONDS = 0.1
# The exit status by which the bundle knows that the peer is not there.
MISSING = 3
# Of a result against PyTorch's, in the L2 norm: a few roundings to bf16.
TOLERANCE = 2e-2

Call = Callable[[], object]


@dataclass(frozen=True)
class Case:
    """Read from a name like matmul_nt/bf16/m:8192/n:4096/k:4096. A mark such as /no_atomics is only ours."""

    kernel: str
    dtype: Any
    sizes: dict[str, int]
    device: str

    @staticmethod
    def named(name: str, device: str) -> "Case":
        kernel, dtype, *fields = name.split("/")
        sizes = {key: int(value) for key, value in (field.split(":") for field in fields if ":" in field)}
        return Case(kernel, torch.bfloat16 if dtype == "bf16" else torch.float32, sizes, device)

    def random(self, *shape: int) -> Any:
        return torch.empty(shape, dtype=self.dtype, device=self.device).uniform_(-1, 1)

    def is_plain_attention(self) -> bool:
        return self.kernel.startswith("attention") and not self.sizes.keys() & {"window", "document"}

    def attention_inputs(self) -> list[Any]:
        """Q, K, V and the output's gradient, each [batch, heads, length, head size]."""
        batch, length, size = self.sizes.get("batch", 1), self.sizes["seq"], self.sizes["head_dim"]
        return [self.random(batch, self.sizes[key], length, size) for key in ("heads", "kv_heads", "kv_heads", "heads")]

    def matmul_inputs(self) -> list[Any]:
        m, n, k = (self.sizes[key] for key in "mnk")
        a = self.random(k, m).T if self.kernel[-2] == "t" else self.random(m, k)
        return [a, self.random(n, k).T if self.kernel[-1] == "t" else self.random(k, n)]


def attend(q: Any, k: Any, v: Any) -> Any:
    return torch.nn.functional.scaled_dot_product_attention(q, k, v, is_causal=True, enable_gqa=q.shape != k.shape)


def sdpa(backend: Any, case: Case) -> Call | None:
    if not case.is_plain_attention():
        return None
    *inputs, d_out = case.attention_inputs()

    def forward() -> Any:
        with sdpa_kernel(backend):
            return attend(*(x.requires_grad_() for x in inputs))

    if case.kernel == "attention_forward":
        return forward
    return partial(torch.autograd.grad, forward(), inputs, d_out, retain_graph=True)


def blas(case: Case) -> Call | None:
    return partial(torch.matmul, *case.matmul_inputs()) if case.kernel.startswith("matmul") else None


def check(got: Any, expected: Any) -> None:
    error = float((got.float() - expected.detach().float()).norm() / expected.detach().float().norm())
    if not error <= TOLERANCE:
        raise ArithmeticError(f"the result is off by {error:.1e}")


def triton_matmul(kernels: Any, case: Case) -> Call:
    (a, b), (m, n, k) = case.matmul_inputs(), (case.sizes[key] for key in "mnk")
    out = case.random(m, n)
    call = partial(kernels.matmul[m // 128, n // 128], a, b.T, out, m, n, k, 128, 128, 64, False, num_stages=3)
    call()
    check(out, a @ b)
    return call


def triton_attention(kernels: Any, case: Case) -> Call:
    q, k, v, d_out = case.attention_inputs()
    batch, heads, length, size = q.shape
    out, d_q, d_k, d_v = (torch.empty_like(q) for _ in range(4))
    lse = torch.empty(q.shape[:3], device=case.device)
    grid = (length // 128, batch * heads)

    def launch(kernel: Any, *tensors: Any) -> None:
        kernel[grid](q, k, v, *tensors, length, size**-0.5, 128, size, 64, False, num_warps=8, num_stages=3)

    def backward() -> None:
        delta = (out * d_out).sum(-1, dtype=torch.float32)
        launch(kernels.attention_backward_keys, d_out, lse, delta, d_k, d_v)
        launch(kernels.attention_backward_queries, d_out, lse, delta, d_q)

    forward = partial(launch, kernels.attention_forward, out, lse)
    forward()
    inputs = [x.detach().requires_grad_() for x in (q, k, v)]
    expected = attend(*inputs)
    check(out, expected)
    if case.kernel == "attention_forward":
        return forward
    backward()
    for got, gradient in zip((d_q, d_k, d_v), torch.autograd.grad(expected, inputs, d_out), strict=True):
        check(got, gradient)
    return backward


def triton(case: Case) -> Call | None:
    kernels = importlib.import_module("triton_kernels")
    if any(case.sizes.get(key, 0) % 128 for key in ("m", "n", "k", "seq")):
        return None
    if case.kernel == "matmul_nt":
        return triton_matmul(kernels, case)
    if case.is_plain_attention() and case.sizes["heads"] == case.sizes["kv_heads"]:
        return triton_attention(kernels, case)
    return None


def seconds_of(call: Call, device: str) -> float:
    if device == "cpu":
        before = time.perf_counter()
        call()
        return time.perf_counter() - before
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)
    start.record()
    call()
    end.record()
    end.synchronize()
    return float(start.elapsed_time(end)) / 1e3


def mean_seconds(call: Call, device: str) -> float:
    seconds_of(call, device)
    times: list[float] = []
    while sum(times) < LEAST_SECONDS:
        times.append(seconds_of(call, device))
    return statistics.mean(times)


PEERS: dict[str, Callable[[Case], Call | None]] = {
    "flash": partial(sdpa, SDPBackend.FLASH_ATTENTION),
    "cudnn": partial(sdpa, SDPBackend.CUDNN_ATTENTION),
    "blas": blas,
    "triton": triton,
}


def is_present(peer: str, device: str) -> bool:
    if device == "cpu":
        return peer in ("flash", "blas") or (peer == "triton" and os.environ.get("TRITON_INTERPRET") == "1")
    return bool(torch.cuda.is_available() and (peer != "cudnn" or torch.backends.cudnn.is_available()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("results", type=Path, help="what autosp-bench wrote to --benchmark_out")
    parser.add_argument("--peer", choices=PEERS, required=True)
    parser.add_argument("--device", choices=["cpu", "cuda"], default="cuda")
    options = parser.parse_args()
    if not is_present(options.peer, options.device):
        print(f"PyTorch {torch.__version__} has no {options.peer} on {options.device}")
        sys.exit(MISSING)

    failed = False
    print(f"TFLOP/s of useful work, with PyTorch {torch.__version__}.\n")
    print(f"| Case | AutoSP | {options.peer} | AutoSP's speed over it |\n|---|---|---|---|")
    for ours in json.loads(options.results.read_text())["benchmarks"]:
        name = ours["name"].removesuffix("/manual_time")
        try:
            call = PEERS[options.peer](Case.named(name, options.device))
            if not call:
                continue
            rate = ours["FLOP"] * ours["real_time"] / 1e3 / mean_seconds(call, options.device)
            theirs = f"{rate / 1e12:.3g} | {ours['FLOP'] / rate:.2f}"
        except Exception as error:  # A peer refuses shapes in its own way, and the other cases are still wanted.
            failed = True
            theirs = f"failed | {type(error).__name__}: {str(error).partition(os.linesep)[0]}"
        print(f"| {name} | {ours['FLOP'] / 1e12:.3g} | {theirs} |", flush=True)
    sys.exit(1 if failed else 0)


if __name__ == "__main__":
    main()
