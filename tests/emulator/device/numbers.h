/* The arithmetic of one lane, where C has no operator for it. Most of it becomes vector code. */
#ifndef MOE_TESTS_EMULATOR_DEVICE_NUMBERS_H
#define MOE_TESTS_EMULATOR_DEVICE_NUMBERS_H

#include <fenv.h>
#include <float.h>
#include <math.h>
#include <stdbool.h>
#include <stdint.h>
#include <string.h>

#include "tests/emulator/execute.h"

#define LANE_FUNCTION static inline __attribute__((always_inline, unused))

#define lesser(a, b) ((a) < (b) ? (a) : (b))
#define greater(a, b) ((a) > (b) ? (a) : (b))
#define clamped(x, low, high) ((x) < (low) ? (low) : (x) > (high) ? (high) : (x))

LANE_FUNCTION float f32_value(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

LANE_FUNCTION uint32_t f32_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

LANE_FUNCTION double f64_value(uint64_t bits)
{
    double value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

LANE_FUNCTION uint64_t f64_bits(double value)
{
    uint64_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

/* Arithmetic on a GPU has one NaN, and it is positive. */
LANE_FUNCTION uint32_t f32_result(float value)
{
    return value != value ? 0x7fffffff : f32_bits(value);
}

LANE_FUNCTION float flushed(float value)
{
    const uint32_t bits = f32_bits(value);
    return f32_value(bits & 0x7f800000 ? bits : bits & 0x80000000);
}

LANE_FUNCTION float saturated(float value)
{
    return value > 0 ? lesser(value, 1.0f) : 0.0f;
}

/* These pass over NaN, and put -0 below +0. */
LANE_FUNCTION float f32_min(float a, float b)
{
    const float least = ((a < b) | (b != b)) ? a : b;
    return a == b ? f32_value(f32_bits(a) | f32_bits(b)) : least;
}

LANE_FUNCTION float f32_max(float a, float b)
{
    const float most = ((a > b) | (b != b)) ? a : b;
    return a == b ? f32_value(f32_bits(a) & f32_bits(b)) : most;
}

LANE_FUNCTION double f64_min(double a, double b)
{
    return a == b ? f64_value(f64_bits(a) | f64_bits(b)) : a < b || b != b ? a : b;
}

LANE_FUNCTION double f64_max(double a, double b)
{
    return a == b ? f64_value(f64_bits(a) & f64_bits(b)) : a > b || b != b ? a : b;
}

/* Off by up to 2 in the last place, as PTX allows. Powers of two are exact on a card too. */
LANE_FUNCTION float roughened(float value)
{
    const uint32_t bits = f32_bits(value), fraction = bits & 0x7fffff;
    if (!emu_rough || !isnormal(value) || !fraction || fabsf(value) > 0x1p127f)
        return value;
    return f32_value(bits + (bits * 0x9e3779b1 >> 16) % 5 - 2);
}

/* The approximations of a double see and give only its upper half. */
LANE_FUNCTION double upper_half(double value)
{
    const uint64_t bits = f64_bits(value);
    return f64_value(bits & (bits << 1 >> 53 ? 0xffffffff00000000 : 0x8000000000000000));
}

LANE_FUNCTION float f16_value(uint32_t bits)
{
    const uint32_t magnitude = bits & 0x7fff;
    const uint32_t subnormal = f32_bits((float)(int32_t)magnitude * 0x1p-24f);
    const uint32_t normal = (magnitude << 13) + (magnitude >= 0x7c00 ? 224u << 23 : 112u << 23);
    return f32_value((bits & 0x8000) << 16 | (magnitude < 0x400 ? subnormal : normal));
}

LANE_FUNCTION uint32_t f16_bits(float value)
{
    const uint32_t bits = f32_bits(value), magnitude = bits & 0x7fffffff;
    /* The last place of 0.5 is that of a subnormal half, so the addition does the rounding. */
    const uint32_t subnormal = f32_bits(f32_value(magnitude) + 0.5f) - f32_bits(0.5f);
    const uint32_t normal = (magnitude - (112u << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    const uint32_t finite = magnitude < 113u << 23 ? subnormal : lesser(normal, 0x7c00);
    return magnitude > 0x7f800000 ? 0x7fff : (bits >> 16 & 0x8000) | finite;
}

/* With the sign and high bits of a float's NaN. */
LANE_FUNCTION uint32_t f16_nan(uint32_t bits)
{
    return (bits >> 16 & 0x8000) | (bits >> 13 & 0x7fff);
}

LANE_FUNCTION float bf16_value(uint32_t bits)
{
    return f32_value(bits << 16);
}

LANE_FUNCTION uint32_t bf16_bits(float value)
{
    const uint32_t bits = f32_bits(value);
    return value != value ? 0x7fff : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

LANE_FUNCTION uint32_t f16_flushed(uint32_t bits)
{
    return bits & 0x7c00 ? bits : bits & 0x8000;
}

/* Corrects the nearest 16-bit number, `bits` with the value `nearest`, to another rounding. */
LANE_FUNCTION uint32_t directed(uint32_t bits, float nearest, float exact, int rounding)
{
    const bool outwards = rounding == (bits & 0x8000 ? FE_DOWNWARD : FE_UPWARD);
    return outwards ? bits + (fabsf(nearest) < fabsf(exact))
                    : bits - (fabsf(nearest) > fabsf(exact));
}

/* Sets the last bit if any were lost, so that rounding again to 16 bits is as rounding once. */
LANE_FUNCTION float sticky(double value)
{
    const float nearest = (float)value;
    const uint32_t above = fabs((double)nearest) > fabs(value);
    const uint32_t below = fabs((double)nearest) < fabs(value);
    return f32_value((f32_bits(nearest) - above) | above | below);
}

/* Of 16-bit numbers, with an exact product. An addend too small for a double still breaks ties. */
LANE_FUNCTION float sticky_fma(float a, float b, float c)
{
    const double product = (double)a * b, sum = product + c, added = sum - product;
    const double lost = (product - (sum - added)) + (c - added);
    return sticky(fabs(lost) > 0 ? sum + copysign(sum * 0x1p-50, lost) : sum);
}

LANE_FUNCTION uint32_t permuted_byte(uint32_t a, uint32_t b, uint32_t selector)
{
    const uint32_t byte = (selector & 4 ? b : a) >> (selector & 3) * 8 & 0xff;
    return selector & 8 ? (0 - (byte >> 7)) & 0xff : byte;
}

LANE_FUNCTION uint32_t permuted(uint32_t a, uint32_t b, uint32_t selectors)
{
    return permuted_byte(a, b, selectors) | permuted_byte(a, b, selectors >> 4) << 8 |
           permuted_byte(a, b, selectors >> 8) << 16 | permuted_byte(a, b, selectors >> 12) << 24;
}

LANE_FUNCTION uint32_t looked_up(uint32_t a, uint32_t b, uint32_t c, uint32_t table)
{
#define ROW(row) \
    (-(table >> (row)&1) & ((row)&4 ? a : ~a) & ((row)&2 ? b : ~b) & ((row)&1 ? c : ~c))
    return ROW(0) | ROW(1) | ROW(2) | ROW(3) | ROW(4) | ROW(5) | ROW(6) | ROW(7);
#undef ROW
}

LANE_FUNCTION uint32_t low_bits32(uint32_t count)
{
    return count < 32 ? ~(UINT32_MAX << (count & 31)) : UINT32_MAX;
}

LANE_FUNCTION uint64_t low_bits64(uint64_t count)
{
    return count < 64 ? ~(UINT64_MAX << (count & 63)) : UINT64_MAX;
}

LANE_FUNCTION uint64_t reversed(uint64_t bits)
{
    bits = (bits & 0x5555555555555555) << 1 | (bits >> 1 & 0x5555555555555555);
    bits = (bits & 0x3333333333333333) << 2 | (bits >> 2 & 0x3333333333333333);
    bits = (bits & 0x0f0f0f0f0f0f0f0f) << 4 | (bits >> 4 & 0x0f0f0f0f0f0f0f0f);
    return __builtin_bswap64(bits);
}

/* -1 if there is none. */
LANE_FUNCTION int highest_bit(uint64_t bits)
{
    return bits ? 63 - __builtin_clzll(bits) : -1;
}

/* fns: counts `offset` set bits from `base`, upwards or downwards. */
LANE_FUNCTION uint32_t nth_set_bit(uint32_t bits, uint32_t base, int32_t offset)
{
    const int step = offset < 0 ? -1 : 1;
    if (!offset)
        return base < 32 && bits >> base & 1 ? base : UINT32_MAX;
    for (uint32_t at = base; at < 32; at += step)
        if (bits >> at & 1 && !(offset -= step))
            return at;
    return UINT32_MAX;
}

#endif
