#include "engine/check/seeded.h"

#include <math.h>

#include "kernels/blocks.h"

/* SplitMix64 */
static inline uint64_t next_bits(moe_seed *seed)
{
    uint64_t bits = seed->state += 0x9e3779b97f4a7c15;
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

int moe_seeded_int(moe_seed *seed, int count)
{
    return (int)((next_bits(seed) >> 32) * (uint64_t)count >> 32);
}

float moe_seeded_float(moe_seed *seed, float low, float high)
{
    return low + (high - low) * (float)(next_bits(seed) >> 40) * 0x1p-24f;
}

/* Each eight bytes are (random & mask) + base. */
static void fill_bits(moe_seed *seed, uint8_t *out, size_t size, uint64_t mask, uint64_t base)
{
    moe_seed local = *seed;
    size_t at = 0;
    for (; at + 8 <= size; at += 8) {
        const uint64_t word = (next_bits(&local) & mask) + base;
        memcpy(out + at, &word, 8);
    }
    const uint64_t word = (next_bits(&local) & mask) + base;
    memcpy(out + at, &word, size - at);
    *seed = local;
}

/* Any sign and mantissa, and one of four exponents: their RMS is 7 times the lowest power. */
static void fill_floats(moe_seed *seed, moe_type type, uint8_t *out, size_t count, float rms)
{
    const int bytes = moe_types[type].block_bytes;
    const int mantissa = type == MOE_F32 ? 23 : type == MOE_F16 ? 10 : 7;
    const uint64_t exponent = lrintf(log2f(rms / 7)) + (type == MOE_F16 ? 15 : 127);
    const uint64_t each = bytes == 4 ? 0x100000001 : 0x1000100010001;
    const uint64_t mask = 1ULL << (8 * bytes - 1) | ((4ULL << mantissa) - 1);
    fill_bits(seed, out, count * bytes, mask * each, (exponent << mantissa) * each);
}

/* The RMS of random blocks of scale 1. A second scale centres K types, and suits TBQP3's signs. */
static const struct {
    float rms, second;
} unit_blocks[MOE_TYPE_COUNT] = {
    [MOE_Q8_0] = {74, 0},      [MOE_Q4_0] = {4.6f, 0}, [MOE_Q4_K] = {258, 7.5f},
    [MOE_Q5_K] = {527, 15.5f}, [MOE_Q6_K] = {1367, 0}, [MOE_FP8] = {108, 0},
    [MOE_TBQ4] = {69, 0},      [MOE_TBQ3] = {76, 0},   [MOE_TBQP3] = {77, 9.7f},
};

void moe_seeded_row(moe_seed *seed, moe_type type, void *out, size_t count, float rms)
{
    if (moe_types[type].block_values == 1) {
        fill_floats(seed, type, out, count, rms);
        return;
    }
    const size_t size = moe_row_bytes(type, count);
    const size_t step = moe_types[type].head_bytes ? size : (size_t)moe_types[type].block_bytes;
    fill_bits(seed, out, size, UINT64_MAX, 0);
    for (size_t at = type == MOE_Q6_K ? step - sizeof(moe_half) : 0; at < size; at += step) {
        moe_half *scales = (moe_half *)((uint8_t *)out + at);
        const float spread = moe_seeded_float(seed, -1, 1);
        const float scale = (spread + copysignf(0.5f, spread)) * rms / unit_blocks[type].rms;
        scales[0] = moe_half_from_float(scale);
        if (unit_blocks[type].second)
            scales[1] = moe_half_from_float(scale * unit_blocks[type].second);
    }
}
