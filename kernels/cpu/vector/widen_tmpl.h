/* Turns stored keys or values into floats, for any vector width. */
#include "kernels/cpu/vector/math.h"

ALWAYS_INLINE void widen_q4_0(float *out, const moe_block_q4_0 *block)
{
    const vec scale = vec_of_half(block->scale), offset = scale * vec_of(-8);
    unrolled_for (int i = 0; i < MOE_KV_CHUNK / 2; i += LANES) {
        const ivec both = vec_load_uint8(block->q + i);
        vec_store(out + i, vec_fma(__builtin_convertvector(both & 15, vec), scale, offset));
        vec_store(out + MOE_KV_CHUNK / 2 + i,
                  vec_fma(__builtin_convertvector(both >> 4, vec), scale, offset));
    }
}

/* What a row's chunks share. */
typedef struct row_scales {
    vec scale, sketch_scale;
    vec levels[16 / LANES]; /* scaled, and repeated to fill the table */
} row_scales;

ALWAYS_INLINE row_scales scales_of(moe_type type, const uint8_t *row, const float *levels)
{
    const moe_half *halves = (const moe_half *)row;
    row_scales scales = {.scale = vec_of_half(halves[0])};
    if (type == MOE_FP8)
        scales.scale *= vec_of(MOE_E4M3_OVER_HALF);
    if (type == MOE_TBQP3)
        scales.sketch_scale = vec_of_half(halves[1]);
    unrolled_for (int i = 0; i < 16 / LANES; i++)
        scales.levels[i] = scales.scale * vec_load(levels + i * LANES);
    return scales;
}

ALWAYS_INLINE vec widen_lanes(moe_type type, const uint8_t *chunk, int at, const row_scales *row)
{
    const moe_block_q8_0 *block = (const moe_block_q8_0 *)chunk;
    const int bits = moe_kv_code_bits(type);
    switch (type) {
    case MOE_F16:
        return vec_load_typed(MOE_F16, chunk, at);
    case MOE_Q8_0:
        return vec_of_half(block->scale) * vec_load_int8(block->q + at);
    case MOE_FP8:
        return row->scale * vec_load_e4m3(chunk + at);
    default:
        return vec_look_up(row->levels, chunk, at, bits);
    }
}

ALWAYS_INLINE void widen_chunk(moe_type type, float *out, const uint8_t *chunk,
                               const row_scales *row, const sketch_signs *signs)
{
    if (type == MOE_Q4_0) {
        widen_q4_0(out, (const moe_block_q4_0 *)chunk);
        return;
    }
    alignas(32) int8_t terms[MOE_KV_CHUNK];
    vec values[MOE_KV_CHUNK / LANES];
    if (type == MOE_TBQP3)
        sketch_terms(terms, chunk + MOE_KV_SIGNS_OFFSET, signs);
    unrolled_for (int i = 0; i < MOE_KV_CHUNK / LANES; i++) {
        values[i] = widen_lanes(type, chunk, i * LANES, row);
        if (type == MOE_TBQP3)
            values[i] = vec_fma(vec_load_int8(terms + i * LANES), row->sketch_scale, values[i]);
    }
    unrolled_for (int i = 0; i < MOE_KV_CHUNK / LANES; i++)
        vec_store(out + i * LANES, values[i]);
}

ALWAYS_INLINE void widen_as(moe_type type, float *out, const uint8_t *in, const uint8_t *next,
                            int rows, int size)
{
    const sketch_signs signs = sketch_signs_of_rows();
    const bool has_levels = type == MOE_TBQ4 || type == MOE_TBQ3 || type == MOE_TBQP3;
    const int codes = 1 << moe_kv_code_bits(type);
    float levels[16];
    unrolled_for (int i = 0; i < 16; i++)
        levels[i] = has_levels ? (float)moe_kv_level(type, i % codes) : 0;

    /* Without scales of their own, all rows can be taken for one. */
    const bool joined = !MOE_KV_HEAD_BYTES(type);
    const int chunks = (joined ? rows : 1) * size / MOE_KV_CHUNK;
    size_t at = 0;
    for (int row = 0; row < (joined ? 1 : rows); row++) {
        const row_scales scales = scales_of(type, in + at, levels);
        at += MOE_KV_HEAD_BYTES(type);
        for (int i = 0; i < chunks; i++, at += MOE_KV_CHUNK_BYTES(type), out += MOE_KV_CHUNK) {
            __builtin_prefetch(next + at, 0, 2);
            widen_chunk(type, out, in + at, &scales, &signs);
        }
    }
}

/* Prefetches as much from `next` as it reads from `in`. */
static void widen_rows(moe_type type, float *out, const uint8_t *in, const uint8_t *next, int rows,
                       int size)
{
#define WIDEN_CASE(name, constant)                     \
    case constant:                                     \
        widen_as(constant, out, in, next, rows, size); \
        break;
    switch (type) {
        MOE_EACH_KV_TYPE(WIDEN_CASE)
    default:
        break;
    }
}
