"""Load a folder that AutoSP exported with transformers, and print its loss on a text, read as bytes."""

import argparse
import sys
from pathlib import Path

import torch
import transformers


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/exported_loss", description=__doc__)
    parser.add_argument("folder", type=Path, help="such as runs/tiny-llama/final")
    parser.add_argument("text", type=Path)
    parser.add_argument("--seq-len", type=int, default=256, help="the text is cut into documents of this length")
    options = parser.parse_args()

    model, report = transformers.AutoModelForCausalLM.from_pretrained(
        options.folder, local_files_only=True, output_loading_info=True
    )
    # transformers would fill a missing weight with random numbers and carry on.
    if problems := {kind: names for kind, names in report.items() if names}:
        sys.exit(f"{options.folder} does not match its config.json: {problems}")
    model.float()

    tokens = torch.tensor(list(options.text.read_text(encoding="utf-8-sig").encode()))
    total, count = 0.0, 0
    with torch.no_grad():
        for document in tokens.split(options.seq_len):
            logits = model(document[None], use_cache=False).logits[0]
            total += torch.nn.functional.cross_entropy(logits[:-1], document[1:], reduction="sum").item()
            count += len(document) - 1
    print(f"loss {total / count:.6f} over {count} targets, with transformers {transformers.__version__}")


if __name__ == "__main__":
    main()
