/* The memory of a forward pass: counted for the plan, reserved at start, and moved on request. */
#include <stdlib.h>

#include "engine/model/pass.h"

size_t moe_plane_bytes(const moe_shape *shape, moe_type type)
{
    return (size_t)shape->kv_heads * MOE_PAGE_TOKENS * moe_row_bytes(type, shape->head_size);
}

size_t moe_state_floats(const moe_shape *shape)
{
    return moe_deltanet_state(shape->key_heads, shape->value_heads, shape->state_size,
                              shape->conv_taps);
}

static size_t count_layers(const moe_weights *weights, moe_mixer mixer)
{
    size_t count = 0;
    for (int i = 0; i < weights->shape.layers; i++)
        count += weights->layers[i].mixer == mixer;
    return count;
}

size_t moe_page_bytes(const moe_weights *weights, moe_type key_type, moe_type value_type)
{
    const moe_shape *shape = &weights->shape;
    return count_layers(weights, MOE_MIXER_ATTENTION) *
           (moe_plane_bytes(shape, key_type) + moe_plane_bytes(shape, value_type));
}

size_t moe_state_bytes(const moe_weights *weights)
{
    return count_layers(weights, MOE_MIXER_DELTANET) * moe_state_floats(&weights->shape) *
           sizeof(float);
}

static int larger(int a, int b)
{
    return a > b ? a : b;
}

static moe_limits limits_of(const moe_weights *weights, const moe_capacity *capacity)
{
    const moe_shape *shape = &weights->shape;
    moe_limits limits = {
        .tokens = capacity->tokens,
        .inputs = larger(shape->width, larger(shape->heads * shape->head_size,
                                              shape->value_heads * shape->state_size)),
        .experts = shape->experts,
        .used = shape->experts_used,
        .head_size = shape->head_size,
    };
    for (const moe_layer *layer = weights->layers; layer < weights->layers + shape->layers;
         layer++) {
        const int routed = layer->experts ? shape->experts_used * layer->experts->down.cols : 0;
        limits.hidden = larger(limits.hidden, larger(layer->dense.down.cols, routed));
    }
    return limits;
}

static void reserve_inputs(moe_step_inputs *inputs, const moe_shape *shape,
                           const moe_capacity *capacity, moe_reserver *memory)
{
    inputs->tokens = moe_reserve(memory, capacity->tokens, sizeof(int32_t));
    inputs->wanted = moe_reserve(memory, capacity->outputs, sizeof(int32_t));
    inputs->runs = moe_reserve(memory, capacity->runs, sizeof(moe_run));
    /* Sequences may share pages, so each can list them all. */
    inputs->pages = moe_reserve(memory, (size_t)capacity->runs * capacity->pages, sizeof(int32_t));
    inputs->saves = moe_reserve(memory, capacity->slots, sizeof(moe_save));
    inputs->turns = moe_reserve(memory, capacity->tokens, shape->rotary * sizeof(float));
}

static void reserve_activations(moe_forward *f, const moe_shape *shape, moe_reserver *memory)
{
    const size_t column = f->capacity.tokens * sizeof(float);
    const int attended = shape->heads * shape->head_size, keys = shape->kv_heads * shape->head_size;
    const int recalled = shape->value_heads * shape->state_size;
    const int channels =
        (int)moe_deltanet_channels(shape->key_heads, shape->value_heads, shape->state_size);

    f->x = moe_reserve(memory, shape->width, column);
    f->normed = moe_reserve(memory, shape->width, column);
    f->mixed = moe_reserve(memory, shape->width, column);
    f->projected =
        moe_reserve(memory, larger(attended * (1 + shape->gated_attention), channels), column);
    f->keys = moe_reserve(memory, keys, column);
    f->values = moe_reserve(memory, keys, column);
    f->gates = moe_reserve(memory, recalled, column);
    f->alpha = moe_reserve(memory, shape->value_heads, column);
    f->beta = moe_reserve(memory, shape->value_heads, column);
    f->mixer_result = moe_reserve(memory, larger(attended, recalled), column);
    f->router_logits = moe_reserve(memory, shape->experts, column);
    f->dense_gates = moe_reserve(memory, 1, column);
    f->choices = moe_reserve(memory, f->capacity.tokens, shape->experts_used * sizeof(moe_choice));
    f->logits = moe_reserve(memory, f->capacity.outputs, shape->vocab * sizeof(float));
}

static moe_memory reserve_layer(const moe_layer *layer, const moe_shape *shape,
                                const moe_capacity *capacity, moe_reserver *memory)
{
    moe_memory kept = {0};
    if (layer->mixer == MOE_MIXER_DELTANET) {
        kept.states = moe_reserve(memory, capacity->slots, moe_state_floats(shape) * sizeof(float));
    } else {
        kept.key_pages =
            moe_reserve(memory, capacity->pages, moe_plane_bytes(shape, capacity->key_type));
        kept.value_pages =
            moe_reserve(memory, capacity->pages, moe_plane_bytes(shape, capacity->value_type));
    }
    return kept;
}

static void reserve_all(moe_forward *f, const moe_weights *weights, moe_reserver *memory)
{
    const moe_shape *shape = &weights->shape;
    reserve_inputs(&f->staged, shape, &f->capacity, memory);
    reserve_inputs(&f->inputs, shape, &f->capacity, memory);
    reserve_activations(f, shape, memory);
    for (int i = 0; i < shape->layers; i++) {
        const moe_memory kept = reserve_layer(&weights->layers[i], shape, &f->capacity, memory);
        if (f->memory)
            f->memory[i] = kept;
    }
}

size_t moe_forward_bytes(const moe_weights *weights, const moe_capacity *capacity)
{
    const moe_limits limits = limits_of(weights, capacity);
    moe_reserver counter = {0};
    reserve_all(&(moe_forward){.capacity = *capacity}, weights, &counter);
    return counter.bytes + moe_cpu_workspace(&capacity->cpu, &limits);
}

static int open_forward(moe_forward *f, const moe_weights *weights, moe_error *err)
{
    const moe_limits limits = limits_of(weights, &f->capacity);
    f->frequencies = weights->frequencies;
    f->memory = calloc(weights->shape.layers, sizeof(moe_memory));
    f->device = moe_cpu_open(&f->capacity.cpu, &limits);
    if (!f->memory || !f->device)
        return moe_fail(err, MOE_E_SYSTEM,
                        "cannot start the compute threads or reserve their memory");

    moe_reserver memory = {.device = f->device};
    reserve_all(f, weights, &memory);
    if (memory.failed)
        return moe_fail(err, MOE_E_SYSTEM, "cannot reserve %zu MiB for the context and the batch",
                        memory.bytes >> 20);
    return moe_place_weights(f, weights, err);
}

moe_forward *moe_forward_new(const moe_weights *weights, const moe_capacity *capacity,
                             moe_error *err)
{
    moe_forward *forward = calloc(1, sizeof(*forward));
    if (!forward) {
        moe_fail_memory(err);
        return NULL;
    }
    forward->capacity = *capacity;
    if (open_forward(forward, weights, err)) {
        moe_forward_free(forward);
        return NULL;
    }
    return forward;
}

void moe_forward_free(moe_forward *forward)
{
    if (!forward)
        return;
    if (forward->device)
        forward->device->ops->close(forward->device);
    free(forward->weights.layers);
    free(forward->experts);
    free(forward->memory);
    free(forward);
}

/* A page or a slot is one piece of each of several arrays. On the host the pieces are joined. */
typedef struct transfer {
    int index;
    int copy_from;
    uint8_t *export_to;
    const uint8_t *import_from;
} transfer;

static void move_piece(moe_device *device, transfer *move, void *array, size_t size)
{
    if (!array)
        return;
    uint8_t *piece = (uint8_t *)array + move->index * size;
    if (move->export_to) {
        device->ops->download(device, move->export_to, piece, size);
        move->export_to += size;
    } else if (move->import_from) {
        device->ops->upload(device, piece, move->import_from, size);
        move->import_from += size;
    } else {
        device->ops->copy(device, piece, (uint8_t *)array + move->copy_from * size, size);
    }
}

/* A device that has failed says so again at the next step. */
static void finish_transfer(moe_device *device, const transfer *move)
{
    if (move->export_to || move->import_from)
        device->ops->wait(device);
}

static void move_page(moe_forward *f, transfer move)
{
    const moe_shape *shape = &f->weights.shape;
    for (const moe_memory *kept = f->memory; kept < f->memory + shape->layers; kept++) {
        move_piece(f->device, &move, kept->key_pages, moe_plane_bytes(shape, f->capacity.key_type));
        move_piece(f->device, &move, kept->value_pages,
                   moe_plane_bytes(shape, f->capacity.value_type));
    }
    finish_transfer(f->device, &move);
}

static void move_state(moe_forward *f, transfer move)
{
    const moe_shape *shape = &f->weights.shape;
    for (int i = 0; i < shape->layers; i++)
        move_piece(f->device, &move, f->memory[i].states, moe_state_floats(shape) * sizeof(float));
    finish_transfer(f->device, &move);
}

void moe_forward_copy_page(moe_forward *forward, int to, int from)
{
    move_page(forward, (transfer){.index = to, .copy_from = from});
}

void moe_forward_copy_state(moe_forward *forward, int to, int from)
{
    move_state(forward, (transfer){.index = to, .copy_from = from});
}

void moe_forward_export_page(moe_forward *forward, int page, void *to)
{
    move_page(forward, (transfer){.index = page, .export_to = to});
}

void moe_forward_import_page(moe_forward *forward, int page, const void *from)
{
    move_page(forward, (transfer){.index = page, .import_from = from});
}

void moe_forward_export_state(moe_forward *forward, int slot, void *to)
{
    move_state(forward, (transfer){.index = slot, .export_to = to});
}

void moe_forward_import_state(moe_forward *forward, int slot, const void *from)
{
    move_state(forward, (transfer){.index = slot, .import_from = from});
}
