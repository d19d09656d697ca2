/* A model's geometry, and views of its tensors where they lie in the mapped files. */
#ifndef MOE_MODEL_WEIGHTS_H
#define MOE_MODEL_WEIGHTS_H

#include "engine/files/checkpoint.h"
#include "kernels/backend.h"

typedef struct moe_shape {
    const char *architecture; /* GGUF's name for it */
    int layers;               /* without an MTP block */
    int width, vocab, trained_context;
    float eps;

    int heads, kv_heads, head_size;
    int rotary;
    bool adjacent_pairs; /* as in moe_attention */
    bool gated_attention;

    int key_heads, value_heads, state_size, conv_taps; /* DeltaNet; 0 in a model without it */
    bool grouped_heads;                                /* as in moe_deltanet */

    int experts, experts_used; /* 0 in a dense model */
    bool renormalize;
} moe_shape;

typedef struct moe_attention_weights {
    moe_matrix query, key, value, out;
    const float *query_gain, *key_gain; /* [head_size] or NULL */
} moe_attention_weights;

typedef struct moe_deltanet_weights {
    moe_matrix mixed, gate, alpha, beta, out;
    const float *conv;            /* [tap][channel], the transpose of what files hold */
    const float *decay, *dt_bias; /* [value_head]; decay is -exp(A_log) */
    const float *gain;            /* [state_size] */
} moe_deltanet_weights;

typedef enum {
    MOE_MIXER_ATTENTION,
    MOE_MIXER_DELTANET,
} moe_mixer;

/* A part that a layer lacks is zeroed. Gains are the gain itself, whatever the file stores. */
typedef struct moe_layer {
    const float *mixer_gain, *ffn_gain; /* [width] */
    moe_mixer mixer;
    moe_attention_weights attention;
    moe_deltanet_weights deltanet;

    moe_mlp dense;         /* a dense model's MLP, or the shared expert */
    moe_matrix dense_gate; /* 1 x width: weighs the shared expert */
    moe_matrix router;     /* experts x width */
    const moe_mlp *experts;
} moe_layer;

/* For an array of pointers: all of a layer's matrices but its routed experts'. */
#define MOE_DENSE_MATRICES(layer)                                                             \
    &(layer)->attention.query, &(layer)->attention.key, &(layer)->attention.value,            \
        &(layer)->attention.out, &(layer)->deltanet.mixed, &(layer)->deltanet.gate,           \
        &(layer)->deltanet.alpha, &(layer)->deltanet.beta, &(layer)->deltanet.out,            \
        &(layer)->dense.gate, &(layer)->dense.up, &(layer)->dense.down, &(layer)->dense_gate, \
        &(layer)->router

/* What an MTP block has beside its layer. */
typedef struct moe_mtp {
    /* width x 2 * width: of a token's embedding, then of the hidden row before it */
    moe_matrix join;
    const float *embedding_gain, *hidden_gain, *final_gain;
} moe_mtp;

typedef struct moe_weights {
    moe_shape shape;
    moe_matrix embedding, head; /* the same view when tied */
    const float *final_gain;
    const float *frequencies; /* [rotary / 2] radians a position, with any scaling applied */
    float turn_scale;         /* YaRN's factor on cosines and sines, or 1 */
    int sections[3];          /* of M-RoPE: pairs that follow time, an image's row and its column */
    moe_layer *layers;

    /* With an MTP block, whose layer follows the others: the same model without it. Else NULL. */
    const struct moe_weights *trunk;
    moe_mtp mtp;
} moe_weights;

static inline int moe_layer_count(const moe_weights *weights)
{
    return weights->shape.layers + (weights->trunk != NULL);
}

/*
 * Checks every tensor's name, type and shape, and that the kernels can run the geometry. Copies
 * the small tensors as floats and touches no matrix. The checkpoint must outlive the result.
 * Errors name the file and the cause.
 */
moe_weights *moe_weights_bind(const moe_checkpoint *checkpoint, moe_error *err);

bool moe_checkpoint_has_mtp(const moe_checkpoint *checkpoint);

/* The same for a model with the MTP block of any checkpoint. `trunk` must outlive the result. */
moe_weights *moe_weights_bind_mtp(const moe_weights *trunk, const moe_checkpoint *checkpoint,
                                  moe_error *err);

void moe_weights_free(moe_weights *weights);

#endif
