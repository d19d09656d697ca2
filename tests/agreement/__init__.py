"""Shows that the engine's logits agree with transformers' and llama.cpp's, within rounding.

Models are rebuilt from a seed in each run. `recorded/` holds what the two oracles said of them,
and `python -m tests.agreement.record` makes it again.

The rule is a mean KL divergence under 1e-5 with F32 weights and an f16 cache, and otherwise at most
twice llama.cpp's own divergence from the dequantized model, on the same file and tokens.
"""
