"""Texts on which tokenizers are apt to differ."""

import random
import unicodedata
from pathlib import Path

WHITE_SPACE = " \t\n\r\v\f\x1c\x1f\x85\xa0\u1680\u180e\u2003\u200b\u2028\u2029\u202f\u3000\ufeff"

SAMPLES = [
    "",
    " ",
    "Hello, world! It's they'RE I'Ll we'd 'tis it'ſ don’t",
    Path(__file__).read_text(encoding="utf-8"),
    "int main(void)\r\n{\r\n\tif (a[0] >= 0x1F && *p++ != '\\0')  \n\n\n        return -1;\n}\n",
    "3 33 333 3333 33333  3.14 1,000,000 ١٢٣٤ ²³ Ⅻ ½ x   7\n\n8",
    "café cafe\u0301 Ångström A\u030a \u212b ﬁ naïve Tiếng Việt e\u0323\u0302 e\u0302\u0323",
    "\u0301\u0323 starts with marks; \u0958 \u0f73 \u0344 \u2000 \uf900 \U0001d160 \u1f82",
    "今天天气很好，我想在apple工作1314151天～ こんにちは か\u3099 ｶﾞ 𠮷野家",
    "한국어 \u1112\u1161\u11ab\u1100\u1173\u11af 가\u11a7 가\u11a8 각\u11a8 \u1100\u11a7\u1161",
    "नमस्ते दुनिया สวัสดีครับ مَرْحَبًا שָׁלוֹם Привет ελληνικά କୋ \u0b47\u0b3e",
    "🚀 😶\u200d🌫\ufe0f 👩🏽\u200d💻 🇫🇷 1\ufe0f\u20e3 ✅🦙🦙",
    "\n \n\n \n\n\n \t \t\t \t\n  \n   \n    a" + "".join(f"a{c}{c}b {c}." for c in WHITE_SPACE),
    "".join(map(chr, range(0x100))) + " th\x04e \U000e0041 \U0010ffff \ufffd",
    "<|im_start|>user\n <think>a</think><|im_end|> <|im_end| <<|endoftext|>> <tool_call>\u0301",
    *(unit * (3001 // len(unit)) + "x" for unit in ["a", " ", "\n ", "=", "ab", "語", "7"]),
    "a" + "\u0301\u0323\u0327" * 1000,
]

# Later characters are classed and normalized by each library's own version of Unicode.
SETTLED = [
    character
    for character in map(chr, range(0x30000))
    if unicodedata.ucd_3_2_0.category(character) not in ("Cn", "Cs", "Co")
]
MARKS = [character for character in SETTLED if unicodedata.combining(character)]
COMPOSED = [c for c in SETTLED if c < "\u3400" and unicodedata.normalize("NFD", c) != c]


def random_texts(seed: int, count: int) -> list[str]:
    rng = random.Random(seed)
    pools = [
        list(WHITE_SPACE),
        list("  \n\r'sStTmd019.,-_(e"),
        SAMPLES[3].split(),
        [*"".join(SAMPLES[5:12])],
        SETTLED,
        MARKS,
        COMPOSED,
        [unicodedata.normalize("NFD", character) for character in COMPOSED],
        [chr(c) for c in range(0x1100, 0x1200)] + ["가"] * 50,
        ["<|im_end|>", "<think>", "<|", "|>", "'ll", "'VE"],
    ]

    def text() -> str:
        mixed = rng.sample(pools, rng.randint(1, 4))
        return "".join(rng.choice(rng.choice(mixed)) for _ in range(rng.randrange(40)))

    return [text() for _ in range(count)]
