"""Records what the logits processors of transformers do, for tests/sampler_test.c.

python -m tests.run.record_sampling > tests/run/sampling_cases.inc
"""

import torch
import transformers

TOKENS = 1000
PROMPT = [3, 3, 765, 765, 33]
REPLY = [521, 765, 521, 822]
BIASES = {6: 13.5, 277: -3.0}

# temperature, top_k, top_p, min_p, repetition_penalty
CASES = [
    (1.0, 0, 1.0, 0.0, 1.0),
    (0.6, 20, 0.95, 0.0, 1.0),
    (0.7, 5, 1.0, 0.0, 1.3),
    (1.8, 0, 0.5, 0.0, 1.0),
    (0.3, 0, 0.9, 0.0, 1.05),
    (2.0, 0, 1.0, 0.2, 1.0),
    (1.5, 100, 0.8, 0.45, 0.9),
    (1.0, 5000, 0.01, 0.0, 1.0),
]


def distribution(case: tuple[float, int, float, float, float]) -> list[float]:
    """The odds of each token after generate() has applied its processors, in its own order."""
    temperature, top_k, top_p, min_p, repetition = case
    config = transformers.GenerationConfig(
        do_sample=True,
        temperature=temperature,
        top_k=top_k,
        top_p=top_p,
        min_p=min_p or None,
        repetition_penalty=repetition,
        sequence_bias=[[[token], bias] for token, bias in BIASES.items()],
    )
    model = transformers.GPT2LMHeadModel(transformers.GPT2Config(n_layer=1, n_embd=12))
    processors = model._get_logits_processor(config, len(PROMPT), device="cpu")
    logits = torch.tensor([[(i * 7919 % 1009) / 64 - 8 for i in range(TOKENS)]])
    scores = processors(torch.tensor([PROMPT + REPLY]), logits)
    return [float(odds) for odds in scores[0].double().softmax(-1)]


def main() -> None:
    print(f"/* Written by record_sampling.py with transformers {transformers.__version__}. */")
    for case in CASES:
        odds = distribution(case)
        best = max(range(TOKENS), key=odds.__getitem__)
        kept = sum(p > 0 for p in odds)
        mean = sum(token * p for token, p in enumerate(odds))
        settings = ", ".join(str(value) for value in (*case[:4], 0, 0, case[4]))
        print(f"{{{{{settings}}}, {kept}, {best}, {odds[best]:.9f}, {mean:.6f}}},")


if __name__ == "__main__":
    main()
