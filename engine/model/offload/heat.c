#include "engine/model/offload/heat.h"

#include <math.h>

/* Routing follows the last few words, and the subject. In tokens: */
#define RECENT_HALF_LIFE 32.0f
#define LASTING_HALF_LIFE 256.0f
#define RECENT_WEIGHT 0.5f

/*
 * A swap reads as much RAM as a miss does. So a newcomer must be this much hotter, in shares of
 * tokens: enough to be chosen once more while that is still true.
 */
#define SWAP_MARGIN 0.04f

/* Keeps a share that only decays out of the subnormals, which are slow. */
#define TRACE 1e-12f

moe_heat moe_heat_reserve(int layers, int experts, moe_reserver *ram)
{
    const size_t keys = (size_t)layers * experts;
    moe_heat heat = {.layers = layers, .experts = experts};
    heat.bytes = moe_reserve(ram, layers, sizeof(size_t));
    heat.recent = moe_reserve(ram, keys, sizeof(float));
    heat.lasting = moe_reserve(ram, keys, sizeof(float));
    heat.homes = moe_reserve(ram, keys, sizeof(int32_t));
    heat.slots = moe_reserve(ram, keys, sizeof(moe_slot));
    for (size_t key = 0; heat.homes && key < keys; key++)
        heat.homes[key] = MOE_NOBODY;
    return heat;
}

static void average(float *shares, int experts, const moe_choice *choices, int tokens, int used,
                    float half_life)
{
    const float kept = exp2f(-1 / half_life), kept_of_all = exp2f((float)-tokens / half_life);
    for (int expert = 0; expert < experts; expert++)
        shares[expert] = shares[expert] * (kept_of_all + TRACE) + TRACE;
    float weight = 1 - kept;
    for (int token = tokens - 1; token >= 0 && weight > TRACE; token--) {
        for (int i = 0; i < used; i++)
            shares[choices[token * used + i].expert] += weight;
        weight *= kept;
    }
}

void moe_heat_note(moe_heat *heat, int layer, const moe_choice *choices, int tokens, int used)
{
    const int first = layer * heat->experts;
    average(heat->recent + first, heat->experts, choices, tokens, used, RECENT_HALF_LIFE);
    average(heat->lasting + first, heat->experts, choices, tokens, used, LASTING_HALF_LIFE);
}

static float score(const moe_heat *heat, int key)
{
    return RECENT_WEIGHT * heat->recent[key] + (1 - RECENT_WEIGHT) * heat->lasting[key];
}

static int find_colder(const moe_heat *heat, int key, float margin)
{
    const size_t bytes = heat->bytes[key / heat->experts];
    float coldest = score(heat, key) - margin;
    int found = MOE_NOBODY;
    for (int i = 0; i < heat->slot_count; i++) {
        const moe_slot *slot = &heat->slots[i];
        if (slot->bytes != bytes || slot->filling || slot->recalled)
            continue;
        if (slot->tenant == MOE_NOBODY)
            return i;
        if (score(heat, slot->tenant) < coldest) {
            coldest = score(heat, slot->tenant);
            found = i;
        }
    }
    return found;
}

int moe_heat_find_slot(const moe_heat *heat, int key)
{
    return find_colder(heat, key, 0);
}

int moe_heat_seat(moe_heat *heat, int slot, int key)
{
    const int evicted = heat->slots[slot].tenant;
    if (evicted != MOE_NOBODY)
        heat->homes[evicted] = MOE_NOBODY;
    if (key != MOE_NOBODY)
        heat->homes[key] = slot;
    heat->slots[slot].tenant = key;
    heat->slots[slot].filling = false;
    return evicted;
}

/* Of the experts of that size that have no slot, hottest first. */
static int find_hottest(const moe_heat *heat, size_t bytes, int *keys, int most)
{
    int count = 0;
    for (int layer = 0; layer < heat->layers; layer++) {
        const int first = layer * heat->experts;
        for (int key = first; heat->bytes[layer] == bytes && key < first + heat->experts; key++) {
            const float own = score(heat, key);
            if (heat->homes[key] != MOE_NOBODY ||
                (count == most && own <= score(heat, keys[most - 1])))
                continue;
            int at = count < most ? count++ : most - 1;
            for (; at && score(heat, keys[at - 1]) < own; at--)
                keys[at] = keys[at - 1];
            keys[at] = key;
        }
    }
    return count;
}

static int swap_of_size(moe_heat *heat, size_t bytes, moe_swap *swaps, int most)
{
    int keys[MOE_MOST_SWAPS], count = 0;
    for (const int found = find_hottest(heat, bytes, keys, most); count < found; count++) {
        const int slot = find_colder(heat, keys[count], SWAP_MARGIN);
        if (slot == MOE_NOBODY)
            break;
        swaps[count] = (moe_swap){slot, moe_heat_seat(heat, slot, keys[count])};
        heat->slots[slot].filling = true;
    }
    return count;
}

int moe_heat_choose_swaps(moe_heat *heat, moe_swap *swaps, int most)
{
    int count = 0;
    heat->turn = (heat->turn + 1) % heat->layers;
    for (int i = 0; i < heat->layers && count < most; i++) {
        const size_t bytes = heat->bytes[(heat->turn + i) % heat->layers];
        int first = 0;
        while (heat->bytes[(heat->turn + first) % heat->layers] != bytes)
            first++;
        if (first == i)
            count += swap_of_size(heat, bytes, swaps + count, most - count);
    }
    return count;
}
