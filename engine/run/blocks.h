/*
 * The sampler's arithmetic on blocks of scores. The loops have a fixed length and separate lanes,
 * which lets the compiler vectorize them at -O2.
 */
#ifndef MOE_RUN_BLOCKS_H
#define MOE_RUN_BLOCKS_H

#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "kernels/blocks.h"

#define BLOCK 128
#define LANES 16

static inline int blocks_for(int count)
{
    return (count + BLOCK - 1) / BLOCK;
}

static inline float larger(float a, float b)
{
    return a > b ? a : b;
}

static inline float *block_of(float *values, int block)
{
    return values + (size_t)block * BLOCK;
}

static inline bool block_is_broken(const float *scores)
{
    int sound = 0;
#pragma GCC unroll 8
    for (int i = 0; i < BLOCK; i++)
        sound += scores[i] < INFINITY;
    return sound < BLOCK;
}

static inline float block_peak(const float *scores)
{
    float lanes[LANES];
    memcpy(lanes, scores, sizeof(lanes));
    for (int i = LANES; i < BLOCK; i += LANES)
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] = larger(lanes[lane], scores[i + lane]);
    for (int lane = 1; lane < LANES; lane++)
        lanes[0] = larger(lanes[0], lanes[lane]);
    return lanes[0];
}

/* Replaces each x, which is at most `peak`, by exp((x - peak) * scale), to about 1e-6. */
static inline void block_exp(float *values, float peak, float scale)
{
    const float shifter = 0x1.8p23F; /* adding it leaves the nearest integer in the low bits */
    for (int i = 0; i < BLOCK; i++)
        values[i] = larger((values[i] - peak) * scale, -80.0F);
    for (int i = 0; i < BLOCK; i++) {
        const float shifted = values[i] * (float)M_LOG2E + shifter;
        const float r = values[i] - (shifted - shifter) * (float)M_LN2;
        const float tail = 1 / 24.0F + r * (1 / 120.0F + r * (1 / 720.0F));
        const float series = 1 + r * (1 + r * (0.5F + r * (1 / 6.0F + r * tail)));
        values[i] = moe_float_from_bits(moe_float_bits(series) + (moe_float_bits(shifted) << 23));
    }
}

static inline double sum_of(const float *values, int count)
{
    double lanes[LANES] = {0};
    int i = 0;
    for (; i + LANES <= count; i += LANES)
#pragma GCC unroll 4
        for (int lane = 0; lane < LANES; lane++)
            lanes[lane] += values[i + lane];
    double sum = 0;
    for (; i < count; i++)
        sum += values[i];
    for (int lane = 0; lane < LANES; lane++)
        sum += lanes[lane];
    return sum;
}

#endif
