/* Hands each tensor to the device that will use it. */
#include <stdlib.h>

#include "engine/model/pass.h"

typedef struct placer {
    moe_device *device;
    bool failed;
} placer;

static const void *place(placer *p, const void *data, size_t size)
{
    if (!data)
        return NULL;
    const void *placed = p->device->ops->place(p->device, data, size);
    p->failed |= !placed;
    return placed;
}

static void place_floats(placer *p, const float **floats, size_t count)
{
    *floats = place(p, *floats, count * sizeof(float));
}

static void place_matrix(placer *p, moe_matrix *matrix)
{
    matrix->data = place(p, matrix->data, matrix->rows * matrix->stride);
    matrix->scales = place(p, matrix->scales, matrix->rows * matrix->scale_stride);
}

static void place_mlp(placer *p, moe_mlp *mlp)
{
    place_matrix(p, &mlp->gate);
    place_matrix(p, &mlp->up);
    place_matrix(p, &mlp->down);
}

static void place_mixer(placer *p, moe_layer *layer, const moe_shape *shape)
{
    moe_attention_weights *attention = &layer->attention;
    moe_deltanet_weights *deltanet = &layer->deltanet;
    moe_matrix *const matrices[] = {
        &attention->query, &attention->key,  &attention->value, &attention->out, &deltanet->mixed,
        &deltanet->gate,   &deltanet->alpha, &deltanet->beta,   &deltanet->out,
    };
    for (size_t i = 0; i < sizeof(matrices) / sizeof(matrices[0]); i++)
        place_matrix(p, matrices[i]);

    place_floats(p, &layer->mixer_gain, shape->width);
    place_floats(p, &attention->query_gain, shape->head_size);
    place_floats(p, &attention->key_gain, shape->head_size);
    place_floats(p, &deltanet->conv, (size_t)shape->conv_taps * deltanet->mixed.rows);
    place_floats(p, &deltanet->decay, shape->value_heads);
    place_floats(p, &deltanet->dt_bias, shape->value_heads);
    place_floats(p, &deltanet->gain, shape->state_size);
}

static void place_ffn(placer *p, moe_layer *layer, const moe_shape *shape, moe_mlp *experts)
{
    place_floats(p, &layer->ffn_gain, shape->width);
    place_mlp(p, &layer->dense);
    place_matrix(p, &layer->dense_gate);
    place_matrix(p, &layer->router);
    if (!layer->experts)
        return;
    for (int i = 0; i < shape->experts; i++) {
        experts[i] = layer->experts[i];
        place_mlp(p, &experts[i]);
    }
    layer->experts = experts;
}

int moe_place_weights(moe_forward *forward, const moe_weights *weights, moe_error *err)
{
    const moe_shape *shape = &weights->shape;
    moe_weights *placed = &forward->weights;
    *placed = *weights;
    placed->layers = calloc(shape->layers, sizeof(moe_layer));
    forward->experts = calloc((size_t)shape->layers * shape->experts + 1, sizeof(moe_mlp));
    if (!placed->layers || !forward->experts)
        return moe_fail_memory(err);

    placer p = {forward->device, false};
    place_floats(&p, &placed->final_gain, shape->width);
    place_matrix(&p, &placed->embedding);
    if (weights->head.data == weights->embedding.data)
        placed->head = placed->embedding;
    else
        place_matrix(&p, &placed->head);
    for (int i = 0; i < shape->layers; i++) {
        placed->layers[i] = weights->layers[i];
        place_mixer(&p, &placed->layers[i], shape);
        place_ffn(&p, &placed->layers[i], shape, forward->experts + (size_t)i * shape->experts);
    }
    return p.failed ? moe_fail(err, MOE_E_SYSTEM, "the device has no room for the weights") : 0;
}
