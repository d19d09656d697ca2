"""The forward pass in NumPy, on a GGUF file's dequantized weights.

Judging a quantized file takes a thousand positions of its dequantized model, too many to commit
for every type. This computes them, and test_yardsticks.py holds it to transformers' own values.
Activations are [sequence][token][...].
"""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from tests.models.folder import Weights
from tests.models.geometry import Geometry

Array = NDArray[Any]


def log_softmax(x: Array) -> Array:
    shifted = x - x.max(-1, keepdims=True)
    return np.asarray(shifted - np.log(np.exp(shifted).sum(-1, keepdims=True)))


def _sigmoid(x: Array) -> Array:
    return np.asarray(0.5 + 0.5 * np.tanh(x / 2))


def _silu(x: Array) -> Array:
    return np.asarray(x * _sigmoid(x))


def _unit(x: Array) -> Array:
    return np.asarray(x / np.sqrt((x * x).sum(-1, keepdims=True) + 1e-6))


def _apply(matrix: Array, x: Array) -> Array:
    return np.asarray(x.reshape(-1, x.shape[-1]) @ matrix.T).reshape(*x.shape[:-1], len(matrix))


def _split_heads(x: Array, heads: int) -> Array:
    return x.reshape(*x.shape[:2], heads, -1)


class Reference:
    """One run over sequences of equal length.

    With `last`, the final layer and the logits are of only so many positions. A model whose only
    attention is in that layer then takes linear time.
    """

    def __init__(self, geometry: Geometry, weights: Weights, tokens: Array, last: int = 0) -> None:
        self._g, self._weights, self._prefix = geometry, weights, ""
        self.router_margins = np.full(tokens.shape, np.inf)  # last expert in over first one out
        x = self._get("token_embd")[tokens]
        for layer in range(geometry.layers):
            self._prefix = f"blk.{layer}."
            kept = np.s_[:, -last if layer == geometry.layers - 1 else 0 :]
            normed = self._norm("attn_norm", x)
            if geometry.is_deltanet(layer):
                x = (x + self._deltanet(normed))[kept]
            else:
                x = x[kept] + self._attention(normed, queries=x[kept].shape[1])
            self.router_margins = self.router_margins[kept]
            normed = self._norm("post_attention_norm" if geometry.hybrid else "ffn_norm", x)
            x = x + (self._experts(normed) if geometry.routed else self._mlp("", normed))
        self._prefix = ""
        self.hidden = self._norm("output_norm", x)
        self.logits = self.head(self.hidden)

    def head(self, hidden: Array) -> Array:
        return _apply(self._weights[f"{'token_embd' if self._g.tied else 'output'}.weight"], hidden)

    def mtp(self, tokens: Array, followed: Array) -> Array:
        """The MTP block's hidden rows, from each token and the hidden row that it follows."""
        g, embedded = self._g, self._weights["token_embd.weight"][tokens]
        self._prefix, self.router_margins = f"blk.{g.layers}.", np.full(tokens.shape, np.inf)
        halves = self._norm("nextn.enorm", embedded), self._norm("nextn.hnorm", followed)
        x = self._project("nextn.eh_proj", np.concatenate(halves, -1))
        x = x + self._attention(self._norm("attn_norm", x), queries=x.shape[1])
        normed = self._norm("post_attention_norm", x)
        x = x + (self._experts(normed) if g.routed else self._mlp("", normed))
        return self._norm("nextn.shared_head_norm", x)

    def _get(self, name: str) -> Array:
        full = self._prefix + name
        return self._weights[full if full in self._weights else full + ".weight"]

    def _project(self, name: str, x: Array) -> Array:
        return _apply(np.atleast_2d(self._get(name)), x)

    def _norm(self, name: str, x: Array) -> Array:
        root_mean_square = np.sqrt((x * x).mean(-1, keepdims=True) + self._g.eps)
        return np.asarray(self._get(name) * x / root_mean_square)

    def _rotate(self, x: Array) -> Array:
        g = self._g
        pairs = np.arange(g.rotary // 2)
        frequencies = g.rope_base ** (-2 * pairs / g.rotary)
        frequencies /= self._weights.get("rope_freqs.weight", 1)
        turns = np.exp(1j * np.arange(x.shape[1])[:, None, None] * frequencies)
        first, second = (2 * pairs, 2 * pairs + 1)
        if g.arch != "llama":
            first, second = pairs, pairs + len(pairs)
        turned = (x[..., first] + 1j * x[..., second]) * turns
        out = x.copy()
        out[..., first], out[..., second] = turned.real, turned.imag
        return out

    def _attention(self, x: Array, queries: int) -> Array:
        g, length = self._g, x.shape[1]
        q, gate = np.split(_split_heads(self._project("attn_q", x), g.heads), [g.head_size], -1)
        k, v = (_split_heads(self._project(name, x), g.kv_heads) for name in ("attn_k", "attn_v"))
        if g.arch != "llama":
            q, k = self._norm("attn_q_norm", q), self._norm("attn_k_norm", k)
        source = np.arange(g.heads) // (g.heads // g.kv_heads)
        q, k, v = (
            part.swapaxes(1, 2)
            for part in (
                self._rotate(q)[:, -queries:],
                self._rotate(k)[:, :, source],
                v[:, :, source],
            )
        )
        seen = np.tri(queries, length, length - queries, bool)
        scores = np.where(seen, q @ k.swapaxes(2, 3) * g.head_size**-0.5, -np.inf)
        out = (np.exp(log_softmax(scores)) @ v).swapaxes(1, 2)
        if g.hybrid:
            out = out * _sigmoid(gate[:, -queries:])
        return self._project("attn_output", out.reshape(len(x), queries, -1))

    def _convolve(self, x: Array) -> Array:
        taps = self._get("ssm_conv1d").T
        padded = np.pad(x, ((0, 0), (len(taps) - 1, 0), (0, 0)))
        terms = [tap * padded[:, i : i + x.shape[1]] for i, tap in enumerate(taps)]
        return _silu(np.sum(terms, axis=0))

    def _deltanet(self, x: Array) -> Array:
        g = self._g
        mixed = self._convolve(self._project("attn_qkv", x))
        heads = _split_heads(mixed, 2 * g.key_heads + g.value_heads)
        q, k, v = np.split(heads, [g.key_heads, 2 * g.key_heads], axis=2)
        source = np.arange(g.value_heads) % g.key_heads
        q, k = _unit(q)[:, :, source] * g.state_size**-0.5, _unit(k)[:, :, source]
        beta = _sigmoid(self._project("ssm_beta", x))
        step = np.logaddexp(0, self._project("ssm_alpha", x) + self._get("ssm_dt.bias"))
        decay = np.exp(self._get("ssm_a") * step)

        state = np.zeros((len(x), g.value_heads, g.state_size, g.state_size), np.float32)
        out = np.empty_like(v)
        for t in range(x.shape[1]):
            state *= decay[:, t, :, None, None]
            delta = beta[:, t, :, None, None] * (v[:, t, :, None] - k[:, t, :, None] @ state)
            state += k[:, t, :, :, None] * delta
            out[:, t] = (q[:, t, :, None] @ state)[:, :, 0]
        out = self._norm("ssm_norm", out).reshape(*x.shape[:2], -1)
        return self._project("ssm_out", out * _silu(self._project("attn_gate", x)))

    def _mlp(self, suffix: str, x: Array, *expert: int) -> Array:
        gate, up, down = (self._get(f"ffn_{p}{suffix}")[expert] for p in ("gate", "up", "down"))
        return _apply(down, _silu(_apply(gate, x)) * _apply(up, x))

    def _experts(self, x: Array) -> Array:
        g = self._g
        scores = self._project("ffn_gate_inp", x)
        ranked = np.sort(scores)
        last_in, first_out = ranked[..., -g.experts_used], ranked[..., -g.experts_used - 1]
        self.router_margins = np.minimum(self.router_margins, last_in - first_out)
        shares = np.exp(log_softmax(np.where(scores >= last_in[..., None], scores, -np.inf)))
        out = np.zeros_like(x)
        for expert in range(g.experts):
            chosen = shares[..., expert] > 0
            out[chosen] += shares[chosen][:, expert, None] * self._mlp("_exps", x[chosen], expert)
        if g.hybrid:
            out += _sigmoid(self._project("ffn_gate_inp_shexp", x)) * self._mlp("_shexp", x)
        return out
