/*
 * Online-softmax attention, for any vector width. Each page is widened to floats once for all the
 * queries of a block, so a new KV type needs only its part in widen_tmpl.h.
 */
#include <math.h>

#include "kernels/cpu/vector/widen_tmpl.h"

#define KEYS MOE_PAGE_TOKENS
#define FEW_ROWS 16 /* up to here, lanes are better spent on a head's values than on queries */

/* Widens the keys or values of a page that any row sees. The rest may be stale: they become 0. */
static void widen(float *out, const moe_kv_plane *plane, const moe_attend *block, int page)
{
    const uint8_t *in = plane->data + block->pages[page] * plane->page_stride;
    const uint8_t *next =
        plane->data + block->pages[imin(page + 1, block->end_page - 1)] * plane->page_stride;
    const int rows = imin(KEYS, block->visible[block->rows - 1] - page * KEYS);
    const int size = block->head_size;

    widen_rows(plane->type, out, in, next, rows, size);
    memset(out + rows * size, 0, (size_t)(KEYS - rows) * size * sizeof(float));
}

/* Many rows: queries lie along the lanes, in strips of PAIR, so the softmax is all vertical. */

typedef struct query_strip {
    float *queries, *out; /* [head_size][PAIR] */
    float *weights;       /* [KEYS][PAIR] */
    vec visible[2], peak[2], total[2], shrink[2];
} query_strip;

static void open_strip(query_strip *s, const moe_attend *block, int first, float *memory)
{
    const int size = block->head_size;
    s->queries = memory;
    s->out = memory + size * PAIR;
    s->weights = s->out + size * PAIR;
    memset(s->out, 0, size * PAIR * sizeof(float));

    float visible[PAIR];
    for (int lane = 0; lane < PAIR; lane++) {
        const int row = imin(first + lane, block->rows - 1);
        visible[lane] = (float)(block->visible[row] - block->first_page * KEYS);
        for (int i = 0; i < size; i++)
            s->queries[i * PAIR + lane] = block->queries[row][i];
    }
    for (int j = 0; j < 2; j++) {
        s->visible[j] = vec_load(visible + j * LANES);
        s->peak[j] = vec_of(MOE_NO_PEAK);
        s->total[j] = vec_of(0);
    }
}

static void score_strip(const query_strip *s, const float *keys, int size)
{
    for (int key = 0; key < KEYS; key += VEC_PAIRS) {
        vec sums[VEC_PAIRS][2];
        const float *rows[VEC_PAIRS];
        unrolled_for (int m = 0; m < VEC_PAIRS; m++) {
            sums[m][0] = sums[m][1] = vec_of(0);
            rows[m] = keys + (key + m) * size;
        }
        multiply_pairs(sums, VEC_PAIRS, rows, 1, s->queries, PAIR, size);
        unrolled_for (int m = 0; m < VEC_PAIRS; m++)
            store_pair(s->weights + (key + m) * PAIR, sums[m]);
    }
}

static void soften_strip(query_strip *s)
{
    for (int j = 0; j < 2; j++) {
        float *weights = s->weights + j * LANES;
        vec peak = s->peak[j], total = vec_of(0);
        for (int key = 0; key < KEYS; key++)
            peak = vec_if_less(vec_of((float)key), s->visible[j],
                               vec_max(peak, vec_load(weights + key * PAIR)), peak);
        for (int key = 0; key < KEYS; key++) {
            const vec weight =
                vec_if_less(vec_of((float)key), s->visible[j],
                            vec_exp(vec_load(weights + key * PAIR) - peak), vec_of(0));
            vec_store(weights + key * PAIR, weight);
            total += weight;
        }
        s->shrink[j] = vec_exp(s->peak[j] - peak);
        s->total[j] = vec_fma(s->total[j], s->shrink[j], total);
        s->peak[j] = peak;
        s->visible[j] -= vec_of(KEYS);
    }
}

static void gather_strip(const query_strip *s, const float *values, int size)
{
    for (int i = 0; i < size; i += VEC_PAIRS) {
        vec sums[VEC_PAIRS][2];
        const float *columns[VEC_PAIRS];
        unrolled_for (int m = 0; m < VEC_PAIRS; m++) {
            unrolled_for (int j = 0; j < 2; j++)
                sums[m][j] = vec_load(s->out + (i + m) * PAIR + j * LANES) * s->shrink[j];
            columns[m] = values + i + m;
        }
        multiply_pairs(sums, VEC_PAIRS, columns, size, s->weights, PAIR, KEYS);
        unrolled_for (int m = 0; m < VEC_PAIRS; m++)
            store_pair(s->out + (i + m) * PAIR, sums[m]);
    }
}

static void attend_many(const moe_attended *result, const moe_attend *block, float *scratch)
{
    const int size = block->head_size, count = ceil_div(block->rows, PAIR);
    float *page_floats = scratch;
    query_strip strips[MOE_ATTEND_ROWS / PAIR];
    for (int i = 0; i < count; i++)
        open_strip(&strips[i], block, i * PAIR,
                   scratch + KEYS * size + i * PAIR * (2 * size + KEYS));

    for (int page = block->first_page; page < block->end_page; page++) {
        widen(page_floats, &block->keys, block, page);
        for (int i = 0; i < count; i++) {
            score_strip(&strips[i], page_floats, size);
            soften_strip(&strips[i]);
        }
        widen(page_floats, &block->values, block, page);
        for (int i = 0; i < count; i++)
            gather_strip(&strips[i], page_floats, size);
    }

    for (int row = 0; row < block->rows; row++) {
        const query_strip *s = &strips[row / PAIR];
        const int lane = row % PAIR;
        result->peak[row] = s->peak[lane / LANES][lane % LANES];
        result->total[row] = s->total[lane / LANES][lane % LANES];
        for (int i = 0; i < size; i++)
            result->out[row * size + i] = s->out[i * PAIR + lane];
    }
}

/* Few rows: a head's values lie along the lanes. Rows go four at a time, the last one repeated. */

#define SCORED (VEC_PAIRS / 2)

static void score_rows(float (*scores)[KEYS], const float *queries, const float *keys, int size)
{
    for (int key = 0; key < KEYS; key += 4) {
        vec sums[SCORED][4];
        unrolled_for (int m = 0; m < SCORED; m++)
            sums[m][0] = sums[m][1] = sums[m][2] = sums[m][3] = vec_of(0);
        for (int i = 0; i < size; i += LANES) {
            unrolled_for (int j = 0; j < 4; j++) {
                const vec k = vec_load(keys + (key + j) * size + i);
                unrolled_for (int m = 0; m < SCORED; m++)
                    sums[m][j] = vec_fma(vec_load(queries + m * size + i), k, sums[m][j]);
            }
        }
        unrolled_for (int m = 0; m < SCORED; m++)
            vec_sum4(&scores[m][key], sums[m]);
    }
}

/* Turns scores into weights, and returns the factor for what was gathered before. */
static float soften_row(float *scores, int visible, float *peak, float *total)
{
    for (int key = imax(visible, 0); key < KEYS; key++)
        scores[key] = -INFINITY;
    vec peaks = vec_of(*peak), sum = vec_of(0);
    for (int key = 0; key < KEYS; key += LANES)
        peaks = vec_max(peaks, vec_load(scores + key));

    const float highest = vec_peak(peaks), shrink = highest == *peak ? 1 : expf(*peak - highest);
    for (int key = 0; key < KEYS; key += LANES) {
        const vec score = vec_load(scores + key);
        const vec weight =
            vec_if_less(score, vec_of(MOE_NO_PEAK), vec_of(0), vec_exp(score - vec_of(highest)));
        vec_store(scores + key, weight);
        sum += weight;
    }
    *total = *total * shrink + vec_sum(sum);
    *peak = highest;
    return shrink;
}

static void gather_rows(float *out, float (*weights)[KEYS], const float *shrink,
                        const float *values, int size)
{
    const float *const rows[4] = {weights[0], weights[1], weights[2], weights[3]};
    for (int i = 0; i < size; i += PAIR) {
        vec sums[4][2];
        unrolled_for (int m = 0; m < 4; m++)
            unrolled_for (int j = 0; j < 2; j++)
                sums[m][j] = vec_load(out + m * size + i + j * LANES) * vec_of(shrink[m]);
        multiply_pairs(sums, 4, rows, 1, values + i, size, KEYS);
        unrolled_for (int m = 0; m < 4; m++)
            store_pair(out + m * size + i, sums[m]);
    }
}

static void attend_few(const moe_attended *result, const moe_attend *block, float *scratch)
{
    const int size = block->head_size, rows = ceil_div(block->rows, 4) * 4;
    float *page_floats = scratch, *queries = scratch + KEYS * size, *out = queries + rows * size;
    alignas(64) float weights[FEW_ROWS][KEYS];
    float peak[FEW_ROWS], total[FEW_ROWS], shrink[FEW_ROWS];
    int visible[FEW_ROWS];

    memset(out, 0, (size_t)rows * size * sizeof(float));
    for (int row = 0; row < rows; row++) {
        const int real = imin(row, block->rows - 1);
        memcpy(queries + row * size, block->queries[real], size * sizeof(float));
        visible[row] = block->visible[real];
        peak[row] = MOE_NO_PEAK;
        total[row] = 0;
    }
    for (int page = block->first_page; page < block->end_page; page++) {
        widen(page_floats, &block->keys, block, page);
        for (int row = 0; row < rows; row += SCORED)
            score_rows(weights + row, queries + row * size, page_floats, size);
        for (int row = 0; row < rows; row++)
            shrink[row] =
                soften_row(weights[row], visible[row] - page * KEYS, &peak[row], &total[row]);
        widen(page_floats, &block->values, block, page);
        for (int row = 0; row < rows; row += 4)
            gather_rows(out + row * size, weights + row, shrink + row, page_floats, size);
    }
    memcpy(result->out, out, (size_t)block->rows * size * sizeof(float));
    memcpy(result->peak, peak, block->rows * sizeof(float));
    memcpy(result->total, total, block->rows * sizeof(float));
}

static void attend(const moe_attended *result, const moe_attend *block, float *scratch)
{
    (block->rows <= FEW_ROWS ? attend_few : attend_many)(result, block, scratch);
}
