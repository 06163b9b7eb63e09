"""Checks a case against its PTX and writes its folder."""

import json
import math
import re
import struct
import tempfile
from collections.abc import Mapping
from pathlib import Path

from case import Buffer, Case, TensorMap, require, run

MAX_CASE_BYTES = 300 * 1024
SAFETENSORS_TYPE = {"bf16": "BF16", "fp16": "F16", "fp32": "F32", "i32": "I32"}


def check_against_ptx(case: Case) -> None:
    """Check the launch against the entry's declaration, and the PTX's content."""
    ptx, launch = case.ptx, case.launch
    ((entry, declared),) = re.findall(r"\.entry (\w+)\(([^)]*)\)", ptx)
    require(entry == launch["entry"], "entry name")
    pointer = r"\.u64( \.ptr \.global \.align 1)? \w+"
    forms = {
        "buffer": pointer,
        "null": pointer,
        "tensor_map": r"\.align (64|128) \.b8 \w+\[128\]",
        "i32": r"\.u32 \w+",
        "i64": r"\.u64 \w+",
        "f32": r"\.f32 \w+",
    }
    for text, param in zip(declared.split(","), launch["params"], strict=True):
        form = r"\.param " + forms[param.get("type", param["kind"])]
        require(re.fullmatch(form, text.strip()), f"{param['name']} is not {text}")
    for threads in re.findall(r"\.reqntid (\d+)", ptx):
        require(int(threads) == launch["block"][0], "block size")
    require(not re.search(r"\.(loc|file|section)\s", ptx), "debug information")
    for pattern in case.patterns:
        require(re.search(pattern, ptx), f"PTX lacks {pattern}")


def safetensors(tensors: Mapping[str, Buffer]) -> bytes:
    """Serialise the initial values of `tensors`."""
    header, body = {}, b""
    for name, buffer in tensors.items():
        data = buffer.encode()
        header[name] = {
            "dtype": SAFETENSORS_TYPE[buffer.dtype],
            "shape": buffer.values.shape,
            "data_offsets": [len(body), len(body) + len(data)],
        }
        body += data
    text = json.dumps(header, separators=(",", ":")).encode()
    text = text.ljust(8 * math.ceil(len(text) / 8))
    return struct.pack("<Q", len(text)) + text + body


def write_case(folder: Path, case: Case) -> int:
    """Check a case, write its three files and return their size."""
    check_against_ptx(case)
    tensors, checks = {}, []
    for name, value in case.arguments.items():
        buffer = value.buffer if isinstance(value, TensorMap) else value
        if not isinstance(buffer, Buffer):
            continue
        tensors[name] = buffer
        if buffer.expected is not None:
            key = f"{name}.expected"
            tensors[key] = Buffer("fp32", buffer.expected)
            tolerance = {"atol": buffer.atol, "rtol": buffer.rtol}
            checks.append({"buffer": name, "expected": key, **tolerance})
    (target,) = re.findall(r"\.target (\w+)", case.ptx)
    launch = {"target": target, **case.launch, "checks": checks}
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "kernel.ptx").write_text(case.ptx)
    (folder / "launch.json").write_text(json.dumps(launch, indent=1) + "\n")
    (folder / "data.safetensors").write_bytes(safetensors(tensors))
    with tempfile.TemporaryDirectory() as scratch:
        cubin = Path(scratch, "kernel.cubin")
        run("ptxas", "-Werror", f"-arch={target}", folder / "kernel.ptx", "-o", cubin)
    size = sum(path.stat().st_size for path in folder.iterdir())
    require(size <= MAX_CASE_BYTES, f"case takes {size} bytes")
    return size
