/* Products with weights that are floats, for any vector width. */
#include "kernels/cpu/vector/ahead.h"
#include "kernels/cpu/vector/math.h"
#include "kernels/cpu/vector/quads.h"
#include "kernels/kv_formats.h"
#include "kernels/plane.h"

#define SLICE 128 /* columns widened at a time: a tile of 16 KB */

ALWAYS_INLINE size_t value_bytes(moe_type type)
{
    return type == MOE_F32 ? 4 : type == MOE_E4M3 ? 1 : 2;
}

/* That share a scale. Only E4M3 has any. */
ALWAYS_INLINE int scaled_columns(moe_type type, const moe_panel *panel)
{
    const bool varies = type == MOE_E4M3 && panel->matrix->scales;
    return 1 << (varies ? panel->matrix->scale_col_bits : MOE_WHOLE_ROW_BITS);
}

ALWAYS_INLINE float scale_at(moe_type type, const moe_panel *panel, int row, int col)
{
    return type == MOE_E4M3 ? moe_plane_scale(panel->matrix, panel->first + row, col) : 1;
}

ALWAYS_INLINE vec load_weights(moe_type type, const uint8_t *row, int index, vec scale)
{
    return type == MOE_E4M3 ? vec_load_e4m3(row + index) * scale : vec_load_typed(type, row, index);
}

ALWAYS_INLINE vec loading_scale(moe_type type, const moe_panel *panel, int row, int col)
{
    return vec_of(scale_at(type, panel, row, col) * MOE_E4M3_OVER_HALF);
}

static float weight_at(moe_type type, const moe_panel *panel, int row, int col)
{
    float weight;
    moe_decode_row(type, &weight, panel->data + row * panel->stride + col * value_bytes(type), 1);
    return weight * scale_at(type, panel, row, col);
}

/* The columns that are left after `whole`, one by one. */
static void add_last_columns(moe_type type, int tokens, float *out, const moe_panel *panel,
                             const void *const *in, int whole)
{
    for (int row = 0; row < panel->rows; row++) {
        for (int i = whole; i < panel->cols; i++) {
            const float weight = weight_at(type, panel, row, i);
            for (int t = 0; t < tokens; t++)
                out[t * panel->pitch + row] += weight * ((const float *)in[t])[i];
        }
    }
}

ALWAYS_INLINE void float_dot(moe_type type, int tokens, float *out, const moe_panel *panel,
                             const void *const *in)
{
    const int whole = panel->cols / 32 * 32, scaled = scaled_columns(type, panel);
    const quad_walk walk = walk_of(panel);
    for (int index = 0; index < walk.quads; index++) {
        quad q = quad_at(panel, &walk, index, 32 * value_bytes(type));
        vec sums[MOE_DOT_TOKENS][4], scales[4] = {0};
        unrolled_for (int t = 0; t < tokens; t++)
            sums[t][0] = sums[t][1] = sums[t][2] = sums[t][3] = vec_of(0);

        for (int first = 0; first < whole; first += 32) {
            quad_prefetch(&q, 32 * value_bytes(type));
            if (type == MOE_E4M3 && !(first & (scaled - 1)))
                unrolled_for (int j = 0; j < 4; j++)
                    scales[j] = loading_scale(type, panel, q.rows[j], first);
            unrolled_for (int j = 0; j < 4; j++) {
                unrolled_for (int i = 0; i < 32; i += LANES) {
                    const vec weights = load_weights(type, q.data[j], first + i, scales[j]);
                    unrolled_for (int t = 0; t < tokens; t++)
                        sums[t][j] = vec_fma(weights, vec_load((const float *)in[t] + first + i),
                                             sums[t][j]);
                }
            }
        }
        unrolled_for (int t = 0; t < tokens; t++) {
            float totals[4];
            vec_sum4(totals, sums[t]);
            unrolled_for (int j = 0; j < 4; j++)
                out[t * panel->pitch + q.rows[j]] = totals[j];
        }
    }
    if (whole < panel->cols)
        add_last_columns(type, tokens, out, panel, in, whole);
}

/* Fills tile[column][row]. Rows past the panel's end repeat its last. */
ALWAYS_INLINE void widen_slice(moe_type type, float (*tile)[MOE_PANEL], const moe_panel *panel,
                               int first, int count, ahead *cursor)
{
    const int whole = count / LANES * LANES, scaled = scaled_columns(type, panel);
    for (int base = 0; base < MOE_PANEL; base += LANES) {
        alignas(64) float staged[LANES][SLICE];
        for (int row = 0; row < LANES; row++) {
            const int from = imin(base + row, panel->rows - 1);
            const uint8_t *data = panel->data + from * panel->stride;
            vec scale = loading_scale(type, panel, from, first);
            for (int i = 0; i < whole; i += LANES) {
                if (type == MOE_E4M3 && i && !(i & (scaled - 1)))
                    scale = loading_scale(type, panel, from, first + i);
                vec_store(&staged[row][i], load_weights(type, data, first + i, scale));
            }
            for (int i = whole; whole < count && i < whole + LANES; i++)
                staged[row][i] = i < count ? weight_at(type, panel, from, first + i) : 0;
            ahead_step(cursor);
        }
        for (int i = 0; i < count; i += LANES)
            vec_transpose(&tile[i][base], MOE_PANEL, &staged[0][i], SLICE);
    }
}

ALWAYS_INLINE void multiply_tokens(int tokens, float *out, const float *tile, const void *const *in,
                                   int first, int count)
{
    const float *rows[VEC_PAIRS];
    unrolled_for (int t = 0; t < tokens; t++)
        rows[t] = (const float *)in[t] + first;

    for (int base = 0; base < MOE_PANEL; base += PAIR) {
        vec sums[VEC_PAIRS][2];
        unrolled_for (int t = 0; t < tokens; t++)
            unrolled_for (int j = 0; j < 2; j++)
                sums[t][j] = vec_load(out + t * MOE_PANEL + base + j * LANES);
        multiply_pairs(sums, tokens, rows, 1, tile + base, MOE_PANEL, count);
        unrolled_for (int t = 0; t < tokens; t++)
            store_pair(out + t * MOE_PANEL + base, sums[t]);
    }
}

static void multiply_slice(float *out, const float *tile, const void *const *in, int tokens,
                           int first, int count, ahead *cursor)
{
    int t = 0;
    for (; t + VEC_PAIRS <= tokens; t += VEC_PAIRS) {
        multiply_tokens(VEC_PAIRS, out + t * MOE_PANEL, tile, in + t, first, count);
        ahead_step(cursor);
    }
    for (; t + 2 <= tokens; t += 2)
        multiply_tokens(2, out + t * MOE_PANEL, tile, in + t, first, count);
    if (t < tokens)
        multiply_tokens(1, out + t * MOE_PANEL, tile, in + t, first, count);
}

ALWAYS_INLINE void float_tile(moe_type type, float *out, const moe_panel *panel,
                              const void *const *in, int tokens)
{
    alignas(64) float tile[SLICE][MOE_PANEL];
    ahead cursor =
        ahead_over(panel, ceil_div(panel->cols, SLICE) * (MOE_PANEL + tokens / VEC_PAIRS));
    memset(out, 0, (size_t)tokens * MOE_PANEL * sizeof(float));
    for (int first = 0; first < panel->cols; first += SLICE) {
        const int count = imin(SLICE, panel->cols - first);
        widen_slice(type, tile, panel, first, count, &cursor);
        multiply_slice(out, tile[0], in, tokens, first, count, &cursor);
    }
}

#define DEFINE_PRODUCTS(name, type)                                                                \
    static void dot_##name(float *out, const moe_panel *panel, const void *const *in, int tokens)  \
    {                                                                                              \
        WITH_CONSTANT_TOKENS(float_dot, type, tokens, out, panel, in);                             \
    }                                                                                              \
    static void tile_##name(float *out, const moe_panel *panel, const void *const *in, int tokens) \
    {                                                                                              \
        float_tile(type, out, panel, in, tokens);                                                  \
    }
MOE_EACH_FLOAT_TYPE(DEFINE_PRODUCTS)

static void init_float_products(moe_dsp *dsp)
{
#define ASSIGN_PRODUCTS(name, type) \
    dsp->dot[type] = dot_##name;    \
    dsp->tile[type] = tile_##name;
    MOE_EACH_FLOAT_TYPE(ASSIGN_PRODUCTS)
}
