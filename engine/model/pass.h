/* What the parts of the forward pass share: the weights as a device sees them, and its buffers. */
#ifndef MOE_MODEL_PASS_H
#define MOE_MODEL_PASS_H

#include "engine/model/forward.h"

/* What one layer remembers of every sequence. */
typedef struct moe_memory {
    uint8_t *key_pages, *value_pages;
    float *states;
} moe_memory;

/* What changes from step to step. There is one on the host and one on the device. */
typedef struct moe_step_inputs {
    int32_t *tokens;
    int32_t *wanted; /* rows whose logits are wanted */
    moe_run *runs;
    int32_t *pages;
    moe_save *saves;
    float *turns;
} moe_step_inputs;

struct moe_forward {
    moe_device *device;
    moe_capacity capacity;
    moe_weights weights; /* placed */
    moe_mlp *experts;    /* [layer][expert], placed */
    moe_memory *memory;  /* [layer] */
    moe_step_inputs staged, inputs;
    const float *frequencies; /* on the host */

    bool (*unwanted)(void *context);
    void *context;

    /* [token][...] */
    float *x, *normed, *mixed;
    float *projected, *keys, *values, *gates, *alpha, *beta, *mixer_result;
    float *router_logits, *dense_gates;
    moe_choice *choices;
    float *logits; /* [output][vocab], read by the host */
};

/* Bytes of one page of one layer's keys or values, and floats of one layer's recurrent state. */
size_t moe_plane_bytes(const moe_shape *shape, moe_type type);
size_t moe_state_floats(const moe_shape *shape);

/* Fills forward->weights and forward->experts with views that the device can read. */
int moe_place_weights(moe_forward *forward, const moe_weights *weights, moe_error *err);

#endif
