/*
 * The constants and the rounding of the packed KV types, which CPU and GPU share. They decide what
 * a page's bytes mean, and pages are saved: a change here makes every saved page wrong.
 *
 * A row is one head of one token. Q4_0 has GGUF's blocks. The others start with a scale, as a half,
 * and go on with a code for each value, from the low bits of each byte up:
 *
 *     FP8          scale * E4M3(code)
 *     TBQ4, TBQ3   scale * level(code)
 *     TBQP3        scale * level(code) + sketch_scale * sketch_term(signs)
 *
 * TBQP3 has a second half in front, and each chunk's 64 bits of codes are followed by its 32 signs.
 */
#ifndef MOE_KERNELS_KV_FORMATS_H
#define MOE_KERNELS_KV_FORMATS_H

#include <math.h>
#include <stdbool.h>
#include <string.h>

#include "kernels/types.h"

#define MOE_KV_CHUNK 32

/* For stamping out a kernel once a type. */
#define MOE_EACH_PACKED_TYPE(X) \
    X(q4_0, MOE_Q4_0) X(fp8, MOE_FP8) X(tbq4, MOE_TBQ4) X(tbq3, MOE_TBQ3) X(tbqp3, MOE_TBQP3)
#define MOE_EACH_KV_TYPE(X) X(f16, MOE_F16) X(q8_0, MOE_Q8_0) MOE_EACH_PACKED_TYPE(X)

/* Layout */

MOE_SHARED_RULE bool moe_kv_is_packed(moe_type type)
{
    return type != MOE_F16 && type != MOE_Q8_0;
}

/* Of a packed type. */
MOE_SHARED_RULE int moe_kv_code_bits(moe_type type)
{
    return type == MOE_FP8 ? 8 : type == MOE_TBQ3 ? 3 : type == MOE_TBQP3 ? 2 : 4;
}

#define MOE_KV_HEAD_BYTES(type) ((type) == MOE_TBQP3 ? 4 : (type) >= MOE_WEIGHT_TYPES ? 2 : 0)
#define MOE_KV_CHUNK_BYTES(type) \
    ((type) == MOE_F16    ? 64   \
     : (type) == MOE_Q8_0 ? 34   \
     : (type) == MOE_FP8  ? 32   \
     : (type) == MOE_Q4_0 ? 18   \
     : (type) == MOE_TBQ4 ? 16   \
                          : 12)

/* Where in its row a chunk starts, which is also the size of a row of that many. */
MOE_SHARED_RULE int moe_kv_chunk_offset(moe_type type, int chunk)
{
    return MOE_KV_HEAD_BYTES(type) + chunk * MOE_KV_CHUNK_BYTES(type);
}

/* Rotation */

/* Values are rotated only if packed: in Q8_0 they lose too little to be worth rotating back. */
MOE_SHARED_RULE bool moe_kv_rotates_keys(moe_type type)
{
    return type != MOE_F16;
}

/*
 * A round flips signs and takes a Walsh-Hadamard transform, of as many values as the largest power
 * of two in the head. If that leaves some out, three rounds take the first, the last and the first.
 */
MOE_SHARED_RULE int moe_kv_window(int size)
{
    return size >= 512 ? 512 : size >= 256 ? 256 : size >= 128 ? 128 : size >= 64 ? 64 : 32;
}

MOE_SHARED_RULE int moe_kv_rounds(int size)
{
    return moe_kv_window(size) == size ? 1 : 3;
}

MOE_SHARED_RULE int moe_kv_window_start(int size, int round)
{
    return round % 2 * (size - moe_kv_window(size));
}

/* Bit i says whether value i of a window's chunk changes sign. */
MOE_SHARED_RULE uint32_t moe_kv_flips(int round, int chunk)
{
    uint32_t bits = (uint32_t)(16 * round + chunk + 1) * 0x9e3779b9U;
    bits = (bits ^ bits >> 15) * 0x9e3779b9U;
    return bits ^ bits >> 15;
}

/* TurboQuant's levels */

/* Lloyd-Max levels of a normal distribution with this deviation, which makes them whole bytes. */
MOE_SHARED_RULE float moe_kv_deviation(moe_type type)
{
    return type == MOE_TBQ4 ? 46.5F : type == MOE_TBQ3 ? 57.0F : 64.0F;
}

/* Codes count the levels from the lowest. */
MOE_SHARED_RULE int moe_kv_level(moe_type type, int code)
{
    /* 6 18 31 44 58 75 96 127; 14 43 77 123; 29 97 */
    const uint64_t positive = type == MOE_TBQ4   ? 0x7f604b3a2c1f1206
                              : type == MOE_TBQ3 ? 0x7b4d2b0e
                                                 : 0x611d;
    const int rank = code - (1 << (moe_kv_code_bits(type) - 1));
    const int magnitude = (int)(positive >> 8 * (rank < 0 ? ~rank : rank) & 0xff);
    return rank < 0 ? -magnitude : magnitude;
}

/* Of two levels that are equally near, the lower. */
MOE_SHARED_RULE int moe_kv_nearest_code(moe_type type, float value)
{
    int code = 0;
    for (int step = 1 << (moe_kv_code_bits(type) - 1); step; step /= 2) {
        const int sum = moe_kv_level(type, code + step - 1) + moe_kv_level(type, code + step);
        code += 2 * value > (float)sum ? step : 0;
    }
    return code;
}

/* TBQP3's sketch: the signs of what its levels leave over, after one more round in each chunk. */

#define MOE_KV_SIGNS_OFFSET 8
#define MOE_KV_SKETCH_FLIPS moe_kv_flips(3, 0)

/* Times the residual's RMS, this makes products unbiased: sqrt(pi / 2) * 2 / sqrt(32). */
#define MOE_KV_SKETCH_GAIN 0.44311346F

/* The columns in which a row of the Walsh-Hadamard matrix has -1. */
#define MOE_KV_WALSH_ROW(row)                                                                  \
    (((row)&1 ? 0xaaaaaaaaU : 0) ^ ((row)&2 ? 0xccccccccU : 0) ^ ((row)&4 ? 0xf0f0f0f0U : 0) ^ \
     ((row)&8 ? 0xff00ff00U : 0) ^ ((row)&16 ? 0xffff0000U : 0))

/* Half of one value of the signs rotated back, unscaled. A set bit stands for -1. */
MOE_SHARED_RULE int moe_kv_sketch_term(uint32_t signs, int index)
{
    const uint32_t row = MOE_KV_WALSH_ROW(index) ^ -(MOE_KV_SKETCH_FLIPS >> index & 1);
#ifdef __CUDA_ARCH__
    return 16 - __popc(signs ^ row);
#else
    return 16 - __builtin_popcount(signs ^ row);
#endif
}

/* FP8 and Q4_0 */

#define MOE_E4M3_MOST 448.0F

/* A code's sign, exponent and mantissa, set into those of a half, are its value divided by this. */
#define MOE_E4M3_OVER_HALF 256.0F

/* Rounds to nearest, ties to even, and saturates. Never gives NaN: the scale carries that. */
MOE_SHARED_RULE int moe_e4m3_from_float(float value)
{
    const float magnitude = fabsf(value) < MOE_E4M3_MOST ? fabsf(value) : MOE_E4M3_MOST;
    const int sign = value < 0 ? 0x80 : 0;
    if (magnitude < 0x1p-6F)
        return sign | (int)rintf(magnitude * 0x1p9F);
    uint32_t bits;
    memcpy(&bits, &magnitude, sizeof(bits));
    return sign | (int)((bits - ((127 - 7) << 23) + 0x7ffff + (bits >> 20 & 1)) >> 20);
}

/* Of a value that is already divided by its block's scale. */
MOE_SHARED_RULE int moe_q4_0_code(float value)
{
    const float raised = value + 8.5F;
    return raised >= 15 ? 15 : raised >= 0 ? (int)raised : 8; /* NaN has no integer */
}

#endif
