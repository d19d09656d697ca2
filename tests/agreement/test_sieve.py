"""A sieve finds a real head's likeliest token in any language, and wherever its id lies."""

import numpy as np
import pytest
import tokenizers

from tests.agreement.cases import REAL_MODEL
from tests.agreement.programs import run
from tests.agreement.reference import Reference, log_softmax
from tests.models.gguf_form import gguf_weights
from tests.probe import BUILD

pytestmark = pytest.mark.slow

TOKENS = 128
LEAST_FOUND = 0.95  # of the probability that the likeliest tokens have

TEXTS = {
    "English": "The harbour froze early that winter, and the ferry stayed at its mooring until "
    "March. Children walked across to the island school, following a line of fir branches that "
    "the pilot had set in the ice. Nobody could remember a colder year, although the oldest "
    "fishermen claimed otherwise. When the thaw came at last it came in a single night, with a "
    "noise like distant artillery, and by morning the gulls had returned to the open water. The "
    "council met that week to discuss a bridge, as it had after every hard winter for a century, "
    "and decided once again that the money would be better spent on repairing the church roof "
    "and the road to the sawmill.",
    "code": "def merge(left, right):\n    result = []\n    i = j = 0\n    while i < len(left) and "
    "j < len(right):\n        if left[i] <= right[j]:\n            result.append(left[i])\n"
    "            i += 1\n        else:\n            result.append(right[j])\n            j += 1\n"
    "    return result + left[i:] + right[j:]\n\n\ndef merge_sort(items):\n    if len(items) < 2:"
    "\n        return items\n    middle = len(items) // 2\n    return merge(merge_sort(items"
    "[:middle]), merge_sort(items[middle:]))\n",
    "German": "Der Hafen fror in jenem Winter früh zu, und die Fähre blieb bis zum März an ihrem "
    "Liegeplatz. Die Kinder gingen zu Fuß zur Schule auf der Insel und folgten dabei einer Reihe "
    "von Tannenzweigen, die der Lotse in das Eis gesteckt hatte. Niemand konnte sich an ein "
    "kälteres Jahr erinnern, obwohl die ältesten Fischer das Gegenteil behaupteten.",
    "Russian": "В ту зиму гавань замёрзла рано, и паром простоял у причала до марта. Дети ходили "
    "в школу на острове пешком, вдоль еловых веток, которые лоцман воткнул в лёд. Никто не помнил "
    "более холодного года, хотя старые рыбаки утверждали обратное.",
    "Chinese": "那年冬天港口很早就结冰了。渡船一直停在码头直到三月。孩子们沿着领航员插在冰上的"
    "一排松枝步行去岛上的学校。没有人记得有过更冷的一年。可是最老的渔民却不这么说。"
    "解冻终于来了。第二天早上海鸥就回到了水面上。",
}


def test_the_likeliest_token_passes_the_sieve(real_workshop, tmp_path):
    folder, model = real_workshop.folder(REAL_MODEL), real_workshop.model(REAL_MODEL)
    tokenizer = tokenizers.Tokenizer.from_file(str(folder / "tokenizer.json"))
    tokens = np.array([tokenizer.encode(text).ids[:TOKENS] for text in TEXTS.values()])
    reference = Reference(model.geometry, gguf_weights(model), tokens)
    reference.hidden.astype(np.float32).tofile(tmp_path / "rows")
    printed = run(BUILD / "tests/probes/sieve", folder, tmp_path / "rows")

    best, weight = reference.logits.argmax(-1), np.exp(log_softmax(reference.logits).max(-1))
    found = np.array(printed.split(), int).reshape(best.shape) == best
    parts = {name: np.s_[row] for row, name in enumerate(TEXTS)}
    parts["high ids"] = best >= model.geometry.vocab // 8
    assert parts["high ids"].sum() > 30
    for name, part in parts.items():
        share = np.average(found[part], weights=weight[part])
        print(f"{name}: {found[part].mean():.3f} of the tokens, {share:.3f} of their probability")
        assert share > LEAST_FOUND, name
