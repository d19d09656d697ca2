"""Token ids against the `tokenizers` package."""

import importlib.metadata
import itertools
import random
import unicodedata

import pytest
from tokenizers import Tokenizer

from tests.needs import named
from tests.tokenizer.texts import SAMPLES, SETTLED, random_texts
from tests.tokenizer.vocabularies import SPLITTERS, probe, qwen_merges, tokenizer_json, write

NONE, TAGS, CONTROL, ALL = range(4)
IM_END, THINK = 258, 259  # in a vocabulary without merges


def assert_agrees(path, texts):
    reference = Tokenizer.from_file(str(path))
    answers = probe([path], [{"text": text} for text in texts])
    for text, answer in zip(texts, answers, strict=True):
        ids = reference.encode(text, add_special_tokens=False).ids
        assert answer["ids"] == ids, ascii(text)
        assert answer["text"] == reference.decode(ids, skip_special_tokens=False)


@pytest.fixture
def saved(tmp_path):
    return lambda *args: write(tmp_path / "tokenizer.json", tokenizer_json(*args))


@pytest.fixture(scope="module", name="qwen_merges")
def qwen_merges_if_installed():
    try:
        return qwen_merges()
    except importlib.metadata.PackageNotFoundError:
        pytest.skip("the dashscope package, which holds Qwen's vocabulary, is not installed")


@pytest.mark.parametrize(
    ("variable", "name"), [("MOE_REAL_MODEL", "tokenizer.json"), ("MOE_GPT2_TOKENIZER", "")]
)
def test_published_files(variable, name):
    assert_agrees(named(variable) / name, SAMPLES + random_texts(1, 1500))


@pytest.mark.parametrize(
    "splitter",
    ["qwen35", *(pytest.param(s, marks=pytest.mark.slow) for s in ("qwen2", "llama-bpe"))],
)
def test_qwen_vocabulary(saved, qwen_merges, splitter):
    assert len(qwen_merges) == 151_387
    assert_agrees(saved(splitter, qwen_merges), SAMPLES + random_texts(2, 1500))


def every_pair():
    """With these merges in a random order, a misplaced cut between words changes the tokens."""
    pairs = [(bytes([a]), bytes([b])) for a, b in itertools.product(range(0xF5), repeat=2)]
    random.Random(3).shuffle(pairs)
    return pairs


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_splitters(saved, splitter):
    path = saved(splitter, every_pair(), [b" world", b"333"])
    assert_agrees(path, SAMPLES + random_texts(4, 1500))


@pytest.mark.slow
@pytest.mark.parametrize("splitter", SPLITTERS)
def test_every_settled_character(saved, splitter):
    texts = [f"a{c}a {c}1{c}.{c}\u0323{c}  {c}" for c in SETTLED]
    batches = ["\n".join(texts[at : at + 50]) for at in range(0, len(texts), 50)]
    assert_agrees(saved(splitter, every_pair()), batches)


@pytest.mark.parametrize("seed", range(8))
def test_long_words_under_merges_in_any_order(saved, seed):
    rng = random.Random(seed)
    tokens, merges = [b"a", b"b", b"c"], []
    while len(merges) < 60:
        pair = rng.choice(tokens), rng.choice(tokens)
        if len(b"".join(pair)) <= 8:
            merges.append(pair)
            tokens.append(b"".join(pair))
    if seed % 2:
        rng.shuffle(merges)
    words = [b"".join(rng.choices(tokens, k=k)).decode() for k in [1, 1, 2, 3, 300, 3000] * 8]
    assert_agrees(saved("gpt-2", merges), words)


def test_the_last_character_can_change_the_first_token(saved):
    """Each character merges with its right neighbour first, so pairs form from the word's end."""
    characters = [chr(0x4E00 + i).encode() for i in range(2000)]
    merges = [(c[:1], c[1:2]) for c in characters] + [(c[:2], c[2:]) for c in characters]
    merges += reversed(list(itertools.pairwise(characters)))
    words = [b"".join(characters[:n]).decode() for n in (700, 701, 1999, 2000)]
    assert_agrees(saved("gpt-2", merges), words)


@pytest.mark.parametrize(
    ("stretches", "expected"),
    [
        ([[17, ALL]], [IM_END, THINK]),
        ([[17, NONE]], [*b"<|im_end|><think>"]),
        ([[17, TAGS]], [*b"<|im_end|>", THINK]),
        ([[17, CONTROL]], [IM_END, *b"<think>"]),
        ([[0, NONE], [4, ALL], [4, NONE], [12, ALL], [17, TAGS]], [IM_END, THINK]),
        ([[9, ALL], [10, TAGS], [17, ALL]], [*b"<|im_end|>", THINK]),
        ([[3, ALL], [4, NONE], [11, ALL], [12, CONTROL], [17, ALL]], [*b"<|im_end|><think>"]),
    ],
)
def test_stretches_allow_added_tokens(saved, stretches, expected):
    [answer] = probe([saved("qwen2")], [{"text": "<|im_end|><think>", "stretches": stretches}])
    assert answer["ids"] == expected


def test_ordinary_tokens_cross_stretches(saved):
    request = {"text": "ab", "stretches": [[1, ALL], [2, NONE]]}
    assert probe([saved("qwen2", [(b"a", b"b")])], [request])[0]["ids"] == [256]


@pytest.mark.parametrize("splitter", ["qwen2", "llama-bpe"])
def test_text_cannot_merge_into_a_control_token(tmp_path, splitter):
    content = tokenizer_json(splitter, [(b"<", b"|"), (b"<|", b">")])
    content["added_tokens"][0] |= {"id": 257, "content": "<|>"}
    requests = [{"text": "<|>", "stretches": [[3, match]]} for match in (NONE, ALL)]
    answers = probe([write(tmp_path / "tokenizer.json", content)], requests)
    assert [answer["ids"] for answer in answers] == [[256, ord(">")], [257]]


def test_the_leftmost_then_longest_added_token_wins(tmp_path):
    content = tokenizer_json("qwen2")
    for token, text in zip(
        content["added_tokens"], ["ab", "abab", "ba", "b ", "語", "aab"], strict=True
    ):
        token["content"] = text
    path = write(tmp_path / "tokenizer.json", content)
    assert_agrees(path, ["".join(text) for text in itertools.product("ab ", repeat=6)])
    finds = [{"find": text} for text in ["ab", "aba", "abab", "ababa", "語", "a", ""]]
    assert probe([path], finds) == [256, -1, 257, -1, 260, -1, -1]


def test_a_limit_stops_only_what_exceeds_it(saved):
    doubling = [(b"a" * 2**n, b"a" * 2**n) for n in range(4)]
    texts = ["a" * 160_000, "<think>" * 10_000, " b" * 5000]
    requests = [{"text": text, "limit": limit} for text in texts for limit in (10_000, 9999, 10)]
    counts = [len(answer["ids"]) for answer in probe([saved("qwen2", doubling)], requests)]
    assert counts[0::3] == counts[1::3] == [10_000] * 3
    assert all(10 < count < 2000 for count in counts[2::3])


RUNS = ["a", " ", "\n", " \n", "!", "\u0301\u0323", "語", "<|im_"]


@pytest.mark.parametrize("splitter", ["qwen35", "smollm"])
@pytest.mark.parametrize("size", [2**20, pytest.param(2**25, marks=pytest.mark.slow)])
def test_runs_of_one_thing(saved, splitter, size):
    """Quadratic work would not finish, and an exhausted regex stack would be an error."""
    merges = [(unit * 2**n, unit * 2**n) for unit in (b"a", b" ") for n in range(7)]
    texts = [unit * (size // len(unit.encode())) + "x" for unit in RUNS]
    requests = [{"text": text, "limit": 1000} for text in texts] + [{"text": t} for t in texts[:2]]
    answers = probe([saved(splitter, merges)], requests, sanitized=False)
    assert all(1000 < len(answer["ids"]) < 4000 for answer in answers[:-2])
    assert [answer["text"] for answer in answers[-2:]] == texts[:2]
    assert len(answers[-2]["ids"]) == size // 128 + 1


def test_normalization_agrees_with_python_too(saved):
    texts = [text.replace("<", "") for text in random_texts(5, 3000)]
    answers = probe([saved("qwen2")], [{"text": text} for text in texts])
    assert [a["text"] for a in answers] == [unicodedata.normalize("NFC", text) for text in texts]
