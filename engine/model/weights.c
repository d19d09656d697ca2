/* Which tensors each part of a model has, and the few that are rewritten at load. */
#include "engine/model/weights.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model/binder.h"
#include "engine/model/geometry.h"

typedef struct owner {
    moe_weights weights;
    moe_buf blocks;
} owner;

static const float *bind_gain(moe_binder *binder, moe_role role, int size)
{
    float *gain = moe_bind_floats(binder, role, 1, size);
    if (gain && moe_in_folder(binder) && binder->naming.architecture->hybrid)
        for (int i = 0; i < size; i++)
            gain[i] += 1;
    return gain;
}

static void bind_attention(moe_binder *binder, moe_attention_weights *out, const moe_shape *shape)
{
    const int queries = shape->heads * shape->head_size, keys = shape->kv_heads * shape->head_size;
    const int query_rows = shape->gated_attention ? 2 * queries : queries;
    out->query = moe_bind_matrix(binder, MOE_ROLE_QUERY, query_rows, shape->width);
    out->key = moe_bind_matrix(binder, MOE_ROLE_KEY, keys, shape->width);
    out->value = moe_bind_matrix(binder, MOE_ROLE_VALUE, keys, shape->width);
    out->out = moe_bind_matrix(binder, MOE_ROLE_ATTENTION_OUT, shape->width, queries);
    if (binder->naming.architecture->head_norms) {
        out->query_gain = bind_gain(binder, MOE_ROLE_QUERY_NORM, shape->head_size);
        out->key_gain = bind_gain(binder, MOE_ROLE_KEY_NORM, shape->head_size);
    }
}

static const float *bind_conv(moe_binder *binder, int channels, int taps)
{
    float *conv = moe_bind_floats(binder, MOE_ROLE_DELTA_CONV, channels, taps);
    if (!conv)
        return NULL;
    const size_t size = (size_t)channels * (size_t)taps * sizeof(float);
    float *stored = malloc(size);
    if (!stored) {
        moe_bind_fail_memory(binder);
        return NULL;
    }
    memcpy(stored, conv, size);
    for (int channel = 0; channel < channels; channel++)
        for (int tap = 0; tap < taps; tap++)
            conv[tap * channels + channel] = stored[channel * taps + tap];
    free(stored);
    return conv;
}

static const float *bind_decay(moe_binder *binder, int heads)
{
    float *decay = moe_bind_floats(binder, MOE_ROLE_DELTA_DECAY, 1, heads);
    for (int i = 0; decay && i < heads; i++) {
        if (moe_in_folder(binder))
            decay[i] = -expf(decay[i]);
        if (decay[i] > 0 || isinf(decay[i]))
            moe_bind_fail(binder, moe_bind_find(binder, MOE_ROLE_DELTA_DECAY),
                          "gives a decay of %g, which must be finite and not positive", decay[i]);
    }
    return decay;
}

static void bind_deltanet(moe_binder *binder, moe_deltanet_weights *out, const moe_shape *shape)
{
    const int heads = shape->value_heads, values = heads * shape->state_size;
    const int channels = (int)moe_deltanet_channels(shape->key_heads, heads, shape->state_size);
    out->mixed = moe_bind_matrix(binder, MOE_ROLE_DELTA_MIXED, channels, shape->width);
    out->gate = moe_bind_matrix(binder, MOE_ROLE_DELTA_GATE, values, shape->width);
    out->alpha = moe_bind_matrix(binder, MOE_ROLE_DELTA_ALPHA, heads, shape->width);
    out->beta = moe_bind_matrix(binder, MOE_ROLE_DELTA_BETA, heads, shape->width);
    out->out = moe_bind_matrix(binder, MOE_ROLE_DELTA_OUT, shape->width, values);
    out->conv = bind_conv(binder, channels, shape->conv_taps);
    out->decay = bind_decay(binder, heads);
    out->dt_bias = moe_bind_floats(binder, MOE_ROLE_DELTA_BIAS, 1, heads);
    /* The one norm that every format stores as the gain itself. */
    out->gain = moe_bind_floats(binder, MOE_ROLE_DELTA_NORM, 1, shape->state_size);
}

/* Its three roles start at `gate`. */
static moe_mlp bind_mlp(moe_binder *binder, moe_role gate, int hidden, int width)
{
    moe_mlp mlp;
    mlp.gate = moe_bind_matrix(binder, gate, hidden, width);
    mlp.up = moe_bind_matrix(binder, gate + 1, hidden, width);
    mlp.down = moe_bind_matrix(binder, gate + 2, width, hidden);
    return mlp;
}

static void bind_stacked_experts(moe_binder *binder, moe_mlp *experts, int count, int hidden,
                                 int width)
{
    const bool fused = moe_bind_find(binder, MOE_ROLE_EXPERTS_GATE_UP);
    const moe_role role = fused ? MOE_ROLE_EXPERTS_GATE_UP : MOE_ROLE_EXPERTS_GATE;
    const moe_bound_stack gates = moe_bind_stack(binder, role, count, hidden << fused, width);
    const moe_bound_stack ups =
        fused ? gates : moe_bind_stack(binder, MOE_ROLE_EXPERTS_UP, count, hidden, width);
    const moe_bound_stack downs =
        moe_bind_stack(binder, MOE_ROLE_EXPERTS_DOWN, count, width, hidden);
    if (fused && hidden % (1 << gates.first.scale_row_bits))
        moe_bind_fail(binder, moe_bind_find(binder, role),
                      "has a block of scales across its halves");
    for (int i = 0; i < count && !binder->failed; i++) {
        experts[i].gate = moe_rows_of(moe_stacked(&gates, i), 0, hidden);
        experts[i].up = moe_rows_of(moe_stacked(&ups, i), fused ? hidden : 0, hidden);
        experts[i].down = moe_stacked(&downs, i);
    }
}

static bool stored_alike(const moe_matrix *a, const moe_matrix *b)
{
    return a->type == b->type && a->scale_type == b->scale_type &&
           a->scale_stride == b->scale_stride && a->scale_row_bits == b->scale_row_bits;
}

static void bind_separate_experts(moe_binder *binder, moe_mlp *experts, int count, int hidden,
                                  int width)
{
    for (int i = 0; i < count && !binder->failed; i++) {
        binder->naming.expert = i;
        experts[i] = bind_mlp(binder, MOE_ROLE_EXPERT_GATE, hidden, width);
        if (!stored_alike(&experts[i].gate, &experts->gate) ||
            !stored_alike(&experts[i].up, &experts->up) ||
            !stored_alike(&experts[i].down, &experts->down))
            moe_bind_fail(binder, NULL, "experts 0 and %d of layer %d differ in type", i,
                          binder->naming.layer);
    }
}

static void bind_feed_forward(moe_binder *binder, moe_layer *layer, const moe_geometry *geometry)
{
    const int width = geometry->shape.width, count = geometry->shape.experts;
    if (!count) {
        layer->dense = bind_mlp(binder, MOE_ROLE_DENSE_GATE, geometry->dense_hidden, width);
        return;
    }
    layer->router = moe_bind_matrix(binder, MOE_ROLE_ROUTER, count, width);
    if (geometry->dense_hidden) {
        layer->dense = bind_mlp(binder, MOE_ROLE_SHARED_GATE, geometry->dense_hidden, width);
        layer->dense_gate = moe_bind_matrix(binder, MOE_ROLE_SHARED_ROUTER, 1, width);
    }
    moe_mlp *experts = moe_bind_allocate(binder, (size_t)count, sizeof(*experts));
    if (!experts)
        return;
    if (moe_in_folder(binder) && !moe_bind_find(binder, MOE_ROLE_EXPERTS_GATE_UP))
        bind_separate_experts(binder, experts, count, geometry->expert_hidden, width);
    else
        bind_stacked_experts(binder, experts, count, geometry->expert_hidden, width);
    layer->experts = experts;
}

static void bind_layer(moe_binder *binder, moe_layer *layer, const moe_geometry *geometry,
                       moe_mixer mixer)
{
    const moe_shape *shape = &geometry->shape;
    layer->mixer = mixer;
    layer->mixer_gain = bind_gain(binder, MOE_ROLE_MIXER_NORM, shape->width);
    layer->ffn_gain = bind_gain(binder, MOE_ROLE_FFN_NORM, shape->width);
    if (layer->mixer == MOE_MIXER_ATTENTION)
        bind_attention(binder, &layer->attention, shape);
    else
        bind_deltanet(binder, &layer->deltanet, shape);
    bind_feed_forward(binder, layer, geometry);
}

/* A tied model may store its one table under either name, or under both. */
static void bind_ends(moe_binder *binder, moe_weights *weights, bool may_tie)
{
    const moe_shape *shape = &weights->shape;
    moe_role embedding = MOE_ROLE_EMBEDDING, head = MOE_ROLE_HEAD;
    if (may_tie && !moe_bind_find(binder, head))
        head = embedding;
    else if (may_tie && moe_in_folder(binder) && !moe_bind_find(binder, embedding))
        embedding = head;
    weights->embedding = moe_bind_matrix(binder, embedding, shape->vocab, shape->width);
    weights->head = moe_bind_matrix(binder, head, shape->vocab, shape->width);
    weights->final_gain = bind_gain(binder, MOE_ROLE_FINAL_NORM, shape->width);
}

static const float *bind_frequencies(moe_binder *binder, const moe_geometry *geometry)
{
    const int pairs = geometry->shape.rotary / 2;
    const float *divisors = NULL;
    if (!moe_in_folder(binder) && moe_bind_find(binder, MOE_ROLE_ROPE_DIVISORS))
        divisors = moe_bind_floats(binder, MOE_ROLE_ROPE_DIVISORS, 1, pairs);
    float *frequencies = moe_bind_allocate(binder, (size_t)pairs, sizeof(float));
    if (!frequencies)
        return NULL;

    moe_rope_frequencies(frequencies, &geometry->rope, geometry->shape.rotary);
    for (int i = 0; i < pairs; i++) {
        if (divisors)
            frequencies[i] /= divisors[i];
        if (!(frequencies[i] >= 0 && frequencies[i] <= 1e6F))
            moe_bind_fail(binder, NULL, "its RoPE scaling gives a frequency of %g", frequencies[i]);
    }
    return frequencies;
}

/* MTP blocks, vision towers, and a table that old versions of transformers saved. */
static bool is_spare(const char *name, const moe_geometry *geometry)
{
    static const char *const starts[] = {
        "mtp.",    "model.mtp.", "model.visual.", "model.language_model.visual.",
        "visual.", "v.",         "mm.",
    };
    if (moe_ends_with(name, ".rotary_emb.inv_freq"))
        return true;
    for (int i = 0; i < MOE_COUNT(starts); i++)
        if (moe_starts_with(name, starts[i]))
            return true;
    if (moe_starts_with(name, "blk.")) {
        const long block = strtol(name + strlen("blk."), NULL, 10);
        return block >= geometry->shape.layers &&
               block < geometry->shape.layers + geometry->extra_blocks;
    }
    return false;
}

/* A tensor that is left over, such as a bias or a scale, was meant to change the answers. */
static void refuse_unbound(moe_binder *binder, const moe_geometry *geometry)
{
    for (const moe_tensor *left = NULL; (left = moe_next_unbound(binder, left));)
        if (!is_spare(left->name, geometry))
            moe_bind_fail(binder, left,
                          "is not supported: a %s model with these settings has no use for it",
                          geometry->shape.architecture);
}

static void bind_model(moe_binder *binder, moe_weights *weights, const moe_geometry *geometry)
{
    binder->naming.prefix = "model.language_model.";
    if (!moe_bind_find(binder, MOE_ROLE_MIXER_NORM)) {
        binder->naming.prefix = "model.";
        if (geometry->extra_blocks && !moe_bind_find(binder, MOE_ROLE_FFN_NORM))
            moe_bind_fail(
                binder, NULL,
                "it holds only an MTP block, not a whole model; name the model's own file, and "
                "this one in \"speculate\"");
    }
    weights->shape = geometry->shape;
    bind_ends(binder, weights, geometry->may_tie);
    weights->frequencies = bind_frequencies(binder, geometry);
    weights->turn_scale = (float)geometry->rope.turn_scale;
    memcpy(weights->sections, geometry->rope.sections, sizeof(weights->sections));
    weights->layers = moe_bind_allocate(binder, (size_t)geometry->shape.layers, sizeof(moe_layer));
    for (int i = 0; weights->layers && i < geometry->shape.layers && !binder->failed; i++) {
        binder->naming.layer = i;
        bind_layer(binder, &weights->layers[i], geometry, geometry->mixers[i]);
    }
    refuse_unbound(binder, geometry);
}

/* Points the binder at the checkpoint's MTP block. Returns whether it has one. */
static bool find_mtp(moe_binder *binder, const moe_geometry *geometry)
{
    binder->naming.layer = moe_in_folder(binder) ? 0 : geometry->shape.layers;
    binder->naming.prefix = "mtp.";
    if (!moe_bind_find(binder, MOE_ROLE_MTP_JOIN))
        binder->naming.prefix = "model.mtp.";
    return geometry->architecture->hybrid && moe_bind_find(binder, MOE_ROLE_MTP_JOIN);
}

/* The block runs with the trunk's settings, so those that it uses must be its own. */
static void refuse_foreign(moe_binder *binder, const moe_shape *own, const moe_shape *trunk)
{
    const struct {
        const char *name;
        int own, trunk;
    } sizes[] = {
        {"width", own->width, trunk->width},
        {"number of heads", own->heads, trunk->heads},
        {"number of KV heads", own->kv_heads, trunk->kv_heads},
        {"head size", own->head_size, trunk->head_size},
        {"number of rotary dimensions", own->rotary, trunk->rotary},
        {"number of experts", own->experts, trunk->experts},
        {"number of experts for a token", own->experts_used, trunk->experts_used},
    };
    if (strcmp(own->architecture, trunk->architecture) != 0)
        moe_bind_fail(binder, NULL, "its MTP block is for a %s model, not for a %s one",
                      own->architecture, trunk->architecture);
    for (int i = 0; i < MOE_COUNT(sizes); i++)
        if (sizes[i].own != sizes[i].trunk)
            moe_bind_fail(binder, NULL, "its MTP block is another model's: its %s is %d, not %d",
                          sizes[i].name, sizes[i].own, sizes[i].trunk);
}

static void bind_mtp(moe_binder *binder, moe_weights *weights, const moe_geometry *geometry,
                     const moe_weights *trunk)
{
    const int width = trunk->shape.width, layers = trunk->shape.layers;
    if (!find_mtp(binder, geometry))
        moe_bind_fail(binder, NULL, "it has no MTP block");
    refuse_foreign(binder, &geometry->shape, &trunk->shape);
    *weights = *trunk;
    weights->trunk = trunk;
    weights->layers = moe_bind_allocate(binder, (size_t)layers + 1, sizeof(moe_layer));
    if (!weights->layers)
        return;
    memcpy(weights->layers, trunk->layers, layers * sizeof(moe_layer));
    bind_layer(binder, &weights->layers[layers], geometry, MOE_MIXER_ATTENTION);

    moe_mtp *mtp = &weights->mtp;
    mtp->join = moe_bind_matrix(binder, MOE_ROLE_MTP_JOIN, width, 2 * width);
    mtp->embedding_gain = bind_gain(binder, MOE_ROLE_MTP_EMBEDDING_NORM, width);
    mtp->hidden_gain = bind_gain(binder, MOE_ROLE_MTP_HIDDEN_NORM, width);
    mtp->final_gain = bind_gain(binder, MOE_ROLE_MTP_FINAL_NORM, width);
    const int scaled = 1 << mtp->join.scale_col_bits % MOE_WHOLE_ROW_BITS;
    if (width % moe_types[mtp->join.type].block_values || width % scaled)
        moe_bind_fail(binder, moe_bind_find(binder, MOE_ROLE_MTP_JOIN),
                      "has a block of %s across its two halves", moe_types[mtp->join.type].name);
}

bool moe_checkpoint_has_mtp(const moe_checkpoint *checkpoint)
{
    moe_geometry geometry;
    moe_binder binder = moe_binder_of(checkpoint);
    return !moe_geometry_read(&geometry, checkpoint, &(moe_error){0}) &&
           find_mtp(&binder, &geometry);
}

/* The model, or with a trunk its MTP block. */
static moe_weights *bind_weights(const moe_weights *trunk, const moe_checkpoint *checkpoint,
                                 moe_error *err)
{
    moe_geometry geometry;
    if (moe_geometry_read(&geometry, checkpoint, err))
        return NULL;

    owner *model = calloc(1, sizeof(*model));
    if (!model) {
        moe_fail_memory(err);
        return NULL;
    }
    moe_binder binder = moe_binder_of(checkpoint);
    moe_bind_begin(&binder, &model->blocks, err);
    if (trunk)
        bind_mtp(&binder, &model->weights, &geometry, trunk);
    else
        bind_model(&binder, &model->weights, &geometry);
    if (moe_bind_end(&binder)) {
        moe_weights_free(&model->weights);
        return NULL;
    }
    return &model->weights;
}

moe_weights *moe_weights_bind(const moe_checkpoint *checkpoint, moe_error *err)
{
    return bind_weights(NULL, checkpoint, err);
}

moe_weights *moe_weights_bind_mtp(const moe_weights *trunk, const moe_checkpoint *checkpoint,
                                  moe_error *err)
{
    return bind_weights(trunk, checkpoint, err);
}

void moe_weights_free(moe_weights *weights)
{
    owner *model = (owner *)weights;
    if (!model)
        return;
    moe_free_blocks(&model->blocks);
    free(model);
}
