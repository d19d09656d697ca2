"""A made-up byte-level BPE vocabulary with Qwen's special tokens.

Ids 0 to 255 are the bytes, so any text can be tokenized.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from string import ascii_lowercase

END_OF_TEXT, END_OF_TURN = "<|endoftext|>", "<|im_end|>"
CONTROL_TOKENS = (END_OF_TEXT, "<|im_start|>", END_OF_TURN)
IMAGE_TOKENS = ("<|vision_start|>", "<|image_pad|>", "<|vision_end|>")  # only as `extra`
TAGS = tuple(
    f"<{slash}{name}>" for name in ("think", "tool_call", "tool_response") for slash in ("", "/")
)

CHATML = (
    "{% for message in messages %}"
    "{{ '<|im_start|>' + message.role + '\\n' + message.content + '<|im_end|>\\n' }}"
    "{% endfor %}"
    "{% if add_generation_prompt %}{{ '<|im_start|>assistant\\n' }}{% endif %}"
)

_UNPRINTABLE = [byte for byte in range(256) if byte <= 32 or 127 <= byte <= 160 or byte == 173]
_STAND_INS = {byte: 256 + rank for rank, byte in enumerate(_UNPRINTABLE)}


def spell(piece: str | bytes) -> str:
    """A piece as vocabularies write it: one printable character a byte."""
    raw = piece if isinstance(piece, bytes) else piece.encode("utf-8", "surrogateescape")
    return raw.decode("latin-1").translate(_STAND_INS)


@dataclass(frozen=True)
class Vocabulary:
    tokens: list[str]
    merges: list[tuple[str, str]]
    splitter: str | None = None  # GGUF's name for it, unless it is the architecture's own

    def id(self, piece: str | bytes) -> int:
        return self.tokens.index(spell(piece))

    def text(self, ids: Sequence[int]) -> bytes:
        bytes_of = {stand_in: byte for byte, stand_in in _STAND_INS.items()}
        return "".join(self.tokens[i] for i in ids).translate(bytes_of).encode("latin-1")


def merged_vocabulary(merges: list[tuple[str, str]]) -> Vocabulary:
    """Bytes, what the merges make of them, then the special tokens."""
    tokens = [spell(bytes([byte])) for byte in range(256)]
    tokens += [left + right for left, right in merges]
    return Vocabulary([*tokens, *CONTROL_TOKENS, *TAGS], merges)


def make_vocabulary(size: int, extra: Sequence[str | bytes] = ()) -> Vocabulary:
    """Bytes, merged letters, the special tokens, `extra`, then filler up to `size`.

    No merge leads to an extra or filler token: a model can say one, but no text becomes one.
    """
    pairs = list(product(ascii_lowercase, ascii_lowercase))
    merges = pairs + [(spell(" "), left + right) for left, right in pairs]
    del merges[size - 256 - len(CONTROL_TOKENS + TAGS) - len(extra) :]
    tokens = list(dict.fromkeys([*merged_vocabulary(merges).tokens, *map(spell, extra)]))
    tokens += [spell(f" t{number}") for number in range(len(tokens), size)]
    return Vocabulary(tokens, merges)
