"""What is read from tokenizer.json and tokenizer_config.json, and what is refused."""

import json

import gguf
import pytest

from tests.probe import ProbeError
from tests.tokenizer.vocabularies import SPLITTERS, added_token, probe, tokenizer_json, write

Kind = gguf.TokenType


def template(*parts):
    single = [{"Sequence" if p == "A" else "SpecialToken": {"id": p, "type_id": 0}} for p in parts]
    special = {"<|im_start|>": {"id": "<|im_start|>", "ids": [258], "tokens": ["<|im_start|>"]}}
    step = {"type": "TemplateProcessing", "single": single, "special_tokens": special}
    return {"type": "Sequence", "processors": [{"type": "ByteLevel"}, step]}


@pytest.fixture
def content():
    """256 bytes, "ab", and added tokens from 257 to 262."""
    return tokenizer_json("qwen35", [(b"a", b"b")])


@pytest.fixture
def read(tmp_path):
    def read(content, config=None, rows=0):
        files = [write(tmp_path / "tokenizer.json", content)]
        if config is not None:
            files.append(write(tmp_path / "tokenizer_config.json", config))
        return probe(files, [{}], rows)[0]

    return read


@pytest.mark.parametrize("splitter", SPLITTERS)
def test_splitters_get_their_gguf_names(read, splitter):
    assert read(tokenizer_json(splitter))["splitter"] == splitter


@pytest.mark.parametrize("merge", ["a b", ["a", "b"]])
def test_merges_are_strings_or_pairs(read, content, merge):
    content["model"]["merges"] = [merge]
    assert read(content)["merges"] == ["a b"]


def test_kinds_padding_and_tokens_that_only_the_configuration_has(read, content):
    more = {263: "<|fim_prefix|>", 264: "<tool_response>", 266: "<tts_pad>"}
    decoder = {str(n): added_token(n, text, n == 266) for n, text in more.items()}
    vocab = read(content, {"added_tokens_decoder": decoder}, rows=268)
    assert list(zip(vocab["tokens"], vocab["kinds"], strict=True))[256:] == [
        ("ab", Kind.NORMAL),
        ("<|endoftext|>", Kind.CONTROL),
        ("<|im_start|>", Kind.CONTROL),
        ("<|im_end|>", Kind.CONTROL),
        ("<think>", Kind.USER_DEFINED),
        ("</think>", Kind.USER_DEFINED),
        ("<tool_call>", Kind.USER_DEFINED),
        ("<|fim_prefix|>", Kind.CONTROL),
        ("<tool_response>", Kind.USER_DEFINED),
        ("[PAD265]", Kind.UNUSED),
        ("<tts_pad>", Kind.CONTROL),
        ("[PAD267]", Kind.UNUSED),
    ]


@pytest.mark.parametrize(
    ("processor", "config", "add_bos"),
    [
        (None, {}, False),
        (None, {"add_bos_token": True}, True),
        (template("A"), {"add_bos_token": None}, False),
        (template("<|im_start|>", "A"), {}, True),
        (template("<|im_start|>", "A"), {"add_bos_token": False}, False),
    ],
)
def test_special_tokens(tmp_path, read, content, processor, config, add_bos):
    names = {"bos_token": "<|im_start|>", "eos_token": {"content": "<|im_end|>"}, "pad_token": None}
    vocab = read(content | {"post_processor": processor}, config | names)
    assert [vocab[key] for key in ("bos", "eos", "pad", "stops")] == [258, 259, -1, [259, 257]]
    converter = gguf.SpecialVocab(tmp_path)
    assert vocab["add_bos"] == add_bos == converter.add_special_token.get("bos", False)


@pytest.mark.parametrize(
    ("path", "value", "message"),
    [
        ("model", None, "model.vocab or model.merges is missing"),
        ("model/type", "Unigram", 'unsupported model type .*"Unigram"'),
        ("model/dropout", 0.1, "unsupported dropout"),
        ("model/end_of_word_suffix", "</w>", "unsupported end_of_word_suffix"),
        ("model/ignore_merges", True, "with ignore_merges"),
        ("model/vocab/ab", 0, "two tokens have the id 0"),
        ("model/vocab/ab", 2**70, 'token "ab" needs an id from 0 to 299'),
        ("model/vocab/ab", 300, 'token "ab" needs an id from 0 to 299'),
        ("model/merges/0", ["a"], r"model.merges\[0\] is not a pair"),
        ("model/merges/0", "a c", r'merge 0 \("a c"\) does not join'),
        ("model/merges/0", "ab", r'merge 0 \("ab"\) does not join'),
        ("normalizer", {"type": "NFKC"}, "unsupported normalizer: .*NFKC"),
        ("normalizer", None, "without NFC"),
        ("pre_tokenizer", {"type": "Metaspace"}, "unsupported pre_tokenizer: .*Metaspace"),
        ("pre_tokenizer/pretokenizers/0/pattern/Regex", "(a+)+", r"pre_tokenizer .*\(a\+\)\+"),
        ("pre_tokenizer/pretokenizers/0/behavior", "Removed", "unsupported pre_tokenizer"),
        ("pre_tokenizer/pretokenizers/1/add_prefix_space", True, "unsupported pre_tokenizer"),
        ("pre_tokenizer/pretokenizers/1/use_regex", True, "unsupported pre_tokenizer"),
        ("added_tokens/0/lstrip", True, "unsupported added token"),
        ("added_tokens/0/content", "", "unsupported added token"),
        ("added_tokens/0/content", "x" * 257, "added token 257 .* at most 256 bytes"),
        ("added_tokens/0/id", -1, "needs an id"),
        ("post_processor", template("A", "<|im_start|>"), "unsupported post_processor"),
        ("post_processor", template("<unknown>", "A"), "unsupported post_processor"),
        ("post_processor", template(), "unsupported post_processor"),
    ],
)
def test_refusals(read, content, path, value, message):
    *parents, last = [int(key) if key.isdigit() else key for key in path.split("/")]
    place = content
    for key in parents:
        place = place[key]
    place[last] = value
    with pytest.raises(ProbeError, match=message):
        read(content, rows=300)


def test_errors_name_the_file(tmp_path, read, content):
    with pytest.raises(ProbeError, match=r"^tokenizer_config\.json: not a JSON object"):
        read(content, [])
    with pytest.raises(ProbeError, match=r"^tokenizer_config\.json: add_bos_token is set"):
        read(content, {"add_bos_token": True})
    (tmp_path / "cut.json").write_text(json.dumps(content)[:500])
    with pytest.raises(ProbeError, match=r"^tokenizer\.json: invalid JSON at line 1, column 500"):
        probe([tmp_path / "cut.json"], [])
