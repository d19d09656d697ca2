/* A model's geometry from config.json. Defaults are those of transformers. */
#include "engine/model/geometry.h"

#include <string.h>

static void refuse_flag(moe_keys *keys, const char *name, bool supported)
{
    if (moe_key_flag(keys, name, supported) != supported)
        moe_key_fail(keys, name, "is %s, which is not supported", supported ? "false" : "true");
}

static void require_silu(moe_keys *keys, const char *name)
{
    const char *activation = moe_key_text(keys, name, "silu");
    if (strcmp(activation, "silu") != 0 && strcmp(activation, "swish") != 0)
        moe_key_fail(keys, name, "is \"%.64s\", but only \"silu\" is supported", activation);
}

static bool has_only_powers_of_two(const json_t *list)
{
    for (size_t i = 0; i < json_array_size(list); i++)
        if (__builtin_popcountll((uint64_t)json_integer_value(json_array_get(list, i))) != 1)
            return false;
    return true;
}

/* The tensors say how each matrix is stored. This refuses only what they could not show. */
static void check_quantization(moe_keys *keys)
{
    static const char name[] = "quantization_config";
    const json_t *settings = moe_key(keys, name);
    const char *method = json_string_value(json_object_get(settings, "quant_method"));
    if (method && strcmp(method, "fp8") != 0 && strcmp(method, "compressed-tensors") != 0 &&
        !moe_starts_with(method, "modelopt"))
        moe_key_fail(keys, name,
                     "has the method \"%.64s\", but only NVFP4 and FP8 are supported (modelopt, "
                     "compressed-tensors, fp8); use a GGUF file",
                     method);
    if (json_object_size(json_object_get(settings, "transform_config")))
        moe_key_fail(keys, name, "has a transform_config, which is not supported");

    bool even = has_only_powers_of_two(json_object_get(settings, "weight_block_size"));
    json_t *groups = json_object_get(settings, "config_groups");
    for (void *at = json_object_iter(groups); at; at = json_object_iter_next(groups, at)) {
        const json_t *weights = json_object_get(json_object_iter_value(at), "weights");
        const json_int_t group = json_integer_value(json_object_get(weights, "group_size"));
        even &= has_only_powers_of_two(json_object_get(weights, "block_structure")) &&
                (group <= 0 || !(group & (group - 1)));
    }
    if (!even)
        moe_key_fail(keys, name, "has blocks whose size is no power of two");
}

/* Settings that would change answers. */
static void refuse_unsupported(const moe_architecture *architecture, moe_keys *keys)
{
    check_quantization(keys);
    refuse_flag(keys, "attention_bias", false);
    refuse_flag(keys, "mlp_bias", false);
    refuse_flag(keys, "use_sliding_window", false);
    refuse_flag(keys, "rope_interleaved", false);
    refuse_flag(keys, "is_causal", true);
    refuse_flag(keys, "attn_output_gate", architecture->hybrid);
    require_silu(keys, "hidden_act");
    require_silu(keys, "output_gate_type");

    if (architecture->experts && json_array_size(moe_key(keys, "mlp_only_layers")))
        moe_key_fail(keys, "mlp_only_layers", "must be empty: every layer must have experts");
    if (architecture->experts && moe_key_int(keys, "decoder_sparse_step", 1, 0, INT32_MAX) != 1)
        moe_key_fail(keys, "decoder_sparse_step", "must be 1: every layer must have experts");
}

static void read_attention(moe_geometry *geometry, moe_keys *keys)
{
    moe_shape *shape = &geometry->shape;
    const int usual = geometry->architecture->head_size;
    shape->heads = moe_key_int(keys, "num_attention_heads", MOE_REQUIRED, 1, MOE_MAX_HEADS);
    shape->kv_heads = moe_key_int(keys, "num_key_value_heads", shape->heads, 1, MOE_MAX_HEADS);
    shape->head_size =
        moe_key_int(keys, "head_dim", usual ? usual : shape->width / shape->heads, 1, MOE_MAX_HEAD);
}

static void read_yarn(moe_rope *rope, moe_keys *keys, int context)
{
    rope->scaling = MOE_ROPE_YARN;
    rope->factor = moe_key_real(keys, "factor", context / rope->original_context, 1e-3, 1e6);
    rope->high_factor = moe_key_real(keys, "beta_fast", 32, 1e-3, 1e6);
    rope->low_factor = moe_key_real(keys, "beta_slow", 1, 1e-3, 1e6);
    rope->ragged_ramp = !moe_key_flag(keys, "truncate", true);

    const double own = moe_key_real(keys, "mscale", 0, 0, 1e3);
    const double all = moe_key_real(keys, "mscale_all_dim", 0, 0, 1e3);
    const double usual = own && all
                             ? moe_yarn_scale(rope->factor, own) / moe_yarn_scale(rope->factor, all)
                             : moe_yarn_scale(rope->factor, 1);
    rope->turn_scale = moe_key_real(keys, "attention_factor", usual, 1e-3, 1e3);
}

static void read_scaling(moe_rope *rope, moe_keys *keys, int context)
{
    const char *name = moe_key(keys, "rope_type") ? "rope_type" : "type";
    const char *type = moe_key_text(keys, name, "default");
    if (!strcmp(type, "default"))
        return;
    rope->original_context =
        moe_key_real(keys, "original_max_position_embeddings", context, 1, MOE_MAX_TRAINED_CONTEXT);
    if (!strcmp(type, "yarn")) {
        read_yarn(rope, keys, context);
        return;
    }
    if (!strcmp(type, "linear"))
        rope->scaling = MOE_ROPE_LINEAR;
    else if (!strcmp(type, "llama3"))
        rope->scaling = MOE_ROPE_LLAMA3;
    else
        moe_key_fail(keys, name, "is \"%.64s\", which is not supported", type);

    rope->factor = moe_key_real(keys, "factor", MOE_REQUIRED, 1e-3, 1e6);
    if (rope->scaling != MOE_ROPE_LLAMA3)
        return;
    rope->low_factor = moe_key_real(keys, "low_freq_factor", MOE_REQUIRED, 1e-3, 1e6);
    rope->high_factor = moe_key_real(keys, "high_freq_factor", MOE_REQUIRED, 1e-3, 1e6);
    if (rope->high_factor <= rope->low_factor)
        moe_key_fail(keys, "high_freq_factor", "must exceed low_freq_factor");
}

/* Newer files keep all of RoPE in rope_parameters; older ones, only its scaling in rope_scaling. */
static void read_rope(moe_geometry *geometry, moe_keys *keys)
{
    static const char partial[] = "partial_rotary_factor";
    const bool hybrid = geometry->architecture->hybrid;
    const double base = moe_key_real(keys, "rope_theta", 10000, 1, 1e30);
    double share = moe_key_real(keys, partial, hybrid ? 0.25 : 1, 0, 1);

    const json_t *older = moe_key(keys, "rope_scaling");
    const bool is_older = older && (!json_is_object(older) || json_object_size(older));
    const char *name = is_older ? "rope_scaling" : "rope_parameters";
    moe_keys inner = {.object = moe_key(keys, name), .err = keys->err};
    if (inner.object && !json_is_object(inner.object))
        moe_key_fail(keys, name, "must be an object");
    if (keys->failed)
        return;

    geometry->rope.base = moe_key_real(&inner, "rope_theta", base, 1, 1e30);
    share = moe_key_real(&inner, partial, share, 0, 1);
    read_scaling(&geometry->rope, &inner, geometry->shape.trained_context);
    if (hybrid)
        moe_geometry_sections(geometry, &inner, "mrope_section");
    if (inner.failed) {
        moe_fail_within(keys->err, "%s", name);
        keys->failed = true;
    }
    if (!hybrid && share != 1)
        moe_key_fail(keys, partial, "is %g, but this architecture turns whole heads", share);
    geometry->shape.rotary = (int)(geometry->shape.head_size * share);
}

static void read_mixers(moe_geometry *geometry, moe_keys *keys)
{
    static const char name[] = "layer_types";
    const bool hybrid = geometry->architecture->hybrid;
    const json_t *types = moe_key(keys, name);
    if (!types) {
        if (hybrid)
            moe_geometry_interleave(geometry, keys);
        return;
    }
    if (json_array_size(types) != (size_t)geometry->shape.layers)
        moe_key_fail(keys, name, "must list %d layers", geometry->shape.layers);
    for (int i = 0; i < geometry->shape.layers; i++) {
        const char *type = json_string_value(json_array_get(types, (size_t)i));
        if (type && hybrid && !strcmp(type, "linear_attention"))
            geometry->mixers[i] = MOE_MIXER_DELTANET;
        else if (!type || strcmp(type, "full_attention") != 0)
            moe_key_fail(keys, name, "has \"%.64s\", which is not supported", type ? type : "?");
    }
}

static void read_deltanet(moe_shape *shape, moe_keys *keys)
{
    shape->grouped_heads = true;
    shape->key_heads = moe_key_int(keys, "linear_num_key_heads", 16, 1, MOE_MAX_HEADS);
    shape->value_heads = moe_key_int(keys, "linear_num_value_heads", 32, 1, MOE_MAX_HEADS);
    shape->state_size = moe_key_int(keys, "linear_key_head_dim", 128, 1, MOE_MAX_HEAD);
    shape->conv_taps = moe_key_int(keys, "linear_conv_kernel_dim", 4, 1, MOE_MAX_CONV_TAPS);
    if (moe_key_int(keys, "linear_value_head_dim", 128, 1, MOE_MAX_HEAD) != shape->state_size)
        moe_key_fail(keys, "linear_value_head_dim", "must equal linear_key_head_dim, %d",
                     shape->state_size);
}

static int hidden_size(moe_keys *keys, const char *name)
{
    return moe_key_int(keys, name, MOE_REQUIRED, 1, MOE_MAX_HIDDEN);
}

static void read_experts(moe_geometry *geometry, moe_keys *keys)
{
    moe_shape *shape = &geometry->shape;
    const bool hybrid = geometry->architecture->hybrid;
    const char *count = moe_key(keys, "num_local_experts") ? "num_local_experts" : "num_experts";
    shape->experts = moe_key_int(keys, count, MOE_REQUIRED, 1, MOE_MAX_EXPERTS);
    shape->experts_used = moe_key_int(keys, "num_experts_per_tok", MOE_REQUIRED, 1, shape->experts);
    shape->renormalize = hybrid || moe_key_flag(keys, "norm_topk_prob", false);
    geometry->expert_hidden = hidden_size(keys, "moe_intermediate_size");
    if (hybrid)
        geometry->dense_hidden = hidden_size(keys, "shared_expert_intermediate_size");
}

void moe_geometry_from_config(moe_geometry *geometry, moe_keys *keys)
{
    refuse_unsupported(geometry->architecture, keys);

    moe_shape *shape = &geometry->shape;
    shape->layers = moe_key_int(keys, "num_hidden_layers", MOE_REQUIRED, 1, MOE_MAX_LAYERS);
    shape->width = moe_key_int(keys, "hidden_size", MOE_REQUIRED, 1, MOE_MAX_WIDTH);
    shape->trained_context =
        moe_key_int(keys, "max_position_embeddings",
                    geometry->architecture->permuted ? 2048 : 32768, 1, MOE_MAX_TRAINED_CONTEXT);
    shape->eps = (float)moe_key_real(keys, "rms_norm_eps", 1e-6, MOE_MIN_EPS, 1);
    geometry->may_tie = moe_key_flag(keys, "tie_word_embeddings", false);

    read_attention(geometry, keys);
    read_rope(geometry, keys);
    read_mixers(geometry, keys);
    if (geometry->architecture->hybrid)
        read_deltanet(shape, keys);
    if (geometry->architecture->experts)
        read_experts(geometry, keys);
    else
        geometry->dense_hidden = hidden_size(keys, "intermediate_size");
}
