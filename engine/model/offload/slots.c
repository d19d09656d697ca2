/*
 * The cache's slots. Beside its own pool it has the ends of arrays that are seldom used to the
 * end: KV pages, and whatever grows with the tokens of a step.
 */
#include <limits.h>

#include "engine/model/offload/offload.h"

enum {
    LANDED,
    SCRATCH,
    ACTIVATIONS,
    LENDERS = ACTIVATIONS + MOE_ACTIVATIONS
};

/* As much of the array as a step of so many tokens uses. */
static moe_mapping used_of(const moe_forward *f, const moe_stage *stage, int lender, int tokens)
{
    const moe_offload *o = stage->offload;
    if (lender >= ACTIVATIONS)
        return moe_activation(stage, &f->shape, lender - ACTIVATIONS, tokens);
    if (lender == LANDED)
        return (moe_mapping){o->landed, moe_landed_loads(o, tokens) * o->load_bytes};
    moe_limits limits = o->limits;
    limits.tokens = tokens;
    void *scratch = o->gpu->ops->confine ? o->gpu->ops->confine(o->gpu, o->limits.tokens) : NULL;
    return (moe_mapping){scratch, moe_gpu_scratch(&limits)};
}

/* From the end of the first *size bytes, if they have room. Layers give its size in turn. */
static moe_slot *cut_slot(moe_heat *heat, const void *array, size_t *size, size_t spared)
{
    const size_t bytes = heat->bytes[heat->slot_count % heat->layers];
    const size_t end = *size / MOE_GRAIN * MOE_GRAIN;
    if (!array || end < spared + bytes || heat->slot_count == heat->layers * heat->experts)
        return NULL;
    *size = end - bytes;
    moe_slot *slot = &heat->slots[heat->slot_count++];
    *slot = (moe_slot){.bytes = bytes,
                       .tenant = MOE_NOBODY,
                       .memory = (uint8_t *)array + *size,
                       .most_tokens = INT_MAX,
                       .most_pages = INT_MAX};
    return slot;
}

static void borrow_pages(const moe_forward *f, moe_heat *heat, const uint8_t *pages, moe_type type)
{
    const size_t plane = moe_plane_bytes(&f->shape, type);
    size_t size = plane * f->capacity.pages;
    for (moe_slot *slot; (slot = cut_slot(heat, pages, &size, plane));)
        slot->most_pages = (int)(size / plane);
}

static void borrow_tokens(const moe_forward *f, const moe_stage *stage, int lender)
{
    moe_offload *o = stage->offload;
    int tokens = o->limits.tokens;
    moe_mapping array = used_of(f, stage, lender, tokens);
    const size_t spared = used_of(f, stage, lender, MOE_NARROW_TOKENS).size;
    for (moe_slot *slot; (slot = cut_slot(&o->heat, array.data, &array.size, spared));) {
        while (used_of(f, stage, lender, tokens).size > array.size)
            tokens--;
        slot->most_tokens = tokens;
    }
}

static void cut_slots(const moe_forward *f, int home)
{
    const moe_stage *stage = &f->stages[home];
    moe_heat *heat = &stage->offload->heat;
    size_t size = f->capacity.placement.cache_bytes[home - 1];
    while (cut_slot(heat, stage->offload->pool, &size, 0))
        continue;
    for (const moe_placed_layer *layer = f->layers; layer < f->layers + f->layer_count; layer++) {
        if (layer->homes.memory != home)
            continue;
        borrow_pages(f, heat, layer->key_pages, f->capacity.key_type);
        borrow_pages(f, heat, layer->value_pages, f->capacity.value_type);
    }
    for (int lender = 0; lender < LENDERS; lender++)
        borrow_tokens(f, stage, lender);
}

void moe_open_offload(moe_forward *forward, const moe_weights *weights, int home)
{
    moe_offload *o = forward->stages[home].offload;
    for (int i = 0, guest = 0; i < forward->layer_count; i++) {
        if (!moe_is_guest(weights, &forward->capacity.placement, i, home))
            continue;
        o->guests[guest].in_ram = weights->layers[i].experts;
        o->heat.bytes[guest] = moe_expert_bytes(weights->layers[i].experts);
        forward->layers[i].guest = guest++;
    }
    for (int i = 0; i < MOE_MOST_SWAPS; i++)
        o->arrivals[i].slot = MOE_NOBODY;
    moe_set_offload_rates(o, &moe_usual_rates);
    if (!o->caches)
        return;
    for (int key = 0; key < o->heat.layers * o->heat.experts; key++)
        o->views[key] = moe_expert_at(moe_expert_of(o, key), NULL);
    cut_slots(forward, home);
}
