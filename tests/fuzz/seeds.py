"""Each fuzz target's first inputs, from the other tests' generators, and its dictionary.

Usage: python -m tests.fuzz.seeds TARGET FOLDER, which gets corpus/ and dictionary.
The target's own source says how its input is laid out.
"""

import json
import re
import struct
import sys
from collections.abc import Callable, Iterator
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import gguf
from gguf import GGMLQuantizationType as Type
from PIL import Image

from tests.agreement.cases import recorded_json
from tests.files.samples import CONFIGS, Stored, make_folder, make_gguf, update_json
from tests.grammar.schemas import answer_schema, tool_schema
from tests.jinja.conversations import CONVERSATIONS, HISTORIES, TOOLS, USER
from tests.jinja.snippets import INVALID, VALID, VARIABLES
from tests.models.scripts import json_call, xml_call
from tests.models.vision import data_url, drawn, saved, seeing_model, write_mmproj
from tests.models.vocabulary import CHATML, END_OF_TEXT
from tests.probe import ROOT
from tests.tokenizer.texts import SAMPLES, random_texts
from tests.tokenizer.vocabularies import SPLITTERS, tokenizer_json

ZEROS_UNIT = 16 << 10


def header_of(path: Path) -> bytes:
    content = path.read_bytes()
    if path.suffix == ".gguf":
        return content[: gguf.GGUFReader(path).data_offset]
    if path.suffix == ".safetensors":
        return content[8 : 8 + int.from_bytes(content[:8], "little")]
    return content


def pack(target: str, folder: Path) -> bytes:
    """The files of a folder as model_files.h has them."""
    names = re.findall(r'"([\w-]+\.[\w.]+)"', (ROOT / f"tests/fuzz/{target}.c").read_text())
    files = []
    for path in sorted(folder.iterdir()):
        header = header_of(path)
        zeros = -((len(header) - path.stat().st_size) // ZEROS_UNIT)
        files.append(bytes([names.index(path.name), zeros]) + header)
    return b"\n#FILE".join(files)


def gguf_seeds() -> Iterator[bytes]:
    extras = {
        "general.alignment": 64,
        "general.sampling.temp": 0.5,
        "general.sampling.top_k": 20,
        "tokenizer.chat_template": CHATML,
        "tokenizer.ggml.bos_token_id": 1,
        "tokenizer.ggml.eos_token_ids": [2, 3],
        "tokenizer.ggml.add_bos_token": True,
        ".rope.scaling.type": "linear",
        ".rope.scaling.factor": 2.0,
    }
    neutral = {
        "general.type": "model",
        "tokenizer.ggml.pre": "llama-bpe",
        "tokenizer.ggml.eot_token_id": 2,
        ".attention.recurrent_layers": [True, False, False],
        ".attention.sliding_window": 4096,
        ".attention.causal": True,
        ".expert_count": 0,
        ".logit_scale": 1.0,
    }
    models: list[dict[str, Any]] = [
        *({"arch": arch} for arch in CONFIGS),
        {"arch": "qwen3", "keys": extras},
        {"arch": "qwen35", "keys": neutral},
        {"arch": "llama", "tensors": {"rope_freqs.weight": [1.5] * 16}},
        {"arch": "llama", "tensors": {"output.weight": Stored.zeros(301, 64, Type.Q8_0)}},
        {"arch": "llama", "split_max_tensors": 12},
    ]
    for options in models:
        with TemporaryDirectory() as folder:
            make_gguf(Path(folder, "m.gguf"), **options)
            yield pack("gguf", Path(folder))


def safetensors_seeds() -> Iterator[bytes]:
    llama3 = {"rope_type": "llama3", "factor": 8, "original_max_position_embeddings": 512}
    llama3 |= {"low_freq_factor": 1, "high_freq_factor": 4}
    mrope = {"rope_theta": 1e7, "partial_rotary_factor": 0.25, "mrope_section": [2, 1, 1]}
    with_bos = {
        "type": "TemplateProcessing",
        "single": [{"SpecialToken": {"id": "s"}}, {"Sequence": {"id": "A"}}],
        "special_tokens": {"s": {"ids": [257]}},
    }
    layers = ["linear_attention", "full_attention"]
    models: list[dict[str, Any]] = [
        *({"arch": arch} for arch in CONFIGS),
        {"arch": "qwen3moe", "fused": False, "kind": Type.F16},
        {"arch": "qwen3", "shards": 2, "kind": Type.BF16},
        {"arch": "llama", "config": {"rope_scaling": llama3}},
        {"arch": "qwen35", "config": {"rope_parameters": mrope, "layer_types": layers}},
    ]
    for number, options in enumerate(models):
        with TemporaryDirectory() as parent:
            folder = make_folder(Path(parent, "m"), **options)
            if number >= len(CONFIGS):
                tokenizer = tokenizer_json(SPLITTERS[-(number % 4) - 1], [(b"a", b"b")])
                tokenizer["model"]["merges"] = ["a b"]
                tokenizer["post_processor"] = {"type": "Sequence", "processors": [with_bos]}
                (folder / "tokenizer.json").write_text(json.dumps(tokenizer, ensure_ascii=False))
                bos = {"bos_token": {"content": END_OF_TEXT}, "add_bos_token": True}
                added = {"added_tokens_decoder": {"290": {"content": "<pad>"}}}
                update_json(folder / "tokenizer_config.json", bos | added)
                update_json(folder / "generation_config.json", {"eos_token_id": [1], "top_p": 0.5})
                templates = [{"name": "default", "template": "a"}]
                update_json(folder / "chat_template.json", {"chat_template": templates})
                (folder / "chat_template.jinja").write_text("{{ messages }}")
            yield pack("safetensors", folder)


def jinja_seeds() -> Iterator[bytes]:
    for source in VALID + INVALID:
        used = {name: VARIABLES[name] for name in re.findall(r"\w+", source) if name in VARIABLES}
        yield f"{source}\0{json.dumps(used)}".encode()
    for variables in CONVERSATIONS[::20]:
        yield f"{CHATML}\0{json.dumps(variables)}".encode()


def tokenizer_seeds() -> Iterator[bytes]:
    merges = "a,a,aa,aa,a,b,ab,a,b,ab, , ,  , ,=,=,e,r, ,t,語,語,".encode().replace(b",", b"\xfe")
    texts = [(text[:200], 0) for text in SAMPLES + random_texts(1, 60)]
    texts += [(unit, 60) for unit in ("a", "ab", "aab", " ", "=", "語", "\u0323\u0302")]
    for number, (text, repeats) in enumerate(texts):
        matches = 0xFF if number % 2 else number
        yield bytes([number, 3 * number % 256, repeats, matches]) + merges + b"\xff" + text.encode()


def responses_bodies() -> Iterator[dict[str, Any]]:
    function = {"type": "function", "name": "f", "parameters": {"type": "object"}}
    custom = {"type": "custom", "name": "p", "format": {"syntax": "lark", "definition": "a: B"}}
    group = {"type": "namespace", "name": "n", "tools": [function | {"defer_loading": True}]}
    allowed = {"type": "allowed_tools", "mode": "auto", "tools": [custom]}
    image = {"type": "input_image", "image_url": "data:,"}
    items: list[dict[str, Any]] = [
        {"type": "message", "role": "developer", "content": [{"type": "input_text", "text": "é"}]},
        {"type": "reasoning", "summary": [{"text": "s"}], "encrypted_content": "moe1.V2h5IMOp"},
        {"type": "function_call", "call_id": "a", "namespace": "n", "name": "f", "arguments": "{"},
        {"type": "custom_tool_call", "call_id": "b", "name": "p", "input": "x"},
        {"type": "function_call_output", "call_id": "a", "output": [image]},
        {"type": "custom_tool_call_output", "call_id": "b", "output": {"n": 2**70}},
        {"type": "additional_tools", "tools": [function]},
    ]
    thinking = {"reasoning": {"effort": "low", "summary": "auto"}}
    for stream in False, True:
        asked = {"input": "hi", "instructions": "i", "stream": stream}
        yield asked | {"input": [USER, *items]}
        yield asked | thinking | {"include": ["reasoning.encrypted_content"]}
        yield asked | {"tools": [custom, group, {"type": "web_search"}], "tool_choice": allowed}
        yield asked | {"text": {"format": {"type": "text"}}, "max_output_tokens": 2}


def messages_bodies() -> Iterator[dict[str, Any]]:
    thought = {"type": "thinking", "thinking": "é", "signature": "s"}
    use = {"type": "tool_use", "id": "a", "name": "f", "input": {"n": 1}}
    result = {"type": "tool_result", "tool_use_id": "a", "content": [{"type": "image"}]}
    turns = [
        {"role": "assistant", "content": [thought, use]},
        {"role": "user", "content": [result]},
    ]
    tools = [{"name": "f", "input_schema": {"type": "object"}}]
    for stream in False, True:
        asked = {"messages": [USER], "max_tokens": 9, "stream": stream}
        yield asked | {"system": [{"type": "text", "text": "s"}], "stop_sequences": ["a"]}
        yield asked | {"thinking": {"type": "enabled", "budget_tokens": 2}}
        yield asked | {"messages": [USER, *turns], "tools": tools, "tool_choice": {"type": "auto"}}


def request_seeds() -> Iterator[bytes]:
    chat, completions, tokenize, detokenize, apply_template, responses, messages, count = range(8)
    options: list[dict[str, Any]] = [
        {"model": "é😀\0", "stream": True, "stream_options": {"include_usage": True}},
        {"temperature": 0.5, "top_p": 0.9, "top_k": 5, "min_p": 0.1, "repeat_penalty": 1.1},
        {"n": 2, "seed": 2**70, "max_tokens": 3, "stop": ["\n", "na"], "ignore_eos": True},
        {"logit_bias": {"5": -100}, "presence_penalty": 1, "response_format": {"type": "text"}},
        {"logit_bias": [[7, False]], "n_predict": -1, "model": "m" * 250},
        {"prompt_cache_key": "k", "system": "x-anthropic-billing-header: 1\nBe brief."},
    ]
    chat_options: list[dict[str, Any]] = [
        {"logprobs": True, "top_logprobs": 2, "reasoning_effort": "none"},
        {"chat_template_kwargs": {"enable_thinking": True, "extra": [1.5]}, "stream": True},
        {"tools": TOOLS[:1], "tool_choice": "auto"},
        {"add_generation_prompt": False},
    ]
    bodies = [(chat, {"messages": [USER]} | more) for more in options + chat_options]
    bodies += [(route, {"messages": h}) for h in HISTORIES for route in (chat, apply_template)]
    prompts = cycle(["héllo <think>|>assistant", [1, 2, 200], ["a", "b"], [[1], [256, 3]]])
    for more in [*options, {"echo": True}, {"logprobs": 2}, {"logprobs": 0, "stream": True}]:
        bodies.append((completions, {"prompt": next(prompts)} | more))
    flags = {"add_special": True, "parse_special": False, "with_pieces": True}
    bodies += [(tokenize, {"content": "é<s>"} | more) for more in ({}, flags)]
    bodies.append((detokenize, {"tokens": [195, 169, 257, 200]}))
    parts = [{"type": "image_url", "image_url": {"url": data_url(saved(drawn(2, 2)))}}, "a"]
    for role in "user", "tool", "system":
        bodies.append((apply_template, {"messages": [USER, {"role": role, "content": parts}]}))
    bodies += [(responses, body) for body in responses_bodies()]
    bodies += [(route, body) for body in messages_bodies() for route in (messages, count)]
    for number, (route, body) in enumerate(bodies):
        yield bytes([route, number % 3]) + json.dumps(body, ensure_ascii=number % 2 == 0).encode()


def reply_seeds() -> Iterator[bytes]:
    json_form, thinking, at_limit, guided, one_call, open_names = (1 << bit for bit in range(6))
    for form, call in (0, xml_call), (json_form, json_call):
        ls = call("ls", path="é/😀")
        typed = call("set", paths=["a", 'b"'], either=7, maybe=None, enum="1", number=-1.5e-7)
        nested = call("set", object={"a": [True, {}]}, any="None", array=[], boolean=False)
        write = call("write", content=" a\n</parameter>\n\n", path="")
        texts = [
            (0, f"Look.\n\n{ls}\n{call('ping')}\nDone."),
            (guided, typed),
            (0, nested.replace("true", "True").replace('"a"', "'a'")),
            (guided | at_limit, f"<think>a</think>\n{nested}"),
            (0, write),
            (0, call("patch", input="*** a\n")),
            (thinking | one_call, f"Hm.\n{typed}\n{ls}\n</think>\n"),
            (open_names, call("new", n=1).removeprefix("<tool_call>")),
            (0, f"Say `<tool_call>`:\n```\n{ls}\n```\n{call('mcp__files__stat')}"),
        ]
        for number, (flags, text) in enumerate(texts):
            yield bytes([form | flags, 255 - 3 * number]) + text.encode()
        yield bytes([form, 255]) + write.encode() + b"\xff</parameter>"


def schema_seeds() -> Iterator[bytes]:
    for seed in range(64):
        flags = seed % 16
        schema, _ = (tool_schema if flags & 2 else answer_schema)(seed)
        if len(text := json.dumps(schema, ensure_ascii=False)) < 2000:
            yield bytes([flags, seed]) + text.encode()
    yield b'\1\0{"$id": "s", "oneOf": [{"$ref": "s#/$defs/a%2F~1"}, {"pattern": "a"}]}'


def keys_seeds() -> Iterator[bytes]:
    lines = [
        "# who may call",
        "ann sk-0123456789abcdefghij",
        "",
        f"bob sha256:{'0123456789abcdef' * 4} requests=5r/m tokens=9000t/d concurrent=2 # late",
        "cy@lab sk-abcdefghij0123456789 delay=1m30s weight=3 models=a,b/c cache=team admin",
        "dee sk-jihgfedcba9876543210 requests=off tokens=off concurrent=off delay=500ms",
    ]
    text = "\n".join(lines)
    for variant in (*lines[1:], text, "\ufeff" + text.replace("\n", "\r\n").replace(" ", "\t")):
        yield f"{variant}\n".encode()
    yield f"{text} # 🌍".encode("utf-16")


def entry_seeds() -> Iterator[bytes]:
    for kind, count, tail in (0, 1, 0), (0, 3, 0), (0, 256, 0), (1, 1, 0), (1, 1, 31):
        fields = struct.pack("<8sII16xQQII32x", b"MOECACHE", 1, kind, 4, 9, count, tail)
        keys = b"".join(bytes([number]) * 16 for number in range(count))
        yield b"\1" + fields + keys + bytes(16) + b"d" * (9 if kind else 4 * count)
    for ending in b"moe", b"0000abcd.tmp":
        yield b"\0" + b"0123456789abcdef" * 2 + b"-021." + ending


def image_seeds() -> Iterator[bytes]:
    image, exif = drawn(21, 13), Image.Exif()
    exif[0x112] = 6
    for kind, modes in ("PNG", "RGB RGBA P 1"), ("JPEG", "RGB L CMYK"), ("WEBP", "RGB RGBA"):
        for mode in modes.split():
            yield saved(image.convert(mode), kind)
        yield saved(image, kind, exif=exif, progressive=True, lossless=True)
    yield saved(image, "WEBP", save_all=True, append_images=[drawn(21, 13, 1)])


def tower_seeds() -> Iterator[bytes]:
    sizes = {"hidden_size": 8, "num_heads": 1, "intermediate_size": 5, "out_hidden_size": 8}
    sizes |= {"depth": 1, "patch_size": 2, "num_position_embeddings": 4}
    model = seeing_model(recorded_json("configs")["qwen35-2"], **sizes)
    for kind in Type.F16, Type.Q8_0:
        with TemporaryDirectory() as folder:
            yield write_mmproj(Path(folder, "m.gguf"), model, kind).read_bytes()


NUMBERS = ["-1", "2147483648", "9223372036854775807", "-9223372036854775808", "1e308", "1e-320"]
JSON_WORDS = [*NUMBERS, "null", "true", "false", "[]", "{}", '":', r"\u0000", r"\u0001", r"\ud83d"]
JINJA_WORDS = [
    "{{ ",
    " }}",
    "{% ",
    " %}",
    "{%-",
    "-%}",
    "{#",
    "#}",
    "**",
    "//",
    "[::-1]",
    "'%*.*f'",
]
TEXT_WORDS = [
    "<|im_end|>",
    "<think>",
    "'ll",
    "\u0301",
    "\u0323",
    "가",
    "\u11a8",
    "\u0f73",
    "\u2028",
]
CALL_WORDS = [
    *(f"<{tag}>" for tag in ("think", "/think", "tool_call", "/tool_call", "/function")),
    *("<function=", "<parameter=", "</parameter>", "\n", "```", "True", "None", "'", '"name":'),
]
MODEL_SOURCES = ["files/*.c", "model/geometry*.c", "model/names.c"]

# The seeds, the sources under engine/ whose short strings go into the dictionary, and more words.
TARGETS: dict[str, tuple[Callable[[], Iterator[bytes]], list[str], list[str]]] = {
    "gguf": (gguf_seeds, MODEL_SOURCES, []),
    "safetensors": (safetensors_seeds, MODEL_SOURCES, JSON_WORDS),
    "jinja": (jinja_seeds, ["text/jinja/*.c"], JINJA_WORDS + NUMBERS),
    "tokenizer": (tokenizer_seeds, [], TEXT_WORDS),
    "request": (request_seeds, ["api/**/*.c", "chat/*.c"], JSON_WORDS + TEXT_WORDS),
    "reply": (reply_seeds, [], JSON_WORDS + CALL_WORDS),
    "schema": (schema_seeds, ["text/grammar/*.c"], [*JSON_WORDS, '"$ref":"#"', "</parameter>"]),
    "keys": (keys_seeds, ["keys/*.c"], [*NUMBERS, "\r", "\ufeff", "1000000000000"]),
    "entry": (entry_seeds, ["cache/entry.c"], []),
    "image": (image_seeds, [], ["IDAT", "PLTE", "tRNS", "eXIf", "VP8X", "VP8L", "ALPH", "EXIF"]),
    "tower": (tower_seeds, ["model/vision/*.c"], []),
}


def words(target: str) -> list[bytes]:
    _, patterns, more = TARGETS[target]
    sources = [path.read_text() for glob in patterns for path in (ROOT / "engine").glob(glob)]
    found = re.findall(r'"([\w.:=-]{2,48})"', "".join(sources))
    if "null" in more:  # A whole member has a fair chance to leave JSON valid.
        values = ("1", "true", '"a"', "[1]", "{}")
        found += [f'"{key}":{value},' for key in found for value in values]
    return sorted({word.encode() for word in found + more})


def write_seeds(target: str, folder: Path) -> list[Path]:
    folder.mkdir(parents=True, exist_ok=True)
    seeds = {folder / f"seed-{number}": seed for number, seed in enumerate(TARGETS[target][0]())}
    for path, seed in seeds.items():
        path.write_bytes(seed)
    return list(seeds)


def main(target: str, folder: Path) -> None:
    write_seeds(target, folder / "corpus")
    escaped = ("".join(f"\\x{byte:02x}" for byte in word) for word in words(target))
    (folder / "dictionary").write_text("".join(f'"{word}"\n' for word in escaped))


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
