"""Checks what AutoSP trains on for a chat, knowing nothing of the template. compare_templates.py uses it.

Each text of a chat holds a tag such as @user7@, which occurs nowhere else.
"""

import copy
import json
import random
import re
from collections import Counter
from pathlib import Path
from typing import Any

import tokenizers

Json = dict[str, Any]

TAG = re.compile(r"@([a-z]+)\d+@")
# How templates spell their models' special tokens.
SPECIAL = re.compile(r"<[|｜][^<>\s'\"]+>|<[a-z_]+\|>|<(?:start|end)_of_turn>|<seed:[be]os>|\[/?[A-Z_]{4,}\]")  # noqa: RUF001
# The headers that GLM's generation_config.json names as its ends.
HEADER_STOPS = ["<|user|>", "<|observation|>"]


def write_stand_in(folder: Path, template: str, named_tokens: dict[str, str]) -> None:
    """A model's folder for a template alone, with a token for each byte and for each special token."""
    alphabet = sorted(tokenizers.pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE({letter: i for i, letter in enumerate(alphabet)}, []))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = tokenizers.decoders.ByteLevel()
    tokenizer.add_special_tokens(sorted({*named_tokens.values(), *SPECIAL.findall(template)}))
    tokenizer.save(str(folder / "tokenizer.json"))
    is_glm = all(stop in template for stop in HEADER_STOPS)
    config = {"eos_token_id": [tokenizer.token_to_id(stop) for stop in HEADER_STOPS if is_glm] or None}
    (folder / "config.json").write_text(json.dumps(config), encoding="utf-8")
    settings = {**named_tokens, "chat_template": template}
    (folder / "tokenizer_config.json").write_text(json.dumps(settings), encoding="utf-8")


def respelt(chat: Json, rng: random.Random) -> Json:
    """The same chat as other data sets write it."""
    chat = copy.deepcopy(chat)
    reasoning_key = rng.choice(["reasoning_content", "reasoning", "thinking"])
    has_parts, has_nulls = rng.random() < 0.4, rng.random() < 0.4
    for message in chat["messages"]:
        if "reasoning_content" in message:
            message[reasoning_key] = message.pop("reasoning_content")
        for call in message.get("tool_calls", []):
            call["function"]["arguments"] = json.dumps(call["function"]["arguments"], ensure_ascii=False)
        if has_nulls and "tool_calls" in message:
            message["content"] = None
        elif has_parts and message["content"]:
            message["content"] = [{"type": "text", "text": message["content"]}]
        if has_nulls:
            message.setdefault("tool_calls", None)
    return chat


def tags_in(text: str) -> Counter[str]:
    return Counter(match[0] for match in TAG.finditer(text))


def fault_in(chat: Json, ours: Json) -> str | None:
    """What is wrong with the documents, if anything."""
    documents: list[list[str]] = ours["trained"]
    messages = chat["messages"]
    last = max(i for i, message in enumerate(messages) if message["role"] == "assistant")
    given = tags_in(json.dumps([messages[: last + 1], chat["tools"]]))
    turns = [run for runs in documents for run in runs[1::2]]
    whole = "".join(run for runs in documents for run in runs)
    if lost := given.keys() - tags_in(whole).keys():
        return f"{min(lost)} is lost"
    if tags_in("".join(turns)) != {tag: count for tag, count in given.items() if tag.startswith("@assistant")}:
        return "the targets are not the assistant's texts, once each"
    if any(TAG.search(turn) and not any(stop in turn[turn.rindex("@") :] for stop in ours["stops"]) for turn in turns):
        return "a turn has no stop token"
    if re.search(
        r"""'type': 'text'|"type": "text"|\\"city\\"|(?<![:,=>\[] )(?<![=\[\n])None(?![,\]])""", "".join(turns)
    ):
        return "a list, a null or JSON text is printed as a value"
    return None


def judge_training(chat: Json, ours: Json, peer_text: str | None) -> tuple[str, str]:
    """A verdict, and its evidence. `peer_text` is transformers' rendering, for a chat in the usual spelling."""
    if "trained" not in ours:
        return "training refused", ours["trained_error"]
    shown = repr(["".join(f"⟦{run}⟧" if i % 2 else run for i, run in enumerate(runs)) for runs in ours["trained"]])
    if fault := fault_in(chat, ours):
        return "trained wrongly", f"{fault}: {shown}"
    if len(ours["trained"]) > 1:
        return "trained turn by turn", shown
    is_whole = peer_text is not None and tags_in(peer_text).keys() == tags_in(json.dumps(chat)).keys()
    if is_whole and peer_text and not "".join(ours["trained"][0]).startswith(peer_text.rstrip()):
        return "trained respelt", f"theirs: {peer_text!r}\nours:   {shown}"
    return "trained", shown
