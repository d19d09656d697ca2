/* A model's geometry from the keys of GGUF. Defaults are those of llama.cpp. */
#include "engine/model/geometry.h"

#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"

static int dimension(moe_keys *keys, const char *name, int max)
{
    return moe_key_int(keys, name, MOE_REQUIRED, 1, max);
}

/* Settings that would change answers. Each is off when absent, 0 or at its neutral value. */
static void refuse_unsupported(const moe_geometry *geometry, moe_keys *keys)
{
    static const struct {
        const char *name;
        double neutral;
    } features[] = {
        {"attention.scale", 0},          {"attention.clamp_kqv", 0},
        {"attention.max_alibi_bias", 0}, {"attn_logit_softcapping", 0},
        {"final_logit_softcapping", 0},  {"logit_scale", 1},
        {"embedding_scale", 1},          {"residual_scale", 1},
        {"expert_weights_scale", 1},     {"expert_gating_func", 1},
        {"expert_group_count", 1},       {"rope.scaling.yarn_log_multiplier", 0},
    };
    for (int i = 0; i < MOE_COUNT(features); i++) {
        const double value = moe_key_real(keys, features[i].name, 0, -1e30, 1e30);
        if (value != 0 && value != features[i].neutral)
            moe_key_fail(keys, features[i].name, "is %g, which is not supported", value);
    }
    const int window = moe_key_int(keys, "attention.sliding_window", 0, 0, INT32_MAX);
    if (window && window < geometry->shape.trained_context)
        moe_key_fail(keys, "attention.sliding_window",
                     "is %d, but sliding windows are not supported", window);
    if (!moe_key_flag(keys, "attention.causal", true))
        moe_key_fail(keys, "attention.causal", "is false, which is not supported");
    if (!geometry->architecture->experts && moe_key_int(keys, "expert_count", 0, 0, INT32_MAX))
        moe_key_fail(keys, "expert_count", "is set, but this architecture is supported only dense");
}

static void read_attention(moe_shape *shape, moe_keys *keys)
{
    shape->heads = dimension(keys, "attention.head_count", MOE_MAX_HEADS);
    shape->kv_heads = moe_key_int(keys, "attention.head_count_kv", shape->heads, 1, MOE_MAX_HEADS);
    shape->head_size =
        moe_key_int(keys, "attention.key_length", shape->width / shape->heads, 1, MOE_MAX_HEAD);
    if (moe_key_int(keys, "attention.value_length", shape->head_size, 1, MOE_MAX_HEAD) !=
        shape->head_size)
        moe_key_fail(keys, "attention.value_length", "must equal the key length, %d",
                     shape->head_size);
    shape->rotary = moe_key_int(keys, "rope.dimension_count", shape->head_size, 0, MOE_MAX_HEAD);
}

static void read_yarn(moe_rope *rope, moe_keys *keys, int context)
{
    rope->scaling = MOE_ROPE_YARN;
    rope->original_context = moe_key_int(keys, "rope.scaling.original_context_length", context, 1,
                                         MOE_MAX_TRAINED_CONTEXT);
    rope->high_factor = moe_key_real(keys, "rope.scaling.yarn_beta_fast", 32, 1e-3, 1e6);
    rope->low_factor = moe_key_real(keys, "rope.scaling.yarn_beta_slow", 1, 1e-3, 1e6);
    rope->turn_scale *= moe_key_real(keys, "rope.scaling.yarn_attn_factor",
                                     moe_yarn_scale(rope->factor, 1), 1e-3, 1e3);
    if (fabs(moe_key_real(keys, "rope.scaling.yarn_ext_factor", 1, -1, 1)) != 1)
        moe_key_fail(keys, "rope.scaling.yarn_ext_factor", "is not 1, which is not supported");
}

static void read_rope(moe_rope *rope, moe_keys *keys, int context)
{
    rope->base = moe_key_real(keys, "rope.freq_base", 10000, 1, 1e30);
    const double scale = moe_key_real(keys, "rope.scaling.attn_factor", 1, 0, 1e3);
    rope->turn_scale = scale ? scale : 1;
    const char *type = moe_key_text(keys, "rope.scaling.type", "linear");
    if (!strcmp(type, "none"))
        return;
    if (strcmp(type, "linear") != 0 && strcmp(type, "yarn") != 0)
        moe_key_fail(keys, "rope.scaling.type", "is \"%.64s\", which is not supported", type);

    const double older = moe_key_real(keys, "rope.scale_linear", 0, 0, 1e6);
    rope->factor = moe_key_real(keys, "rope.scaling.factor", older, 0, 1e6);
    if (rope->factor != 0)
        rope->scaling = MOE_ROPE_LINEAR;
    if (rope->factor != 0 && !strcmp(type, "yarn"))
        read_yarn(rope, keys, context);
}

static void read_mixers(moe_geometry *geometry, moe_keys *keys)
{
    static const char name[] = "attention.recurrent_layers";
    const json_t *flags = moe_key(keys, name);
    if (!flags) {
        moe_geometry_interleave(geometry, keys);
        return;
    }
    for (int i = 0; i < geometry->shape.layers; i++) {
        const json_t *flag = json_array_get(flags, (size_t)i);
        if (!json_is_boolean(flag) && !json_is_integer(flag))
            moe_key_fail(keys, name, "must hold a flag for each layer");
        else if (json_is_true(flag) || json_integer_value(flag))
            geometry->mixers[i] = MOE_MIXER_DELTANET;
    }
}

static void read_deltanet(moe_shape *shape, moe_keys *keys)
{
    shape->key_heads = dimension(keys, "ssm.group_count", MOE_MAX_HEADS);
    shape->value_heads = dimension(keys, "ssm.time_step_rank", MOE_MAX_HEADS);
    shape->state_size = dimension(keys, "ssm.state_size", MOE_MAX_HEAD);
    shape->conv_taps = dimension(keys, "ssm.conv_kernel", MOE_MAX_CONV_TAPS);

    const int inner = shape->value_heads * shape->state_size;
    if (moe_key_int(keys, "ssm.inner_size", inner, 1, INT32_MAX) != inner)
        moe_key_fail(keys, "ssm.inner_size", "must be %d: key and value heads must be of one size",
                     inner);
}

static void read_feed_forward(moe_geometry *geometry, moe_keys *keys)
{
    moe_shape *shape = &geometry->shape;
    if (!geometry->architecture->experts) {
        geometry->dense_hidden = dimension(keys, "feed_forward_length", MOE_MAX_HIDDEN);
        return;
    }
    shape->experts = dimension(keys, "expert_count", MOE_MAX_EXPERTS);
    shape->experts_used = dimension(keys, "expert_used_count", shape->experts);
    shape->renormalize = moe_key_flag(keys, "expert_weights_norm", true);
    geometry->expert_hidden = dimension(keys, "expert_feed_forward_length", MOE_MAX_HIDDEN);
    if (geometry->architecture->hybrid)
        geometry->dense_hidden =
            dimension(keys, "expert_shared_feed_forward_length", MOE_MAX_HIDDEN);
}

void moe_geometry_from_gguf(moe_geometry *geometry, moe_keys *keys)
{
    moe_shape *shape = &geometry->shape;
    const int blocks = dimension(keys, "block_count", MOE_MAX_LAYERS);
    geometry->extra_blocks = moe_key_int(keys, "nextn_predict_layers", 0, 0, blocks - 1);
    geometry->may_tie = true;
    shape->layers = blocks - geometry->extra_blocks;
    shape->width = dimension(keys, "embedding_length", MOE_MAX_WIDTH);
    shape->trained_context = dimension(keys, "context_length", MOE_MAX_TRAINED_CONTEXT);
    shape->eps =
        (float)moe_key_real(keys, "attention.layer_norm_rms_epsilon", MOE_REQUIRED, MOE_MIN_EPS, 1);
    shape->adjacent_pairs = geometry->architecture->permuted;

    refuse_unsupported(geometry, keys);
    read_attention(shape, keys);
    read_rope(&geometry->rope, keys, shape->trained_context);
    read_feed_forward(geometry, keys);
    if (geometry->architecture->hybrid) {
        read_deltanet(shape, keys);
        read_mixers(geometry, keys);
        moe_geometry_sections(geometry, keys, "rope.dimension_sections");
    }
}
