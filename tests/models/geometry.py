"""A model's sizes, and the GGUF settings and tensor shapes that follow from them."""

from dataclasses import dataclass

ARCHITECTURES = ("qwen35moe", "qwen35", "qwen3moe", "qwen3", "llama")

Dims = tuple[int, ...]
Setting = int | float | list[int]


@dataclass(frozen=True)
class Geometry:
    """Sizes that an architecture has no use for are ignored."""

    arch: str
    layers: int
    width: int
    vocab: int
    heads: int
    kv_heads: int
    head_size: int
    ffn: int  # of the dense MLP, or of one expert
    experts: int = 0
    experts_used: int = 0
    shared_ffn: int = 0
    key_heads: int = 0
    value_heads: int = 0
    state_size: int = 0
    conv_taps: int = 4
    attention_interval: int = 4
    mtp_layers: int = 0
    tied: bool = False
    context: int = 262144
    rope_base: float = 1e7
    eps: float = 1e-6

    @property
    def hybrid(self) -> bool:
        return self.arch.startswith("qwen35")

    @property
    def routed(self) -> bool:
        return self.arch.endswith("moe")

    @property
    def rotary(self) -> int:
        return self.head_size // 4 if self.hybrid else self.head_size

    @property
    def rope_sections(self) -> list[int]:
        """How many rotated pairs follow time, row and column."""
        return [len(range(axis, self.rotary // 2, 3)) for axis in range(3)]

    @property
    def value_width(self) -> int:
        return self.value_heads * self.state_size

    @property
    def channels(self) -> int:
        return 2 * self.key_heads * self.state_size + self.value_width

    def is_deltanet(self, layer: int) -> bool:
        return self.hybrid and layer < self.layers and (layer + 1) % self.attention_interval != 0


def gguf_settings(g: Geometry) -> dict[str, Setting]:
    """The keys that follow the architecture's name."""
    settings: dict[str, Setting] = {
        "block_count": g.layers + g.mtp_layers,
        "context_length": g.context,
        "embedding_length": g.width,
        "attention.head_count": g.heads,
        "attention.head_count_kv": g.kv_heads,
        "attention.key_length": g.head_size,
        "attention.value_length": g.head_size,
        "attention.layer_norm_rms_epsilon": float(g.eps),
        "rope.freq_base": float(g.rope_base),
    }
    if g.arch != "qwen35moe":
        settings["feed_forward_length"] = g.ffn
    else:
        settings["expert_shared_feed_forward_length"] = g.shared_ffn
    if g.routed:
        settings["expert_count"] = g.experts
        settings["expert_used_count"] = g.experts_used
        settings["expert_feed_forward_length"] = g.ffn
    if g.hybrid or g.arch == "llama":
        settings["rope.dimension_count"] = g.rotary
    if g.hybrid:
        settings["rope.dimension_sections"] = [*g.rope_sections, 0]
        settings["full_attention_interval"] = g.attention_interval
        settings["ssm.conv_kernel"] = g.conv_taps
        settings["ssm.state_size"] = g.state_size
        settings["ssm.group_count"] = g.key_heads
        settings["ssm.time_step_rank"] = g.value_heads
        settings["ssm.inner_size"] = g.value_width
    if g.mtp_layers:
        settings["nextn_predict_layers"] = g.mtp_layers
    return settings


def _attention(g: Geometry) -> dict[str, Dims]:
    queries = g.heads * g.head_size
    shapes: dict[str, Dims] = {
        "attn_q.weight": (2 * queries if g.hybrid else queries, g.width),
        "attn_k.weight": (g.kv_heads * g.head_size, g.width),
        "attn_v.weight": (g.kv_heads * g.head_size, g.width),
        "attn_output.weight": (g.width, queries),
    }
    if g.arch != "llama":
        shapes["attn_q_norm.weight"] = shapes["attn_k_norm.weight"] = (g.head_size,)
    return shapes


def _deltanet(g: Geometry) -> dict[str, Dims]:
    return {
        "attn_qkv.weight": (g.channels, g.width),
        "attn_gate.weight": (g.value_width, g.width),
        "ssm_alpha.weight": (g.value_heads, g.width),
        "ssm_beta.weight": (g.value_heads, g.width),
        "ssm_a": (g.value_heads,),
        "ssm_dt.bias": (g.value_heads,),
        "ssm_conv1d.weight": (g.channels, g.conv_taps),
        "ssm_norm.weight": (g.state_size,),
        "ssm_out.weight": (g.width, g.value_width),
    }


def _mlp(suffix: str, width: int, hidden: int, *stack: int) -> dict[str, Dims]:
    return {
        f"ffn_gate{suffix}.weight": (*stack, hidden, width),
        f"ffn_up{suffix}.weight": (*stack, hidden, width),
        f"ffn_down{suffix}.weight": (*stack, width, hidden),
    }


def _feed_forward(g: Geometry) -> dict[str, Dims]:
    if not g.routed:
        return _mlp("", g.width, g.ffn)
    shapes = _mlp("_exps", g.width, g.ffn, g.experts)
    shapes["ffn_gate_inp.weight"] = (g.experts, g.width)
    if g.hybrid:
        shapes |= _mlp("_shexp", g.width, g.shared_ffn)
        shapes["ffn_gate_inp_shexp.weight"] = (g.width,)
    return shapes


def _layer(g: Geometry, layer: int) -> dict[str, Dims]:
    second_norm = "post_attention_norm" if g.hybrid else "ffn_norm"
    shapes: dict[str, Dims] = {"attn_norm.weight": (g.width,), f"{second_norm}.weight": (g.width,)}
    shapes |= _deltanet(g) if g.is_deltanet(layer) else _attention(g)
    shapes |= _feed_forward(g)
    if layer >= g.layers:
        shapes["nextn.eh_proj.weight"] = (g.width, 2 * g.width)
        for norm in ("enorm", "hnorm", "shared_head_norm"):
            shapes[f"nextn.{norm}.weight"] = (g.width,)
    return shapes


def gguf_shapes(g: Geometry) -> dict[str, Dims]:
    """Every tensor's name and shape, the contiguous dimension last."""
    shapes: dict[str, Dims] = {
        "token_embd.weight": (g.vocab, g.width),
        "output_norm.weight": (g.width,),
    }
    if not g.tied:
        shapes["output.weight"] = (g.vocab, g.width)
    for layer in range(g.layers + g.mtp_layers):
        shapes |= {f"blk.{layer}.{name}": dims for name, dims in _layer(g, layer).items()}
    return shapes


def role(name: str) -> str:
    """A GGUF tensor's name without its block and its `.weight`."""
    return (name.split(".", 2)[2] if name.startswith("blk.") else name).removesuffix(".weight")
