"""Seeded weights for a Hugging Face config, with the values that make real weights hard."""

import math

import gguf
import numpy as np
from gguf import GGMLQuantizationType as Type

from tests.models.folder import Config, Model, Weights, geometry_of
from tests.models.geometry import Dims, Geometry
from tests.models.noise import Floats, Noise
from tests.models.vocabulary import make_vocabulary

Shapes = dict[str, Dims]

UNUSED_ROWS = 5  # as in Qwen's models, the embedding has more rows than there are tokens
LOGIT_DEVIATION = 2.0
SCORE_DEVIATION = 2.5  # of attention, which then rests on a few positions
ROUTER_DEVIATION = 2.0  # leaves the last expert chosen a small share, as one of eight has

# (A_log, dt_bias) of successive value heads. Real heads run from forgetting all at every token
# (a rate of 72 and a bias of 15.6) to hardly forgetting at all.
DECAYS = ((-5.5, -2), (4.28, 15.6), (-2, -1.5), (3, -9), (-4, 0.5), (-0.5, -3), (-7, 4))


def _mlp(prefix: str, width: int, hidden: int) -> Shapes:
    return {
        f"{prefix}.gate_proj.weight": (hidden, width),
        f"{prefix}.up_proj.weight": (hidden, width),
        f"{prefix}.down_proj.weight": (width, hidden),
    }


def _feed_forward(g: Geometry, fused: bool) -> Shapes:
    if not g.routed:
        return _mlp("mlp", g.width, g.ffn)
    shapes: Shapes = {"mlp.gate.weight": (g.experts, g.width)}
    if fused:
        shapes["mlp.experts.gate_up_proj"] = (g.experts, 2 * g.ffn, g.width)
        shapes["mlp.experts.down_proj"] = (g.experts, g.width, g.ffn)
    else:
        for expert in range(g.experts):
            shapes |= _mlp(f"mlp.experts.{expert}", g.width, g.ffn)
    if g.hybrid:
        shapes |= _mlp("mlp.shared_expert", g.width, g.shared_ffn)
        shapes["mlp.shared_expert_gate.weight"] = (1, g.width)
    return shapes


def _mixer(g: Geometry, layer: int) -> Shapes:
    if g.is_deltanet(layer):
        rows = {"qkv": g.channels, "z": g.value_width, "a": g.value_heads, "b": g.value_heads}
        return {
            **{f"linear_attn.in_proj_{part}.weight": (n, g.width) for part, n in rows.items()},
            "linear_attn.conv1d.weight": (g.channels, 1, g.conv_taps),
            "linear_attn.A_log": (g.value_heads,),
            "linear_attn.dt_bias": (g.value_heads,),
            "linear_attn.norm.weight": (g.state_size,),
            "linear_attn.out_proj.weight": (g.width, g.value_width),
        }
    heads = {"q": g.heads * (2 if g.hybrid else 1), "k": g.kv_heads, "v": g.kv_heads}
    return {
        **{
            f"self_attn.{part}_proj.weight": (n * g.head_size, g.width) for part, n in heads.items()
        },
        **{f"self_attn.{part}_norm.weight": (g.head_size,) for part in "qk" if g.arch != "llama"},
        "self_attn.o_proj.weight": (g.width, g.heads * g.head_size),
    }


def _vision(settings: Config) -> Shapes:
    width, hidden = settings["hidden_size"], settings["intermediate_size"]
    merged, patch = width * settings["spatial_merge_size"] ** 2, settings["patch_size"]
    modules: Shapes = {
        "patch_embed.proj": (width, 3, settings["temporal_patch_size"], patch, patch),
        "merger.norm": (width,),
        "merger.linear_fc1": (merged, merged),
        "merger.linear_fc2": (settings["out_hidden_size"], merged),
    }
    for block in range(settings["depth"]):
        modules |= {
            f"blocks.{block}.norm1": (width,),
            f"blocks.{block}.attn.qkv": (3 * width, width),
            f"blocks.{block}.attn.proj": (width, width),
            f"blocks.{block}.norm2": (width,),
            f"blocks.{block}.mlp.linear_fc1": (hidden, width),
            f"blocks.{block}.mlp.linear_fc2": (width, hidden),
        }
    shapes: Shapes = {"model.visual.pos_embed.weight": (settings["num_position_embeddings"], width)}
    for name, dims in modules.items():
        shapes |= {f"model.visual.{name}.weight": dims, f"model.visual.{name}.bias": dims[:1]}
    return shapes


def _shapes(config: Config, fused: bool) -> Shapes:
    g = geometry_of(config)
    trunk = "model.language_model" if "text_config" in config else "model"
    shapes: Shapes = {
        f"{trunk}.embed_tokens.weight": (g.vocab, g.width),
        f"{trunk}.norm.weight": (g.width,),
    }
    if not g.tied:
        shapes["lm_head.weight"] = (g.vocab, g.width)
    for layer in range(g.layers + g.mtp_layers):
        prefix = f"{trunk}.layers.{layer}" if layer < g.layers else f"mtp.layers.{layer - g.layers}"
        parts = _mixer(g, layer) | _feed_forward(g, fused)
        parts["input_layernorm.weight"] = parts["post_attention_layernorm.weight"] = (g.width,)
        shapes |= {f"{prefix}.{name}": dims for name, dims in parts.items()}
    if g.mtp_layers:
        shapes["mtp.fc.weight"] = (g.width, 2 * g.width)
        for norm in ("pre_fc_norm_embedding", "pre_fc_norm_hidden", "norm"):
            shapes[f"mtp.{norm}.weight"] = (g.width,)
    return shapes | (_vision(config["vision_config"]) if "vision_config" in config else {})


def _gain(g: Geometry, noise: Noise, module: str, dims: Dims) -> Floats:
    centre = math.sqrt(SCORE_DEVIATION) if module.endswith(("q_norm", "k_norm")) else 1
    offset = 1 if g.hybrid and not module.endswith("linear_attn.norm") else 0
    gain = noise.uniform(dims, 0.4 * centre, 1.5 * centre)
    if g.tied and module.endswith("model.norm"):
        gain[::2] *= -1  # or the model would only ever repeat its input, whatever its layers did
    return gain - np.float32(offset)


def _row_length(g: Geometry, module: str) -> float:
    """The deviation of a matrix's outputs when its inputs have a deviation of 1."""
    if module.endswith(("embed_tokens", "lm_head")):
        return LOGIT_DEVIATION
    if module.endswith(("o_proj", "out_proj", "down_proj")):
        # A layer adds about as much as the embedding. A hybrid's attention is rare and gated, so
        # it needs more weight for its errors to show.
        emphasis = 3 if g.hybrid and module.endswith("o_proj") else 1
        return emphasis * LOGIT_DEVIATION / math.sqrt(g.width)
    if module.endswith(("q_proj", "k_proj")):
        return math.sqrt(SCORE_DEVIATION)
    return ROUTER_DEVIATION if module.endswith("mlp.gate") else 1.0


def _draw(g: Geometry, noise: Noise, name: str, dims: Dims) -> Floats:
    module = name.removesuffix(".weight")
    if module.endswith(("A_log", "dt_bias")):
        column = np.array(DECAYS, np.float32)[:, int(module.endswith("dt_bias"))]
        return np.resize(column, dims) + noise.uniform(dims, -0.1, 0.1)
    if "norm" in module:
        return _gain(g, noise, module, dims)
    return noise.bell(dims, _row_length(g, module) / math.sqrt(dims[-1]))


def seeded_model(config: Config, fused: bool = True, seed: int = 0) -> Model:
    """Like a released model's, every weight is exact in BF16."""
    g = geometry_of(config)
    weights: Weights = {}
    for name, dims in _shapes(config, fused).items():
        drawn = _draw(g, Noise(seed, name), name, dims).ravel()
        weights[name] = gguf.dequantize(gguf.quantize(drawn, Type.BF16), Type.BF16).reshape(dims)
    return Model(config, weights, make_vocabulary(g.vocab - UNUSED_ROWS))
