#include "kernels/types.h"

#include <assert.h>
#include <math.h>

#include "kernels/coded.h"
#include "kernels/kv.h"

#define KV_SIZES(type) MOE_KV_CHUNK, MOE_KV_CHUNK_BYTES(type), MOE_KV_HEAD_BYTES(type)
#define CODED_INFO(name, values, bytes, ...) [MOE_##name] = {#name, values, bytes, 0},

const moe_type_info moe_types[MOE_TYPE_COUNT] = {
    [MOE_F32] = {"F32", 1, 4, 0},
    [MOE_F16] = {"F16", 1, 2, 0},
    [MOE_BF16] = {"BF16", 1, 2, 0},
    [MOE_E4M3] = {"F8_E4M3", 1, 1, 0},
    [MOE_Q8_0] = {"Q8_0", 32, sizeof(moe_block_q8_0), 0},
    [MOE_Q4_0] = {"Q4_0", 32, sizeof(moe_block_q4_0), 0},
    [MOE_Q4_K] = {"Q4_K", 256, sizeof(moe_block_q4_k), 0},
    [MOE_Q5_K] = {"Q5_K", 256, sizeof(moe_block_q5_k), 0},
    [MOE_Q6_K] = {"Q6_K", 256, sizeof(moe_block_q6_k), 0},
    [MOE_FP8] = {"FP8", KV_SIZES(MOE_FP8)},
    [MOE_TBQ4] = {"TBQ4", KV_SIZES(MOE_TBQ4)},
    [MOE_TBQ3] = {"TBQ3", KV_SIZES(MOE_TBQ3)},
    [MOE_TBQP3] = {"TBQP3", KV_SIZES(MOE_TBQP3)},
    MOE_EACH_CODED_TYPE(CODED_INFO)};

static void decode_q8_0(float *out, const moe_block_q8_0 *block)
{
    const float scale = moe_half_to_float(block->scale);
    for (int j = 0; j < 32; j++)
        out[j] = scale * (float)block->q[j];
}

static void decode_q4_0(float *out, const moe_block_q4_0 *block)
{
    const float scale = moe_half_to_float(block->scale);
    for (int j = 0; j < 16; j++) {
        out[j] = scale * (float)((block->q[j] & 15) - 8);
        out[j + 16] = scale * (float)((block->q[j] >> 4) - 8);
    }
}

/* `high` is NULL for Q4_K. */
static void decode_k(float *out, const moe_k_header *header, const uint8_t *q, const uint8_t *high)
{
    uint32_t words[4];
    moe_k_unpack(words, header);
    const uint8_t *fields = (const uint8_t *)words;

    for (int group = 0; group < 8; group++) {
        const float scale = moe_half_to_float(header->scale) * (float)fields[group];
        const float min = moe_half_to_float(header->min) * (float)fields[8 + group];
        for (int j = 0; j < 32; j++) {
            int value = q[group / 2 * 32 + j] >> group % 2 * 4 & 15;
            if (high)
                value |= (high[j] >> group & 1) << 4;
            out[group * 32 + j] = scale * (float)value - min;
        }
    }
}

static void decode_q6_k(float *out, const moe_block_q6_k *block)
{
    const float scale = moe_half_to_float(block->scale);
    for (int i = 0; i < 256; i++) {
        const int half = i / 128, quarter = i / 32 % 4, j = i % 32, group = i / 16;
        const int low = block->low[half * 64 + quarter % 2 * 32 + j] >> quarter / 2 * 4 & 15;
        const int high = block->high[half * 32 + j] >> quarter * 2 & 3;
        out[i] = scale * (float)block->s[group] * (float)((low | high << 4) - 32);
    }
}

static void decode_coded(moe_type type, float *out, const uint8_t *row, const uint8_t *scales,
                         size_t count)
{
    for (unsigned index = 0; index < count / 32; index++) {
        const moe_coded_group group = moe_unpack_group(type, row, scales, index);
        const int8_t *values = (const int8_t *)group.words;
        for (int half = 0; half < 2; half++)
            for (int j = 0; j < 16; j++)
                *out++ = group.scales[half] * (float)values[16 * half + j] - group.mins[half];
    }
}

void moe_decode_row(moe_type type, float *out, const void *in, size_t count)
{
    const moe_half *halves = in;
    const moe_block_q4_k *q4_k = in;
    const moe_block_q5_k *q5_k = in;

    switch (type) {
    case MOE_F32:
        memcpy(out, in, count * sizeof(float));
        break;
    case MOE_F16:
        for (size_t i = 0; i < count; i++)
            out[i] = moe_half_to_float(halves[i]);
        break;
    case MOE_BF16:
        for (size_t i = 0; i < count; i++)
            out[i] = moe_float_from_bits((uint32_t)moe_half_bits(halves[i]) << 16);
        break;
    case MOE_E4M3:
        for (size_t i = 0; i < count; i++)
            out[i] = moe_e4m3_value(((const uint8_t *)in)[i]);
        break;
    case MOE_Q8_0:
        for (size_t i = 0; i < count / 32; i++)
            decode_q8_0(out + i * 32, (const moe_block_q8_0 *)in + i);
        break;
    case MOE_Q4_0:
        for (size_t i = 0; i < count / 32; i++)
            decode_q4_0(out + i * 32, (const moe_block_q4_0 *)in + i);
        break;
    case MOE_Q4_K:
        for (size_t i = 0; i < count / 256; i++)
            decode_k(out + i * 256, &q4_k[i].header, q4_k[i].q, NULL);
        break;
    case MOE_Q5_K:
        for (size_t i = 0; i < count / 256; i++)
            decode_k(out + i * 256, &q5_k[i].header, q5_k[i].q, q5_k[i].high);
        break;
    case MOE_Q6_K:
        for (size_t i = 0; i < count / 256; i++)
            decode_q6_k(out + i * 256, (const moe_block_q6_k *)in + i);
        break;
    case MOE_FP8:
    case MOE_TBQ4:
    case MOE_TBQ3:
    case MOE_TBQP3:
        moe_kv_decode(type, out, in, (int)count);
        break;
    default:
        assert(moe_is_coded(type) && type != MOE_E2M1);
        decode_coded(type, out, in, NULL, count);
    }
}

/* In the plane's first row. */
static const uint8_t *scales_from(const moe_matrix *matrix, int col)
{
    return matrix->scales + moe_row_bytes(matrix->scale_type, col >> matrix->scale_col_bits);
}

moe_matrix moe_columns_of(moe_matrix matrix, int first, int cols)
{
    if (matrix.scales)
        matrix.scales = scales_from(&matrix, first);
    matrix.data += moe_row_bytes(matrix.type, first);
    matrix.cols = cols;
    return matrix;
}

void moe_decode_matrix_row(float *out, const moe_matrix *matrix, size_t row)
{
    const moe_matrix own = moe_rows_of(*matrix, row, 1);
    if (own.type == MOE_E2M1) {
        decode_coded(own.type, out, own.data, matrix->scales + row * matrix->scale_stride,
                     own.cols);
        return;
    }
    moe_decode_row(own.type, out, own.data, own.cols);
    for (int col = 0; own.scales && col < own.cols;) {
        float scale = 1;
        moe_decode_row(own.scale_type, &scale, scales_from(&own, col), 1);
        for (const int end = col + (1 << own.scale_col_bits); col < end && col < own.cols; col++)
            out[col] *= scale;
    }
}

static moe_half bfloat_from_float(float value)
{
    const uint32_t bits = moe_float_bits(value);
    const uint32_t top = isnan(value) ? bits >> 16 | 64 : (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
    return (moe_half){{(uint8_t)top, (uint8_t)(top >> 8)}};
}

static void encode_q8_0(moe_block_q8_0 *block, const float *in)
{
    const float scale = moe_peak_of(in, 32) / 127, inverse = scale ? 1 / scale : 0;

    block->scale = moe_half_from_float(scale);
    for (int j = 0; j < 32; j++) {
        const float q = roundf(in[j] * inverse);
        block->q[j] = (int8_t)(fabsf(q) <= 127 ? q : 0); /* NaN has no integer */
    }
}

/* The first value of the largest magnitude becomes -8, which has no positive twin. */
static void encode_q4_0(moe_block_q4_0 *block, const float *in)
{
    const float peak = moe_peak_of(in, 32);
    const float *extreme = in;
    while (moe_float_bits(fabsf(*extreme)) != moe_float_bits(peak))
        extreme++;
    const float scale = *extreme / -8, inverse = scale ? 1 / scale : 0;

    block->scale = moe_half_from_float(scale);
    for (int j = 0; j < 16; j++)
        block->q[j] =
            (uint8_t)(moe_q4_0_code(in[j] * inverse) | moe_q4_0_code(in[j + 16] * inverse) << 4);
}

void moe_encode_row(moe_type type, void *out, const float *in, size_t count)
{
    moe_half *halves = out;

    switch (type) {
    case MOE_F32:
        memcpy(out, in, count * sizeof(float));
        break;
    case MOE_F16:
        for (size_t i = 0; i < count; i++)
            halves[i] = moe_half_from_float(in[i]);
        break;
    case MOE_BF16:
        for (size_t i = 0; i < count; i++)
            halves[i] = bfloat_from_float(in[i]);
        break;
    case MOE_Q8_0:
        for (size_t i = 0; i < count / 32; i++)
            encode_q8_0((moe_block_q8_0 *)out + i, in + i * 32);
        break;
    case MOE_Q4_0:
        for (size_t i = 0; i < count / 32; i++)
            encode_q4_0((moe_block_q4_0 *)out + i, in + i * 32);
        break;
    case MOE_FP8:
    case MOE_TBQ4:
    case MOE_TBQ3:
    case MOE_TBQP3:
        moe_kv_encode(type, out, in, (int)count);
        break;
    default:
        assert(0);
    }
}
