/* Nothing is sorted: top-k and top-p each find their cut-off by radix selection. */
#include "engine/run/candidates.h"

#include "engine/run/blocks.h"

#define DIGIT_BITS 11
#define DIGITS (1 << DIGIT_BITS)

/* An integer that orders as the float does, and its inverse. */
static uint32_t key_of(float value)
{
    const uint32_t bits = moe_float_bits(value);
    return bits >> 31 ? ~bits : bits | 0x80000000U;
}

static float from_key(uint32_t key)
{
    return moe_float_from_bits(key >> 31 ? key & 0x7FFFFFFFU : ~key);
}

float moe_cutoff(const float *values, int count, bool weighted, double mass)
{
    double histogram[DIGITS];
    uint64_t prefix = 0;
    for (int shift = 2 * DIGIT_BITS; shift >= 0; shift -= DIGIT_BITS) {
        memset(histogram, 0, sizeof(histogram));
        for (int i = 0; i < count; i++) {
            const uint32_t digits = key_of(values[i]) >> shift;
            if (digits >> DIGIT_BITS == prefix)
                histogram[digits % DIGITS] += weighted ? values[i] : 1;
        }
        int lowest = 0;
        while (lowest < DIGITS - 1 && histogram[lowest] == 0)
            lowest++;
        int digit = DIGITS - 1;
        for (; digit > lowest && (histogram[digit] == 0 || histogram[digit] < mass); digit--)
            mass -= histogram[digit];
        prefix = prefix << DIGIT_BITS | (uint64_t)digit;
    }
    return from_key((uint32_t)prefix);
}

void moe_keep_at_least(moe_candidates *candidates, float least)
{
    int count = 0;
    for (int i = 0; i < candidates->count; i++) {
        const float weight = candidates->weights[i];
        candidates->tokens[count] = candidates->tokens[i];
        candidates->weights[count] = weight;
        count += weight >= least;
    }
    candidates->count = count;
}

static void keep_top_p(moe_candidates *candidates, float p)
{
    const double total = sum_of(candidates->weights, candidates->count);
    /* All that lie under this bound, most of a vocabulary, together weigh less than the tail. */
    moe_keep_at_least(candidates, (float)(0.5 * (1 - p) * total / candidates->count));
    moe_keep_at_least(candidates,
                      moe_cutoff(candidates->weights, candidates->count, true, p * total));
}

void moe_weigh(moe_candidates *candidates, const moe_sampling *sampling, float peak)
{
    if (moe_is_greedy(sampling)) {
        candidates->weights[0] = 1;
        candidates->count = 1;
        return;
    }
    for (int block = 0; block < blocks_for(candidates->count); block++)
        block_exp(block_of(candidates->weights, block), peak, 1 / sampling->temperature);
    if (sampling->top_p < 1)
        keep_top_p(candidates, sampling->top_p);
    if (sampling->min_p > 0)
        moe_keep_at_least(candidates, fminf(sampling->min_p, 1)); /* the best weighs exactly 1 */
}

int32_t moe_pick(const moe_candidates *candidates, double fraction)
{
    double left = fraction * sum_of(candidates->weights, candidates->count);
    int at = 0;
    for (; at + BLOCK < candidates->count; at += BLOCK) {
        const double mass = sum_of(candidates->weights + at, BLOCK);
        if (left < mass)
            break;
        left -= mass;
    }
    for (; at + 1 < candidates->count && left >= candidates->weights[at]; at++)
        left -= candidates->weights[at];
    return candidates->tokens[at];
}
