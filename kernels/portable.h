/* The few things that code shared by C and CUDA does differently on each. Addresses may be odd. */
#ifndef MOE_KERNELS_PORTABLE_H
#define MOE_KERNELS_PORTABLE_H

#include <stdbool.h>

#include "kernels/blocks.h"

#ifdef __CUDACC__
#define MOE_PORTABLE static __device__ __forceinline__
#define MOE_TABLE static __device__ const
#define MOE_UNROLLED _Pragma("unroll")

MOE_PORTABLE uint32_t moe_read8(const uint8_t *at)
{
    return __ldg(at);
}

/* Touches only the aligned words that hold some of the bytes. */
MOE_PORTABLE void moe_read_words(uint32_t *out, const uint8_t *at, int count)
{
    const unsigned skew = (uintptr_t)at % 4;
    const uint32_t *aligned = (const uint32_t *)(at - skew);
    uint32_t low = __ldg(aligned);
    MOE_UNROLLED for (int i = 1; i <= count; i++)
    {
        const uint32_t high = __ldg(aligned + i - (i == count && !skew));
        out[i - 1] = __funnelshift_r(low, high, 8 * skew);
        low = high;
    }
}

MOE_PORTABLE float moe_half_value(uint32_t bits)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)bits));
    return value;
}

MOE_PORTABLE float moe_float_value(uint32_t bits)
{
    return __uint_as_float(bits);
}

MOE_PORTABLE void moe_look_up_nibbles(uint32_t *out, const uint32_t *packed, const uint32_t *table,
                                      bool adjacent)
{
    MOE_UNROLLED for (int i = 0; i < 4; i++)
    {
        const uint32_t places = packed[i] & 0x77777777;
        const uint32_t sides = (packed[i] >> 1 & 0x44444444) | 0x32103210;
        uint32_t fours[2];
        MOE_UNROLLED for (int j = 0; j < 2; j++) fours[j] =
            __byte_perm(__byte_perm(table[0], table[1], places >> 16 * j),
                        __byte_perm(table[2], table[3], places >> 16 * j), sides >> 16 * j);
        out[adjacent ? 2 * i : i] = adjacent ? fours[0] : __byte_perm(fours[0], fours[1], 0x6420);
        out[adjacent ? 2 * i + 1 : i + 4] =
            adjacent ? fours[1] : __byte_perm(fours[0], fours[1], 0x7531);
    }
}

#else
#ifdef __aarch64__
#include <arm_neon.h>
#endif

#define MOE_PORTABLE static inline __attribute__((always_inline))
#define MOE_TABLE static const
#define MOE_UNROLLED _Pragma("GCC unroll 8")

MOE_PORTABLE uint32_t moe_read8(const uint8_t *at)
{
    return *at;
}

MOE_PORTABLE void moe_read_words(uint32_t *out, const uint8_t *at, int count)
{
    memcpy(out, at, count * sizeof(*out));
}

/* Of the low 16 bits. */
MOE_PORTABLE float moe_half_value(uint32_t bits)
{
#ifdef __aarch64__
    return vgetq_lane_f32(vcvt_f32_f16(vreinterpret_f16_u16(vdup_n_u16((uint16_t)bits))), 0);
#else
    return moe_half_to_float((moe_half){{(uint8_t)bits, (uint8_t)(bits >> 8)}});
#endif
}

MOE_PORTABLE float moe_float_value(uint32_t bits)
{
    return moe_float_from_bits(bits);
}

/*
 * Turns 32 nibbles into their bytes of a table. Byte j has the nibbles of values j and j + 16, or
 * if `adjacent` of 2j and 2j + 1.
 */
MOE_PORTABLE void moe_look_up_nibbles(uint32_t *out, const uint32_t *packed, const uint32_t *table,
                                      bool adjacent)
{
    const uint8_t *both = (const uint8_t *)packed, *entries = (const uint8_t *)table;
    uint8_t *values = (uint8_t *)out;
#ifdef __aarch64__
    const uint8x16_t low = vqtbl1q_u8(vld1q_u8(entries), vld1q_u8(both) & 15);
    const uint8x16_t high = vqtbl1q_u8(vld1q_u8(entries), vld1q_u8(both) >> 4);
    vst1q_u8(values, adjacent ? vzip1q_u8(low, high) : low);
    vst1q_u8(values + 16, adjacent ? vzip2q_u8(low, high) : high);
#else
    for (int j = 0; j < 16; j++) {
        values[adjacent ? 2 * j : j] = entries[both[j] & 15];
        values[adjacent ? 2 * j + 1 : j + 16] = entries[both[j] >> 4];
    }
#endif
}
#endif

MOE_PORTABLE uint32_t moe_read16(const uint8_t *at)
{
    return moe_read8(at) | moe_read8(at + 1) << 8;
}

MOE_PORTABLE uint32_t moe_read32(const uint8_t *at)
{
    uint32_t word;
    moe_read_words(&word, at, 1);
    return word;
}

/* Of the low 8 bits. The two codes for NaN read as 480 and -480. */
MOE_PORTABLE float moe_e4m3_value(uint32_t code)
{
    return moe_half_value((code & 0x80) << 8 | (code & 0x7f) << 7) * 256;
}

#endif
