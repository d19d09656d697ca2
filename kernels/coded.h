/*
 * The definition of every coded type: how 32 weights unpack. Plain C, NEON and CUDA all use it.
 * Offsets within blocks are those of GGUF.
 */
#ifndef MOE_KERNELS_CODED_H
#define MOE_KERNELS_CODED_H

#include "kernels/code_books.h"
#include "kernels/types.h"

/* Weight i is scales[i / 16] * (signed byte i) - mins[i / 16]. */
typedef struct moe_coded_group {
    uint32_t words[8];
    float scales[2], mins[2];
} moe_coded_group;

/* Sixteen signed bytes each. Those of FP4 are twice its values. */
#define MOE_IQ4_LEVELS 0xbfad9881, 0xf6eaddcf, 0x26190d01, 0x71594535
#define MOE_FP4_LEVELS 0x03020100, 0x0c080604, 0xfdfeff00, 0xf4f8fafc

#define MOE_EACH_BYTE 0x01010101U

/* Four bits, one at the bottom of each byte. */
MOE_PORTABLE uint32_t moe_spread_bits(uint32_t bits)
{
    return (bits & 15) * 0x00204081 & MOE_EACH_BYTE;
}

/* Of four bytes below 128. */
MOE_PORTABLE uint32_t moe_lower_bytes(uint32_t bytes, uint32_t amount)
{
    return ((bytes | 0x80808080) - amount * MOE_EACH_BYTE) ^ 0x80808080;
}

/* Of four bytes above 0, those whose bit is set. */
MOE_PORTABLE uint32_t moe_negate_bytes(uint32_t bytes, uint32_t bits)
{
    const uint32_t ones = moe_spread_bits(bits);
    return (bytes ^ ones * 255) + ones;
}

/* Seven signs are stored, and the eighth makes the number of minuses even. */
MOE_PORTABLE uint32_t moe_eight_signs(uint32_t seven)
{
    seven &= 127;
    return seven | (0x6996 >> ((seven ^ seven >> 4) & 15) & 1) << 7;
}

MOE_PORTABLE void moe_set_eight(moe_coded_group *out, int eight, uint64_t sizes, uint32_t signs)
{
    out->words[2 * eight] = moe_negate_bytes((uint32_t)sizes, signs);
    out->words[2 * eight + 1] = moe_negate_bytes((uint32_t)(sizes >> 32), signs >> 4);
}

/* The halves' scales are odd multiples of the unit. */
MOE_PORTABLE void moe_set_odd_scales(moe_coded_group *out, float unit, uint32_t first,
                                     uint32_t last)
{
    out->scales[0] = unit * (float)(2 * first + 1);
    out->scales[1] = unit * (float)(2 * last + 1);
}

MOE_PORTABLE float moe_half_at(const uint8_t *at)
{
    return moe_half_value(moe_read16(at));
}

/* Q4_1, Q5_0 and Q5_1: a scale, perhaps an addend, perhaps 32 fifth bits, and 16 bytes. */
MOE_PORTABLE void moe_unpack_linear(moe_coded_group *out, const uint8_t *block, bool adds,
                                    bool five)
{
    const uint8_t *after = block + (adds ? 4 : 2);
    const uint32_t fifths = five ? moe_read32(after) : 0;
    uint32_t packed[4];
    moe_read_words(packed, after + (five ? 4 : 0), 4);
    MOE_UNROLLED for (int i = 0; i < 8; i++)
    {
        const uint32_t codes =
            (packed[i % 4] >> i / 4 * 4 & 0x0f0f0f0f) | moe_spread_bits(fifths >> 4 * i) << 4;
        out->words[i] = adds ? codes : moe_lower_bytes(codes, 16);
    }
    out->scales[0] = out->scales[1] = moe_half_at(block);
    out->mins[0] = out->mins[1] = adds ? -moe_half_at(block + 2) : 0;
}

/* Of Q2_K and Q3_K. Each run of 32 bytes holds four groups. */
MOE_PORTABLE void moe_unpack_two_bits(moe_coded_group *out, const uint8_t *bits, unsigned group)
{
    moe_read_words(out->words, bits + group / 4 * 32, 8);
    MOE_UNROLLED for (int i = 0; i < 8; i++) out->words[i] =
        out->words[i] >> group % 4 * 2 & 0x03030303;
}

/* 16 bytes of a step for the scale and one for the min, 64 of codes, the scale, the min. */
MOE_PORTABLE void moe_unpack_q2_k(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t halves = moe_read32(block + 80);
    moe_unpack_two_bits(out, block + 16, group);
    MOE_UNROLLED for (int i = 0; i < 2; i++)
    {
        const uint32_t steps = moe_read8(block + 2 * group + i);
        out->scales[i] = moe_half_value(halves) * (float)(steps & 15);
        out->mins[i] = moe_half_value(halves >> 16) * (float)(steps >> 4);
    }
}

/* 32 bytes of third bits, 64 of low bits, 8 + 4 of six-bit steps, the scale. */
MOE_PORTABLE void moe_unpack_q3_k(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    uint32_t thirds[8];
    moe_read_words(thirds, block, 8);
    moe_unpack_two_bits(out, block + 32, group);
    MOE_UNROLLED for (int i = 0; i < 8; i++) out->words[i] |=
        (~thirds[i] >> group & MOE_EACH_BYTE) * 0xfc;
    const uint32_t low = moe_read16(block + 96 + group % 4 * 2) >> group / 4 * 4;
    const uint32_t high = moe_read16(block + 104 + group % 2 * 2) >> group / 2 * 2;
    MOE_UNROLLED for (int i = 0; i < 2; i++)
    {
        const int step = (int)((low >> 8 * i & 15) | (high >> 8 * i & 3) << 4) - 32;
        out->scales[i] = moe_half_at(block + 108) * (float)step;
    }
}

/* An entry's -1, 0 and 1, moved up or down by an eighth, in eighths. */
MOE_PORTABLE void moe_set_iq1_eight(moe_coded_group *out, int eight, uint32_t index, uint32_t down)
{
    const uint64_t entry = moe_book_iq1[index];
    out->words[2 * eight] = moe_lower_bytes((uint32_t)entry, 7 + 2 * down);
    out->words[2 * eight + 1] = moe_lower_bytes((uint32_t)(entry >> 32), 7 + 2 * down);
}

/* The scale, 32 low bytes of indices, and for a group 4 x 3 high bits, a step and a direction. */
MOE_PORTABLE void moe_unpack_iq1_s(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t low = moe_read32(block + 2 + 4 * group);
    const uint32_t rest = moe_read16(block + 34 + 2 * group);
    MOE_UNROLLED for (int i = 0; i < 4; i++)
        moe_set_iq1_eight(out, i, (low >> 8 * i & 255) | (rest >> 3 * i & 7) << 8, rest >> 15);
    moe_set_odd_scales(out, moe_half_at(block) * 0.125f, rest >> 12 & 7, rest >> 12 & 7);
}

/* The scale of IQ1_M is the top nibbles of its four words of steps. */
MOE_PORTABLE uint32_t moe_iq1_m_scale(const uint8_t *block)
{
    uint32_t steps[2];
    moe_read_words(steps, block + 48, 2);
    return (steps[0] >> 12 & 15) | steps[0] >> 28 << 4 | (steps[1] >> 4 & 0xf00) |
           steps[1] >> 28 << 12;
}

/* 32 low bytes of indices, 32 nibbles of 3 high bits and a direction, 4 words of 4 steps. */
MOE_PORTABLE void moe_unpack_iq1_m(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t low = moe_read32(block + 4 * group), rest = moe_read16(block + 32 + 2 * group);
    const uint32_t steps = moe_read16(block + 48 + group / 2 * 2) >> group % 2 * 6;
    MOE_UNROLLED for (int i = 0; i < 4; i++) moe_set_iq1_eight(
        out, i, (low >> 8 * i & 255) | (rest >> 4 * i & 7) << 8, rest >> (4 * i + 3) & 1);
    moe_set_odd_scales(out, moe_half_value(moe_iq1_m_scale(block)) * 0.125f, steps & 7,
                       steps >> 3 & 7);
}

/* The scale, and for each group 4 indices, 4 x 7 signs and a step. */
MOE_PORTABLE void moe_unpack_iq2_xxs(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    uint32_t own[2];
    moe_read_words(own, block + 2 + 8 * group, 2);
    MOE_UNROLLED for (int i = 0; i < 4; i++) moe_set_eight(
        out, i, moe_book_iq2_xxs[own[0] >> 8 * i & 255], moe_eight_signs(own[1] >> 7 * i));
    moe_set_odd_scales(out, moe_half_at(block) * 0.125f, own[1] >> 28, own[1] >> 28);
}

/* The scale, 32 words of an index and 7 signs, 16 nibbles of steps. */
MOE_PORTABLE void moe_unpack_iq2_xs(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t steps = moe_read8(block + 66 + group);
    uint32_t own[2];
    moe_read_words(own, block + 2 + 8 * group, 2);
    MOE_UNROLLED for (int i = 0; i < 4; i++)
    {
        const uint32_t word = own[i / 2] >> i % 2 * 16;
        moe_set_eight(out, i, moe_book_iq2_xs[word & 511], moe_eight_signs(word >> 9));
    }
    moe_set_odd_scales(out, moe_half_at(block) * 0.125f, steps & 15, steps >> 4);
}

/* The scale, 32 low bytes of indices, 32 of signs, 32 x 2 high bits, 16 nibbles of steps. */
MOE_PORTABLE void moe_unpack_iq2_s(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t low = moe_read32(block + 2 + 4 * group);
    const uint32_t signs = moe_read32(block + 34 + 4 * group);
    const uint32_t high = moe_read8(block + 66 + group), steps = moe_read8(block + 74 + group);
    MOE_UNROLLED for (int i = 0; i < 4; i++) moe_set_eight(
        out, i, moe_book_iq2_s[(low >> 8 * i & 255) | (high >> 2 * i & 3) << 8], signs >> 8 * i);
    moe_set_odd_scales(out, moe_half_at(block) * 0.125f, steps & 15, steps >> 4);
}

/* The scale, 64 indices, and for each group 4 x 7 signs and a step. */
MOE_PORTABLE void moe_unpack_iq3_xxs(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t rest = moe_read32(block + 66 + 4 * group);
    uint32_t indices[2];
    moe_read_words(indices, block + 2 + 8 * group, 2);
    MOE_UNROLLED for (int i = 0; i < 8; i++) out->words[i] =
        moe_negate_bytes(moe_book_iq3_xxs[indices[i / 4] >> i % 4 * 8 & 255],
                         moe_eight_signs(rest >> i / 2 * 7) >> i % 2 * 4);
    moe_set_odd_scales(out, moe_half_at(block) * 0.25f, rest >> 28, rest >> 28);
}

/* The scale, 64 low bytes of indices, 64 high bits, 32 bytes of signs, 8 nibbles of steps. */
MOE_PORTABLE void moe_unpack_iq3_s(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    const uint32_t high = moe_read8(block + 66 + group), signs = moe_read32(block + 74 + 4 * group);
    const uint32_t step = moe_read8(block + 106 + group / 2) >> group % 2 * 4 & 15;
    uint32_t low[2];
    moe_read_words(low, block + 2 + 8 * group, 2);
    MOE_UNROLLED for (int i = 0; i < 8; i++) out->words[i] = moe_negate_bytes(
        moe_book_iq3_s[(low[i / 4] >> i % 4 * 8 & 255) | (high >> i & 1) << 8], signs >> 4 * i);
    moe_set_odd_scales(out, moe_half_at(block), step, step);
}

MOE_PORTABLE void moe_unpack_iq4(moe_coded_group *out, const uint8_t *nibbles, float scale)
{
    const uint32_t levels[] = {MOE_IQ4_LEVELS};
    uint32_t packed[4];
    moe_read_words(packed, nibbles, 4);
    moe_look_up_nibbles(out->words, packed, levels, false);
    out->scales[0] = out->scales[1] = scale;
}

/* The scale, 8 x 2 high bits of steps, their 8 low nibbles, 128 bytes. */
MOE_PORTABLE void moe_unpack_iq4_xs(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    uint32_t head[2];
    moe_read_words(head, block, 2);
    const int step = (int)((head[1] >> 4 * group & 15) | (head[0] >> (16 + 2 * group) & 3) << 4);
    moe_unpack_iq4(out, block + 8 + 16 * group, moe_half_value(head[0]) * (float)(step - 32));
}

MOE_PORTABLE void moe_unpack_fp4(uint32_t *words, const uint8_t *nibbles, bool adjacent)
{
    const uint32_t levels[] = {MOE_FP4_LEVELS};
    uint32_t packed[4];
    moe_read_words(packed, nibbles, 4);
    moe_look_up_nibbles(words, packed, levels, adjacent);
}

/* An exponent and 16 bytes. */
MOE_PORTABLE void moe_unpack_mxfp4(moe_coded_group *out, const uint8_t *block)
{
    const uint32_t exponent = moe_read8(block);
    moe_unpack_fp4(out->words, block + 1, false);
    out->scales[0] = out->scales[1] =
        moe_float_value(exponent < 2 ? 0x200000U << exponent : (exponent - 1) << 23);
}

/* 4 scales in E4M3 without a sign, whose NaN means 0, and for each 8 bytes: values j and j + 8. */
MOE_PORTABLE void moe_unpack_nvfp4(moe_coded_group *out, const uint8_t *block, unsigned group)
{
    uint32_t words[8];
    moe_unpack_fp4(words, block + 4 + 16 * group, false);
    MOE_UNROLLED for (int i = 0; i < 8; i++) out->words[i] =
        words[i / 2 % 2 * 4 + i / 4 * 2 + i % 2];
    MOE_UNROLLED for (int i = 0; i < 2; i++)
    {
        const uint32_t code = moe_read8(block + 2 * group + i);
        out->scales[i] = code == 127 ? 0 : moe_e4m3_value(code & 127) * 0.5f;
    }
}

MOE_PORTABLE void moe_unpack_e2m1(moe_coded_group *out, const uint8_t *block, const uint8_t *scales)
{
    moe_unpack_fp4(out->words, block, true);
    MOE_UNROLLED for (int i = 0; i < 2; i++) out->scales[i] =
        moe_e4m3_value(moe_read8(scales + i)) * 0.5f;
}

/* Group `index` of a row, whose `scales` only E2M1 has. */
MOE_PORTABLE moe_coded_group moe_unpack_group(moe_type type, const uint8_t *row,
                                              const uint8_t *scales, unsigned index)
{
    const moe_coding coding = moe_coding_of(type);
    const unsigned groups = coding.block_values / 32, group = index % groups;
    const uint8_t *block = row + index / groups * coding.block_bytes;
    moe_coded_group out = {{0}, {0}, {0}};
    switch (type) {
    case MOE_Q2_K:
        moe_unpack_q2_k(&out, block, group);
        break;
    case MOE_Q3_K:
        moe_unpack_q3_k(&out, block, group);
        break;
    case MOE_IQ1_S:
        moe_unpack_iq1_s(&out, block, group);
        break;
    case MOE_IQ1_M:
        moe_unpack_iq1_m(&out, block, group);
        break;
    case MOE_IQ2_XXS:
        moe_unpack_iq2_xxs(&out, block, group);
        break;
    case MOE_IQ2_XS:
        moe_unpack_iq2_xs(&out, block, group);
        break;
    case MOE_IQ2_S:
        moe_unpack_iq2_s(&out, block, group);
        break;
    case MOE_IQ3_XXS:
        moe_unpack_iq3_xxs(&out, block, group);
        break;
    case MOE_IQ3_S:
        moe_unpack_iq3_s(&out, block, group);
        break;
    case MOE_IQ4_NL:
        moe_unpack_iq4(&out, block + 2, moe_half_at(block));
        break;
    case MOE_IQ4_XS:
        moe_unpack_iq4_xs(&out, block, group);
        break;
    case MOE_MXFP4:
        moe_unpack_mxfp4(&out, block);
        break;
    case MOE_NVFP4:
        moe_unpack_nvfp4(&out, block, group);
        break;
    case MOE_E2M1:
        moe_unpack_e2m1(&out, block, scales + 2 * index);
        break;
    default:
        moe_unpack_linear(&out, block, coding.has_mins, type != MOE_Q4_1);
    }
    return out;
}

#endif
