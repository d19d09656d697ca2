/* The layouts of GGUF's quantized blocks, and 16-bit floats. Blocks may lie at any address. */
#ifndef MOE_KERNELS_BLOCKS_H
#define MOE_KERNELS_BLOCKS_H

#include <stdint.h>
#include <string.h>

typedef struct moe_half {
    uint8_t bytes[2];
} moe_half;

/* scale * q */
typedef struct moe_block_q8_0 {
    moe_half scale;
    int8_t q[32];
} moe_block_q8_0;

/* scale * (q - 8); byte j holds values j and j + 16 */
typedef struct moe_block_q4_0 {
    moe_half scale;
    uint8_t q[16];
} moe_block_q4_0;

/* Eight groups of 32, each scale * s * q - min * m, with s and m of six bits. */
typedef struct moe_k_header {
    moe_half scale, min;
    uint8_t packed[12];
} moe_k_header;

/* Each run of 32 bytes holds two groups: one in the low nibbles, the next in the high. */
typedef struct moe_block_q4_k {
    moe_k_header header;
    uint8_t q[128];
} moe_block_q4_k;

/* Bit g of high[j] is the fifth bit of value j of group g. */
typedef struct moe_block_q5_k {
    moe_k_header header;
    uint8_t high[32];
    uint8_t q[128];
} moe_block_q5_k;

/* Sixteen groups of 16, each scale * s * (q - 32), stored as two halves of 128 values. */
typedef struct moe_block_q6_k {
    uint8_t low[128];
    uint8_t high[64];
    int8_t s[16];
    moe_half scale;
} moe_block_q6_k;

static inline float moe_float_from_bits(uint32_t bits)
{
    float value;
    memcpy(&value, &bits, sizeof(value));
    return value;
}

static inline uint32_t moe_float_bits(float value)
{
    uint32_t bits;
    memcpy(&bits, &value, sizeof(bits));
    return bits;
}

static inline uint16_t moe_half_bits(moe_half half)
{
    uint16_t bits;
    memcpy(&bits, half.bytes, sizeof(bits));
    return bits;
}

static inline float moe_half_to_float(moe_half half)
{
    const uint32_t bits = moe_half_bits(half), magnitude = bits & 0x7fff;
    float value;
    if (magnitude >= 0x7c00)
        value = moe_float_from_bits(0x7f800000 | magnitude << 13);
    else if (magnitude < 0x400)
        value = (float)magnitude * 0x1p-24f;
    else
        value = moe_float_from_bits((magnitude << 13) + ((127 - 15) << 23));
    return bits & 0x8000 ? -value : value;
}

/* Rounds to nearest, ties to even. */
static inline moe_half moe_half_from_float(float value)
{
    const uint32_t bits = moe_float_bits(value), magnitude = bits & 0x7fffffff;
    uint32_t half;
    if (magnitude > 0x7f800000)
        half = 0x7e00;
    else if (magnitude >= 0x477ff000)
        half = 0x7c00;
    else if (magnitude < 0x38800000) /* Adding 0.5 leaves the subnormal in the low bits. */
        half = moe_float_bits(moe_float_from_bits(magnitude) + 0.5f) - moe_float_bits(0.5f);
    else
        half = (magnitude - ((127 - 15) << 23) + 0xfff + (magnitude >> 13 & 1)) >> 13;
    half |= bits >> 16 & 0x8000;
    return (moe_half){{(uint8_t)half, (uint8_t)(half >> 8)}};
}

/* The largest magnitude. Compares bits, so that NaN wins. */
static inline float moe_peak_of(const float *in, int count)
{
    uint32_t peak = 0;
    for (int i = 0; i < count; i++) {
        const uint32_t magnitude = moe_float_bits(in[i]) & 0x7fffffff;
        peak = magnitude > peak ? magnitude : peak;
    }
    return moe_float_from_bits(peak);
}

/* Spreads a header's six-bit fields into bytes: the eight s, then the eight m. */
static inline void moe_k_unpack(uint32_t out[4], const moe_k_header *header)
{
    uint32_t words[3];
    memcpy(words, header->packed, sizeof(words));
    out[0] = words[0] & 0x3f3f3f3f;
    out[1] = (words[2] & 0x0f0f0f0f) | (words[0] >> 2 & 0x30303030);
    out[2] = words[1] & 0x3f3f3f3f;
    out[3] = (words[2] >> 4 & 0x0f0f0f0f) | (words[1] >> 2 & 0x30303030);
}

#endif
