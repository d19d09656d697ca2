#include "engine/check/seeded.h"

#include <math.h>

#include "kernels/blocks.h"
#include "kernels/kv_formats.h"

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
    const int mantissa = type == MOE_F32 ? 23 : type == MOE_F16 ? 10 : type == MOE_BF16 ? 7 : 3;
    const float bias = (float)(1 << (8 * bytes - mantissa - 2)) - 1;
    const uint64_t exponent = lrintf(fmaxf(log2f(rms / 7) + bias, 0));
    const uint64_t each = UINT64_MAX / (UINT64_MAX >> (64 - 8 * bytes));
    const uint64_t mask = 1ULL << (8 * bytes - 1) | ((4ULL << mantissa) - 1);
    fill_bits(seed, out, count * bytes, mask * each, (exponent << mantissa) * each);
}

/*
 * The RMS of random blocks of scale 1, and where that scale lies. A second one after it centres the
 * types with mins, and suits TBQP3's signs.
 */
static const struct {
    float rms, second;
    int at;
} unit_blocks[MOE_TYPE_COUNT] = {
    [MOE_Q8_0] = {.rms = 74},           [MOE_Q4_0] = {.rms = 4.6f},
    [MOE_Q4_K] = {258, .second = 7.5f}, [MOE_Q5_K] = {527, .second = 15.5f},
    [MOE_Q6_K] = {1367, .at = 208},     [MOE_Q4_1] = {4.6f, .second = -7.5f},
    [MOE_Q5_0] = {.rms = 9.2f},         [MOE_Q5_1] = {9.2f, .second = -15.5f},
    [MOE_Q2_K] = {13.9f, 1.5f, 80},     [MOE_Q3_K] = {43.4f, .at = 108},
    [MOE_IQ1_S] = {.rms = 7.2f},        [MOE_IQ1_M] = {.rms = 7.2f},
    [MOE_IQ2_XXS] = {.rms = 53},        [MOE_IQ2_XS] = {.rms = 56},
    [MOE_IQ2_S] = {.rms = 56},          [MOE_IQ3_XXS] = {.rms = 142},
    [MOE_IQ3_S] = {.rms = 140},         [MOE_IQ4_NL] = {.rms = 67},
    [MOE_IQ4_XS] = {.rms = 1245},       [MOE_MXFP4] = {.rms = 2.9f},
    [MOE_NVFP4] = {.rms = 2.9f},        [MOE_E2M1] = {.rms = 2.9f},
    [MOE_FP8] = {.rms = 108},           [MOE_TBQ4] = {.rms = 69},
    [MOE_TBQ3] = {.rms = 76},           [MOE_TBQP3] = {77, .second = 9.7f},
};

static float seeded_scale(moe_seed *seed, float size)
{
    const float spread = moe_seeded_float(seed, -1, 1);
    return (spread + copysignf(0.5f, spread)) * size;
}

static void fill_fp4_scales(moe_seed *seed, uint8_t *out, size_t count, float size)
{
    for (size_t i = 0; i < count; i++)
        out[i] = (uint8_t)moe_e4m3_from_float(fmaxf(fabsf(seeded_scale(seed, size)), 0x1p-9f));
}

static void set_scale(moe_seed *seed, moe_type type, uint8_t *block, float size)
{
    const float scale = seeded_scale(seed, size);
    moe_half *halves = (moe_half *)(block + unit_blocks[type].at);
    if (type == MOE_MXFP4) {
        *block = (uint8_t)(moe_float_bits(scale * 1.4f) >> 23);
    } else if (type == MOE_NVFP4) {
        fill_fp4_scales(seed, block, 4, size);
    } else if (type == MOE_IQ1_M) {
        const unsigned bits = moe_half_bits(moe_half_from_float(scale));
        for (int i = 0; i < 4; i++)
            block[49 + 2 * i] = (uint8_t)((block[49 + 2 * i] & 15) | bits >> 4 * i << 4);
    } else {
        halves[0] = moe_half_from_float(scale);
        if (unit_blocks[type].second)
            halves[1] = moe_half_from_float(scale * unit_blocks[type].second);
    }
}

void moe_seeded_row(moe_seed *seed, moe_type type, void *out, size_t count, float rms)
{
    if (moe_types[type].block_values == 1) {
        fill_floats(seed, type, out, count, rms);
        return;
    }
    const size_t size = moe_row_bytes(type, count);
    const size_t step = moe_types[type].head_bytes ? size : (size_t)moe_types[type].block_bytes;
    fill_bits(seed, out, size, UINT64_MAX, 0);
    for (size_t at = 0; type != MOE_E2M1 && at < size; at += step)
        set_scale(seed, type, (uint8_t *)out + at, rms / unit_blocks[type].rms);
}

void moe_shape_plane(moe_matrix *matrix, int variety)
{
    static const uint8_t planes[MOE_PLANE_VARIETIES][3] = {
        {MOE_BF16, 7, 7}, {MOE_TYPE_COUNT}, {MOE_F32, 0, MOE_WHOLE_ROW_BITS}, {MOE_F16, 2, 5}};
    const uint8_t *plane = matrix->type == MOE_E2M1 ? (uint8_t[]){MOE_E4M3, 0, 4} : planes[variety];
    if ((matrix->type != MOE_E2M1 && matrix->type != MOE_E4M3) || plane[0] == MOE_TYPE_COUNT)
        return;
    matrix->scale_type = plane[0];
    matrix->scale_row_bits = plane[1];
    matrix->scale_col_bits = plane[2];
    matrix->scale_stride = moe_row_bytes(plane[0], ((matrix->cols - 1) >> plane[2]) + 1);
}

void moe_seeded_plane(moe_seed *seed, const moe_matrix *shape, uint8_t *out, float rms)
{
    const size_t size = moe_scale_bytes(shape), step = moe_types[shape->scale_type].block_bytes;
    if (shape->type == MOE_E2M1)
        fill_fp4_scales(seed, out, size, rms / unit_blocks[MOE_E2M1].rms);
    for (size_t at = 0; shape->type == MOE_E4M3 && at < size; at += step)
        moe_encode_row(shape->scale_type, out + at, &(float){seeded_scale(seed, 1)}, 1);
}
