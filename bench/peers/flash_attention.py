"""Write FlashAttention-4's causal bf16 kernels for an H100, as it configures them itself. It needs no GPU.

Each comes as PTX, and as the cubin that CuTe DSL makes of it. kernels.json lists them as `autosp-bench --emit` does.
"""

import argparse
import json
import os
import tempfile
from pathlib import Path
from typing import Any


def record_kernels(kernel_class: Any, records: list[tuple[Any, int]]) -> None:
    """Notes each instance with its shared bytes, which can be had only while it is being compiled."""
    lay_out = kernel_class._get_shared_storage_cls

    def recording(kernel: Any) -> Any:
        storage = lay_out(kernel)
        records.append((kernel, storage.size_in_bytes()))
        return storage

    kernel_class._get_shared_storage_cls = recording


def emit(options: argparse.Namespace) -> None:
    # They read the environment as they are imported.
    import torch
    from flash_attn.cute import interface
    from torch._subclasses.fake_tensor import FakeTensorMode

    records: list[tuple[Any, int]] = []
    record_kernels(interface.FlashAttentionForwardSm90, records)
    record_kernels(interface.FlashAttentionBackwardSm90, records)
    # On fake tensors it compiles its kernels but does not launch them.
    with FakeTensorMode():
        q, k, v = (
            torch.empty(1, options.seq, heads, options.head_dim, dtype=torch.bfloat16, device="cuda")
            for heads in (options.heads, options.kv_heads, options.kv_heads)
        )
        out, lse, *_ = interface._flash_attn_fwd(q, k, v, causal=True, return_lse=True)
        interface._flash_attn_bwd(q, k, v, out, torch.empty_like(out), lse, causal=True)
    (forward, forward_bytes), (backward, backward_bytes) = records

    def write(name: str, function: Any, kernel: Any, shared_bytes: int, **block: int) -> dict[str, object]:
        (compiled,) = function.compile_cache.cache.values()
        (options.emit / f"{name}.ptx").write_text(compiled.__ptx__)
        (options.emit / f"{name}.own.cubin").write_bytes(compiled.__cubin__)
        block |= {"cols": options.head_dim, "warps": kernel.num_mma_threads // 32}
        files = {"file": f"{name}.ptx", "cubin": f"{name}.own.cubin"}
        return files | {"kernel": name, "shared_bytes": shared_bytes, "block": block}

    # As in ours, a block owns `rows` tokens and steps through the others by `depth`.
    by_queries = {"rows": forward.tile_m, "depth": forward.tile_n, "stages": forward.num_stages}
    by_keys = {"rows": backward.tile_n, "depth": backward.tile_m, "stages": backward.Q_stage}
    index = [
        write("attention_forward", interface._flash_attn_fwd, forward, forward_bytes, **by_queries),
        write("attention_backward", interface._flash_attn_bwd, backward, backward_bytes, **by_keys),
    ]
    (options.emit / "kernels.json").write_text(json.dumps(index, indent=2) + "\n")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    for size in ("--seq", "--heads", "--kv-heads", "--head-dim"):
        parser.add_argument(size, type=int, required=True)
    parser.add_argument("--emit", type=Path, required=True, metavar="FOLDER")
    options = parser.parse_args()
    options.emit.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as dumps:
        os.environ.update(
            FLASH_ATTENTION_ARCH="sm_90",
            FLASH_ATTENTION_NUM_SMS="132",
            FLASH_ATTENTION_CUTE_DSL_CACHE_ENABLED="0",
            CUTE_DSL_ARCH="sm_90a",
            CUTE_DSL_KEEP="ptx,cubin",
            CUTE_DSL_DUMP_DIR=dumps,
        )
        emit(options)


if __name__ == "__main__":
    main()
