"""tokenizer.json files for tests, and the probe that reads them."""

import base64
import importlib.metadata
import json
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from gguf.vocab import bytes_to_unicode

from tests.probe import ask

Json = dict[str, Any]

ALPHABET = bytes_to_unicode()
CONTROL = ["<|endoftext|>", "<|im_start|>", "<|im_end|>"]
TAGS = ["<think>", "</think>", "<tool_call>"]

# As the models' own files have them.
PATTERNS = {
    "qwen2": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "qwen35": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?[\p{L}\p{M}]+|\p{N}"
    r"| ?[^\s\p{L}\p{M}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
    "llama-bpe": r"(?i:'s|'t|'re|'ve|'m|'ll|'d)|[^\r\n\p{L}\p{N}]?\p{L}+|\p{N}{1,3}"
    r"| ?[^\s\p{L}\p{N}]+[\r\n]*|\s*[\r\n]+|\s+(?!\S)|\s+",
}
SPLITTERS = [*PATTERNS, "smollm", "gpt-2"]


def spell(data: bytes) -> str:
    return "".join(ALPHABET[byte] for byte in data)


def added_token(number: int, content: str, special: bool) -> Json:
    flags = dict.fromkeys(["single_word", "lstrip", "rstrip", "normalized"], False)
    return {"id": number, "content": content, "special": special, **flags}


def pre_tokenizer(splitter: str) -> Json:
    last = {"type": "ByteLevel", "add_prefix_space": False, "trim_offsets": False}
    last["use_regex"] = splitter not in PATTERNS
    if splitter == "gpt-2":
        return last
    first: Json = {"type": "Digits", "individual_digits": True}
    if splitter in PATTERNS:
        pattern = {"Regex": PATTERNS[splitter]}
        first = {"type": "Split", "pattern": pattern, "behavior": "Isolated", "invert": False}
    return {"type": "Sequence", "pretokenizers": [first, last]}


def tokenizer_json(
    splitter: str, merges: Iterable[tuple[bytes, bytes]] = (), unmerged: Iterable[bytes] = ()
) -> Json:
    """Tokens 0 to 255 are the bytes, and the added tokens come last."""
    pairs = [[spell(left), spell(right)] for left, right in merges]
    singles = [ALPHABET[byte] for byte in range(256)]
    tokens = dict.fromkeys([*singles, *map("".join, pairs), *map(spell, unmerged)])
    return {
        "added_tokens": [
            added_token(len(tokens) + i, text, text in CONTROL)
            for i, text in enumerate(CONTROL + TAGS)
        ],
        "normalizer": {"type": "NFC"} if splitter.startswith("qwen") else None,
        "pre_tokenizer": pre_tokenizer(splitter),
        "decoder": pre_tokenizer("gpt-2"),
        "model": {
            "type": "BPE",
            "ignore_merges": splitter == "llama-bpe",
            "vocab": {token: number for number, token in enumerate(tokens)},
            "merges": pairs,
        },
    }


def tiktoken_merges(path: Path) -> list[tuple[bytes, bytes]]:
    """A tiktoken file lists tokens by rank, and any two that spell a third may merge."""
    tokens = [base64.b64decode(line.split()[0]) for line in path.read_bytes().splitlines()]
    ranks = {token: rank for rank, token in enumerate(tokens)}

    def last_merge(token: bytes) -> tuple[bytes, bytes]:
        parts = [bytes([byte]) for byte in token]
        while len(parts) > 2:
            pairs = range(len(parts) - 1)
            at = min(pairs, key=lambda i: ranks.get(parts[i] + parts[i + 1], len(ranks)))
            parts[at : at + 2] = [parts[at] + parts[at + 1]]
        return parts[0], parts[1]

    return [last_merge(token) for token in tokens if len(token) > 1]


def qwen_merges() -> list[tuple[bytes, bytes]]:
    """Qwen3's own, which the dashscope package holds."""
    package = importlib.metadata.distribution("dashscope")
    return tiktoken_merges(Path(str(package.locate_file("dashscope/resources/qwen.tiktoken"))))


def write(path: Path, content: Json) -> Path:
    path.write_text(json.dumps(content, ensure_ascii=False), encoding="utf-8")
    return path


def probe(
    files: list[Path], requests: list[Json], rows: int = 0, sanitized: bool = True
) -> list[Any]:
    lines = [json.dumps(request, ensure_ascii=False) for request in requests]
    return [json.loads(line) for line in ask("tokenizer", [rows, *files], lines, sanitized)]
