"""Records the experts that a real model chooses as it reads texts of different kinds.

    python -m tests.offload.record MODEL_FOLDER

Needs torch and transformers. routing.npz is of IBM's granite-3.1-1b-a400m-instruct (Apache 2.0).
"""

import sys
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers

from tests.probe import ROOT

TEXTS = ("docs/scheduling.md", "engine/cache/store.c", "tests/emulator/harness.py", "docs/keys.md")
TOKENS = 512  # of each text


def main() -> None:
    tokenizer = transformers.AutoTokenizer.from_pretrained(sys.argv[1])
    model = transformers.AutoModelForCausalLM.from_pretrained(sys.argv[1], dtype=torch.float32)
    layers: list[Any] = []

    def note(router: Any, inputs: Any, _: Any) -> None:
        (weight,) = router.parameters()
        logits = inputs[0].reshape(-1, weight.shape[1]) @ weight.T
        layers.append(logits.topk(model.config.num_experts_per_tok).indices.numpy())

    for name, module in model.named_modules():
        if name.endswith(".router"):
            module.register_forward_hook(note)
    texts = [tokenizer((ROOT / name).read_text()).input_ids[:TOKENS] for name in TEXTS]
    with torch.no_grad():
        model.model(torch.tensor([[token for text in texts for token in text]]))
    # [token][layer][choice], the likeliest first
    choices = np.stack(layers, axis=1).astype(np.uint8)
    np.savez_compressed(Path(__file__).with_name("routing.npz"), choices=choices)


if __name__ == "__main__":
    main()
