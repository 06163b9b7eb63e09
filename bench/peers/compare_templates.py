"""Render seeded chats through transformers and through AutoSP, compare the text, and check AutoSP's assistant spans.

Every text in a chat holds a tag that names its speaker, so the spans are checked without knowing the template: they
must hold all of the assistant's tags and nobody else's. With {% generation %} they must equal transformers' own.
Then the documents that would be trained are checked, for each chat and for another spelling of it.
"""

import argparse
import itertools
import json
import random
import re
import subprocess
import sys
import tempfile
from collections import Counter
from datetime import datetime
from pathlib import Path
from typing import Any

import transformers
from trained_chats import TAG, judge_training, respelt, write_stand_in
from transformers.utils import chat_template_utils

Json = dict[str, Any]

TODAY = datetime(2024, 7, 26)  # noqa: DTZ001 (AutoSP's fixed date, which has no zone)
PIECES = [
    "word",
    "it's",
    '"so"',
    "Việt",
    "日本語",
    "🙂",
    "a\\b",
    "<b>",
    "{{ x }}",
    "&",
    " ",
    "\n",
    "\n\n",
    "\t",
    "\u00a0",
]
PASSES = {"equal", "refused by both", "trained", "trained turn by turn", "trained respelt", "training refused"}
TOKENS = {"bos_token": "<s>", "eos_token": "</s>"}
PARAMETERS = {
    "city": {"type": "string", "description": "Where, such as Zürich", "enum": ["a", "b"]},
    "days": {"type": "array", "description": "When", "items": {"type": "integer"}},
}
TOOL = {
    "type": "function",
    "function": {
        "name": "weather",
        "description": "Tells the weather. @tools0@",
        "parameters": {"type": "object", "properties": PARAMETERS, "required": ["city"]},
    },
}


def random_chat(rng: random.Random) -> Json:
    serial = itertools.count()

    def text(speaker: str) -> str:
        tag = f"@{speaker}{next(serial)}@"
        return "".join([*rng.choices(PIECES, k=rng.randrange(4)), tag, *rng.choices(PIECES, k=3)])

    has_tools = rng.random() < 0.35
    messages: list[Json] = [{"role": "system", "content": text("system")}] if rng.random() < 0.5 else []
    for turn in range(rng.randint(1, 4)):
        messages.append({"role": "user", "content": text("user")})
        if has_tools and rng.random() < 0.6:
            arguments = {"city": text("assistant"), "days": [1, 2.5, None, True], "also": {"z": 1e-7, "a": []}}
            functions = [{"name": "weather", "arguments": arguments} for _ in range(rng.choice([1, 1, 2]))]
            calls = [{"id": f"call{turn}000{i}", "type": "function", "function": f} for i, f in enumerate(functions)]
            messages.append({"role": "assistant", "content": "", "tool_calls": calls})
            messages += [
                {"role": "tool", "name": "weather", "tool_call_id": call["id"], "content": text("tool")}
                for call in calls
            ]
        answer = {"role": "assistant", "content": text("assistant")}
        style = rng.random()
        if style < 0.15:
            answer["reasoning_content"] = text("assistant")
        elif style < 0.3:
            answer["content"] = f"<think>\n{text('assistant')}\n</think>\n\n{text('assistant')}"
        elif style < 0.4:
            answer["content"] = ""
        messages.append(answer)
    if rng.random() < 0.25:
        messages.append({"role": "user", "content": text("user")})
    options = {"enable_thinking": rng.random() < 0.5} if rng.random() < 0.3 else {}
    return {"messages": messages, "tools": [TOOL] if has_tools else None, "chat_template_kwargs": options}


class Peer:
    """transformers, on a model's folder or on a template alone."""

    def __init__(self, source: str, scratch: Path) -> None:
        if Path(source).is_file():
            self.folder = scratch
            self.template = Path(source).read_text(encoding="utf-8")
            self.tokenizer = None
            write_stand_in(scratch, self.template, TOKENS)
            return
        if not Path(source).is_dir():
            config = transformers.utils.cached_file(source, "tokenizer_config.json")
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source)
            self.folder = Path(config).parent
        else:
            self.tokenizer = transformers.AutoTokenizer.from_pretrained(source, local_files_only=True)
            self.folder = Path(source)

    def render(self, chat: Json, adds_prompt: bool) -> tuple[str | None, list[str] | None]:
        """The text, or None if the template fails; and the texts of its generation blocks, if it has any."""
        template = self.tokenizer.get_chat_template(tools=chat["tools"]) if self.tokenizer else self.template
        has_blocks = bool(re.search(r"\{%-?\s*generation\s*-?%\}", template))
        tokens = self.tokenizer.special_tokens_map if self.tokenizer else TOKENS
        try:
            texts, blocks = chat_template_utils.render_jinja_template(
                [chat["messages"]],
                tools=chat["tools"],
                chat_template=template,
                return_assistant_tokens_mask=has_blocks,
                add_generation_prompt=adds_prompt,
                strftime_now=TODAY.strftime,
                **{**tokens, **chat["chat_template_kwargs"]},
            )
        except Exception:  # noqa: BLE001 (a template can raise anything)
            return None, None
        return texts[0], [texts[0][begin:end] for begin, end in blocks[0]] if has_blocks else None


def spans_of(ours: Json) -> list[str]:
    return [ours["text"].encode()[begin:end].decode() for begin, end in ours["assistant"]]


def bracketed(ours: Json) -> str:
    text: bytes = ours["text"].encode()
    for begin, end in reversed(ours["assistant"]):
        text = text[:begin] + "⟦".encode() + text[begin:end] + "⟧".encode() + text[end:]
    return text.decode()


def judge(peer: Peer, chat: Json, ours: Json) -> tuple[str, str]:
    """A verdict, and its evidence."""
    text, blocks = peer.render(chat, False)
    prompt, _ = peer.render(chat, True)
    if prompt != ours.get("prompt"):
        return "differ", f"theirs: {prompt!r}\nours:   {ours.get('prompt', ours.get('prompt_error'))!r}"
    if text is None and "text" not in ours:
        return "refused by both", ours["text_error"]
    if text is not None and "text" not in ours:
        return "not located" if "generation %}" in ours["text_error"] else "differ", ours["text_error"]
    if text is None or text != ours["text"]:
        return "differ", f"theirs: {text!r}\nours:   {ours['text']!r}"
    trained = "".join(spans_of(ours))
    if blocks is not None:
        is_right = trained == "".join(blocks)
    else:
        is_right = TAG.findall(trained) == ["assistant"] * TAG.findall(text).count("assistant")
    return "equal" if is_right else "wrong spans", repr(bracketed(ours))


def compare(source: str, chats: list[Json], options: argparse.Namespace) -> Counter[str]:
    with tempfile.TemporaryDirectory() as scratch:
        peer = Peer(source, Path(scratch))
        others = [respelt(chat, random.Random(number)) for number, chat in enumerate(chats)]
        lines = "".join(json.dumps(chat) + "\n" for chat in chats + others)
        run = subprocess.run([options.program, peer.folder], input=lines.encode(), capture_output=True, check=False)
    if run.returncode != 0:
        print(f"{source}: not read: {run.stderr.decode().strip()}")
        return Counter({"not read": len(chats)})
    outputs = [json.loads(line) for line in run.stdout.splitlines()]
    results = []
    for chat, other, ours, ours_other in zip(chats, others, outputs[: len(chats)], outputs[len(chats) :], strict=True):
        results.append(judge(peer, chat, ours))
        results.append(judge_training(chat, ours, peer.render(chat, False)[0]))
        results.append(judge_training(other, ours_other, None))
    counts = Counter(verdict for verdict, _ in results)
    print(f"{source}: {summary(counts)}")
    for verdict in sorted(counts.keys() - {"equal", "refused by both", "trained", "trained turn by turn"}):
        print(f"  {verdict}: {min((evidence for kind, evidence in results if kind == verdict), key=len)}")
    for evidence in [evidence for verdict, evidence in results if verdict in ("trained", "trained turn by turn")][
        : options.show
    ]:
        print(f"  {evidence}")
    return counts


def summary(counts: Counter[str]) -> str:
    return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common())


def main() -> None:
    parser = argparse.ArgumentParser(prog="bench/compare_templates", description=__doc__)
    parser.add_argument("sources", nargs="+", help="models' folders, template files or hub names")
    parser.add_argument("--chats", type=int, default=100)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--show", type=int, default=0, help="print this many chats with their spans in ⟦brackets⟧")
    parser.add_argument("--program", type=Path, required=True, help=argparse.SUPPRESS)
    options = parser.parse_args()

    rng = random.Random(options.seed)
    chats = [random_chat(rng) for _ in range(options.chats)]
    total = sum((compare(source, chats, options) for source in options.sources), Counter[str]())
    print(f"{len(options.sources)} templates, transformers {transformers.__version__}: {summary(total)}")
    sys.exit(1 if total.keys() - PASSES else 0)


if __name__ == "__main__":
    main()
