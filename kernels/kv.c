/*
 * The plain definition of the packed KV types. Every sum is taken in the order of a warp's
 * shuffles, and no product is fused with one, so that a GPU makes the same bytes of the same head.
 */
#include "kernels/kv.h"

#include <assert.h>
#include <strings.h>

#include "kernels/backend.h"
#include "kernels/portable.h"

#define CHUNK MOE_KV_CHUNK

static const char *const names[MOE_TYPE_COUNT] = {
    [MOE_F16] = "f16",   [MOE_Q8_0] = "q8_0", [MOE_Q4_0] = "q4_0",   [MOE_FP8] = "fp8",
    [MOE_TBQ4] = "tbq4", [MOE_TBQ3] = "tbq3", [MOE_TBQP3] = "tbqp3",
};

const char *moe_kv_name(moe_type type)
{
    return names[type];
}

moe_type moe_kv_named(const char *name)
{
    moe_type type = 0;
    while (type < MOE_TYPE_COUNT && (!names[type] || strcasecmp(names[type], name) != 0))
        type++;
    return type;
}

/* Rotation */

static void flip_signs(float *chunk, uint32_t flips)
{
    /* A table of masks, since the baseline's vectors cannot shift each lane by its own count. */
#define FOUR_BITS(n) 1U << (n), 2U << (n), 4U << (n), 8U << (n)
    static const uint32_t bit[CHUNK] = {FOUR_BITS(0),  FOUR_BITS(4),  FOUR_BITS(8),  FOUR_BITS(12),
                                        FOUR_BITS(16), FOUR_BITS(20), FOUR_BITS(24), FOUR_BITS(28)};
    for (int i = 0; i < CHUNK; i++)
        chunk[i] *= flips & bit[i] ? -1.0F : 1.0F;
}

static void cross_four(float *restrict low, float *restrict high)
{
    for (int i = 0; i < 4; i++) {
        const float sum = low[i] + high[i];
        high[i] = low[i] - high[i];
        low[i] = sum;
    }
}

/* Walsh-Hadamard, unscaled, from neighbours to the farthest pairs. */
static void transform(float *values, int count)
{
    for (float *x = values; x < values + count; x += 4) {
        const float a = x[0] + x[1], b = x[0] - x[1], c = x[2] + x[3], d = x[2] - x[3];
        x[0] = a + c, x[1] = b + d, x[2] = a - c, x[3] = b - d;
    }
    for (int gap = 4; gap < count; gap *= 2)
        for (float *low = values; low < values + count; low += 2 * gap)
            for (int i = 0; i < gap; i += 4)
                cross_four(low + i, low + gap + i);
}

static void flip_window(float *window, int count, int round)
{
    for (int chunk = 0; chunk < count / CHUNK; chunk++)
        flip_signs(window + chunk * CHUNK, moe_kv_flips(round, chunk));
}

static void mix_window(float *window, int count)
{
    const float factor = 1 / sqrtf((float)count);
    transform(window, count);
    for (float *chunk = window; chunk < window + count; chunk += CHUNK)
        for (int i = 0; i < CHUNK; i++)
            chunk[i] *= factor;
}

void moe_kv_rotate(float *head, int size)
{
    for (int round = 0; round < moe_kv_rounds(size); round++) {
        float *window = head + moe_kv_window_start(size, round);
        flip_window(window, moe_kv_window(size), round);
        mix_window(window, moe_kv_window(size));
    }
}

void moe_kv_rotate_back(float *head, int size)
{
    for (int round = moe_kv_rounds(size) - 1; round >= 0; round--) {
        float *window = head + moe_kv_window_start(size, round);
        mix_window(window, moe_kv_window(size));
        flip_window(window, moe_kv_window(size), round);
    }
}

/* Decoding */

static int code_at(const uint8_t *codes, int bits, int index)
{
    const int first = index * bits, last = first + bits - 1;
    return (codes[first / 8] | codes[last / 8] << 8) >> first % 8 & ((1 << bits) - 1);
}

void moe_kv_decode(moe_type type, float *out, const uint8_t *row, int size)
{
    const moe_half *scales = (const moe_half *)row;
    const float scale = moe_half_to_float(scales[0]);
    for (int chunk = 0; chunk < size / CHUNK; chunk++, out += CHUNK) {
        const uint8_t *codes = row + moe_kv_chunk_offset(type, chunk);
        for (int i = 0; i < CHUNK; i++) {
            const int code = code_at(codes, moe_kv_code_bits(type), i);
            out[i] =
                scale * (type == MOE_FP8 ? moe_e4m3_value(code) : (float)moe_kv_level(type, code));
        }
        if (type != MOE_TBQP3)
            continue;
        uint32_t signs;
        memcpy(&signs, codes + MOE_KV_SIGNS_OFFSET, sizeof(signs));
        for (int i = 0; i < CHUNK; i++)
            out[i] += moe_half_to_float(scales[1]) * (float)moe_kv_sketch_term(signs, i);
    }
}

/* Encoding */

static float chunk_dot(const float *a, const float *b)
{
    float terms[CHUNK];
    for (int i = 0; i < CHUNK; i++)
        terms[i] = a[i] * b[i];
    for (int gap = CHUNK / 2; gap; gap /= 2)
        for (int i = 0; i < gap; i++)
            terms[i] += terms[i + gap];
    return terms[0];
}

static void encode_fp8(uint8_t *row, const float *in, int size)
{
    moe_half *stored = (moe_half *)row;
    *stored = moe_half_from_float(moe_peak_of(in, size) / MOE_E4M3_MOST);
    const float scale = moe_half_to_float(*stored), inverse = scale ? 1 / scale : 0;
    for (int i = 0; i < size; i++)
        row[sizeof(*stored) + i] = (uint8_t)moe_e4m3_from_float(in[i] * inverse);
}

static float dot(const float *a, const float *b, int size)
{
    float sum = 0;
    for (int at = 0; at < size; at += CHUNK)
        sum += chunk_dot(a + at, b + at);
    return sum;
}

/* Writes the codes of the levels that are nearest to in / step, and gives those levels. */
static void encode_levels(moe_type type, uint8_t *row, float *levels, const float *in, float step,
                          int size)
{
    const int bits = moe_kv_code_bits(type);
    const float inverse = step ? 1 / step : 0;
    for (int at = 0; at < size; at += 8) {
        uint32_t codes = 0;
        for (int i = 0; i < 8; i++) {
            const int code = moe_kv_nearest_code(type, in[at + i] * inverse);
            codes |= (uint32_t)code << i * bits;
            levels[at + i] = (float)moe_kv_level(type, code);
        }
        memcpy(row + moe_kv_chunk_offset(type, at / CHUNK) + at % CHUNK / 8 * bits, &codes, bits);
    }
}

static void encode_sketch(uint8_t *row, float *residual, int size)
{
    const float rms = sqrtf(dot(residual, residual, size) / (float)size);
    ((moe_half *)row)[1] = moe_half_from_float(rms * MOE_KV_SKETCH_GAIN);
    for (int chunk = 0; chunk < size / CHUNK; chunk++, residual += CHUNK) {
        flip_signs(residual, MOE_KV_SKETCH_FLIPS);
        transform(residual, CHUNK);
        uint32_t signs = 0;
        for (int i = 0; i < CHUNK; i++)
            signs |= (uint32_t)(residual[i] < 0) << i;
        memcpy(row + moe_kv_chunk_offset(MOE_TBQP3, chunk) + MOE_KV_SIGNS_OFFSET, &signs,
               sizeof(signs));
    }
}

void moe_kv_encode(moe_type type, uint8_t *row, const float *in, int size)
{
    if (type == MOE_FP8) {
        encode_fp8(row, in, size);
        return;
    }
    assert(size >= CHUNK);
    float levels[MOE_MAX_HEAD];
    moe_half *scale = (moe_half *)row;
    const float squares = dot(in, in, size);
    const float step = sqrtf(squares / (float)size) / moe_kv_deviation(type);
    encode_levels(type, row, levels, in, step, size);
    if (type != MOE_TBQP3) {
        /* The levels alone would shrink the head. This keeps its norm. */
        *scale = moe_half_from_float(sqrtf(squares / dot(levels, levels, size)));
        return;
    }
    *scale = moe_half_from_float(step);
    for (int i = 0; i < size; i++) /* The product is exact. */
        levels[i] = in[i] - moe_half_to_float(*scale) * levels[i];
    encode_sketch(row, levels, size);
}
