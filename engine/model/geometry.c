#include "engine/model/geometry.h"

#include <math.h>

#include "engine/files/mapping.h"

void moe_geometry_interleave(moe_geometry *geometry, moe_keys *keys)
{
    const int interval = moe_key_int(keys, "full_attention_interval", 4, 1, INT32_MAX);
    for (int i = 0; i < geometry->shape.layers; i++)
        geometry->mixers[i] = (i + 1) % interval ? MOE_MIXER_DELTANET : MOE_MIXER_ATTENTION;
}

void moe_geometry_sections(moe_geometry *geometry, moe_keys *keys, const char *name)
{
    static const int usual[4] = {11, 11, 10, 0};
    const json_t *list = moe_key(keys, name);
    for (size_t i = 0; i < 4; i++) {
        const json_t *value = json_array_get(list, i);
        const json_int_t pairs = list ? json_integer_value(value) : usual[i];
        const bool left_out = !list || (!value && i == 3); /* only GGUF has a fourth */
        if ((!left_out && !json_is_integer(value)) || pairs < 0 || pairs > MOE_MAX_HEAD)
            moe_key_fail(keys, name, "must list 3 or 4 whole numbers from 0 to %d", MOE_MAX_HEAD);
        else
            geometry->rope.sections[i] = (int)pairs;
    }
}

static int check_head_size(const char *kind, int size, moe_error *err)
{
    if (size > 0 && size <= MOE_MAX_HEAD && size % MOE_HEAD_STEP == 0)
        return 0;
    return moe_fail(err, MOE_E_INVALID,
                    "the %s head size is %d, but must be a multiple of %d up to %d", kind, size,
                    MOE_HEAD_STEP, MOE_MAX_HEAD);
}

static int check_attention(const moe_shape *shape, moe_error *err)
{
    if (check_head_size("attention", shape->head_size, err))
        return -1;
    if (shape->heads % shape->kv_heads)
        return moe_fail(err, MOE_E_INVALID, "%d attention heads are not a multiple of %d KV heads",
                        shape->heads, shape->kv_heads);
    if (shape->rotary < 2 || shape->rotary % 2 || shape->rotary > shape->head_size)
        return moe_fail(err, MOE_E_INVALID,
                        "RoPE turns %d dimensions, but must turn an even number from 2 to %d",
                        shape->rotary, shape->head_size);
    return 0;
}

static int check_deltanet(const moe_shape *shape, moe_error *err)
{
    if (shape->value_heads % shape->key_heads)
        return moe_fail(err, MOE_E_INVALID, "%d value heads are not a multiple of %d key heads",
                        shape->value_heads, shape->key_heads);
    return check_head_size("DeltaNet", shape->state_size, err);
}

static int check(const moe_geometry *geometry, moe_error *err)
{
    const moe_shape *shape = &geometry->shape;
    if (check_attention(shape, err) || (shape->key_heads && check_deltanet(shape, err)))
        return -1;
    if (shape->experts_used * geometry->expert_hidden > MOE_MAX_HIDDEN)
        return moe_fail(err, MOE_E_INVALID,
                        "a token uses %d experts of width %d, which is over %d in all",
                        shape->experts_used, geometry->expert_hidden, MOE_MAX_HIDDEN);
    return 0;
}

/* Qwen's cards tell users to add YaRN's settings, and to leave the stated context as it is. */
static void stretch_context(moe_shape *shape, const moe_rope *rope)
{
    const double stretched = fmin(rope->factor * rope->original_context, MOE_MAX_TRAINED_CONTEXT);
    if (rope->scaling == MOE_ROPE_YARN && stretched > shape->trained_context)
        shape->trained_context = (int)stretched;
}

int moe_geometry_read(moe_geometry *geometry, const moe_checkpoint *checkpoint, moe_error *err)
{
    const moe_architecture *architecture = moe_checkpoint_architecture(checkpoint);
    *geometry = (moe_geometry){.architecture = architecture, .rope.turn_scale = 1};
    geometry->shape.architecture = architecture->names[MOE_FORMAT_GGUF];
    geometry->shape.vocab = moe_checkpoint_vocab(checkpoint)->count;
    geometry->shape.gated_attention = architecture->hybrid;

    const char *file;
    moe_keys keys = moe_checkpoint_keys(checkpoint, &file, err);
    if (moe_checkpoint_format(checkpoint) == MOE_FORMAT_GGUF)
        moe_geometry_from_gguf(geometry, &keys);
    else
        moe_geometry_from_config(geometry, &keys);
    if (keys.failed || check(geometry, err))
        return moe_fail_in_file(err, file);
    stretch_context(&geometry->shape, &geometry->rope);
    return 0;
}
