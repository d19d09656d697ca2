/* The definition of every kernel, in plain C. It also serves processors that have no tier. */
#include <math.h>

#include "kernels/blocks.h"
#include "kernels/cpu/dsp.h"

static void quantize_group(moe_input_chunk *chunk, moe_input_form form, int group, const float *in,
                           float peak)
{
    const float scale = peak / 127, inverse = peak > MOE_SMALLEST_PEAK ? 127 / peak : 0;
    int sums[2] = {0, 0};
    for (int j = 0; j < 32; j++) {
        const int q = isfinite(peak) ? (int)rintf(in[j] * inverse) : 0;
        chunk->q[group * 32 + j] = (int8_t)q;
        sums[j / 16] += q;
    }
    moe_describe_group(chunk, form, group, scale, sums[0], sums[1]);
}

static void quantize_c(moe_input_chunk *out, const float *in, int count, moe_input_form form)
{
    for (int at = 0; at < count; at += MOE_CHUNK) {
        float values[MOE_CHUNK] = {0};
        memcpy(values, in + at, (size_t)imin(MOE_CHUNK, count - at) * sizeof(float));
        const float shared = moe_peak_of(values, MOE_CHUNK);
        for (int group = 0; group < 8; group++) {
            const float *own = values + group * 32;
            quantize_group(&out[at / MOE_CHUNK], form, group, own,
                           form == MOE_INPUT_WIDE ? shared : moe_peak_of(own, 32));
        }
    }
}

/* Eight running sums, which a compiler can keep in vectors. */
static float dot_floats(const float *a, const float *b, int count)
{
    float lanes[8] = {0}, sum = 0;
    int i = 0;
    for (; i + 8 <= count; i += 8)
        for (int j = 0; j < 8; j++)
            lanes[j] += a[i + j] * b[i + j];
    for (; i < count; i++)
        sum += a[i] * b[i];
    for (int j = 0; j < 8; j++)
        sum += lanes[j];
    return sum;
}

/* For a chunk's columns of up to MOE_PANEL rows. */
static void add_chunk(float *out, const moe_panel *panel, int first, int at, const void *const *in,
                      int tokens)
{
    const int rows = imin(MOE_PANEL, panel->rows - first),
              count = imin(MOE_CHUNK, panel->cols - at);
    const moe_matrix columns = moe_columns_of(*panel->matrix, at, count);
    float weights[MOE_PANEL][MOE_CHUNK], restored[MOE_CHUNK];
    for (int row = 0; row < rows; row++)
        moe_decode_matrix_row(weights[row], &columns, panel->first + first + row);

    for (int token = 0; token < tokens; token++) {
        const float *values = restored;
        if (moe_input_form_of(columns.type) == MOE_INPUT_FLOAT) {
            values = (const float *)in[token] + at;
        } else {
            const moe_input_chunk *chunk = (const moe_input_chunk *)in[token] + at / MOE_CHUNK;
            for (int j = 0; j < MOE_CHUNK; j++)
                restored[j] = chunk->scale[j / 32] * (float)chunk->q[j];
        }
        for (int row = 0; row < rows; row++)
            out[token * panel->pitch + first + row] += dot_floats(weights[row], values, count);
    }
}

static void product_c(float *out, const moe_panel *panel, const void *const *in, int tokens)
{
    memset(out, 0, (size_t)tokens * panel->pitch * sizeof(float));
    for (int first = 0; first < panel->rows; first += MOE_PANEL)
        for (int at = 0; at < panel->cols; at += MOE_CHUNK)
            add_chunk(out, panel, first, at, in, tokens);
}

static float square_sum_c(const float *in, int count)
{
    return dot_floats(in, in, count);
}

static void scale_c(float *out, const float *in, float factor, const float *gain, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = in[i] * factor * (gain ? gain[i] : 1);
}

static void add_scaled_c(float *sum, const float *in, float factor, int count)
{
    for (int i = 0; i < count; i++)
        sum[i] += in[i] * factor;
}

static float silu(float x)
{
    return x / (1 + expf(-x));
}

static void swiglu_c(float *out, const float *gate, const float *in, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = silu(gate[i]) * in[i];
}

static void sigmoid_gate_c(float *out, const float *gate, const float *in, int count)
{
    for (int i = 0; i < count; i++)
        out[i] = in[i] / (1 + expf(-gate[i]));
}

static void convolve_c(float *out, const float *const *in, const float *weights, size_t stride,
                       int taps, int count)
{
    for (int i = 0; i < count; i++) {
        float sum = 0;
        for (int tap = 0; tap < taps; tap++)
            sum += in[tap][i] * weights[tap * stride + i];
        out[i] = silu(sum);
    }
}

static void read_cached(float *out, const moe_kv_plane *plane, const moe_attend *block, int key)
{
    const uint8_t *page = plane->data + block->pages[key / MOE_PAGE_TOKENS] * plane->page_stride;
    const size_t row_bytes = moe_row_bytes(plane->type, block->head_size);
    moe_decode_row(plane->type, out, page + key % MOE_PAGE_TOKENS * row_bytes, block->head_size);
}

static void attend_c(const moe_attended *result, const moe_attend *block, float *scratch)
{
    const int size = block->head_size;
    const int end = imin(block->end_page * MOE_PAGE_TOKENS, block->visible[block->rows - 1]);
    float *key = scratch, *value = scratch + size;

    memset(result->out, 0, (size_t)block->rows * size * sizeof(float));
    for (int row = 0; row < block->rows; row++) {
        result->peak[row] = MOE_NO_PEAK;
        result->total[row] = 0;
    }
    for (int at = block->first_page * MOE_PAGE_TOKENS; at < end; at++) {
        read_cached(key, &block->keys, block, at);
        read_cached(value, &block->values, block, at);
        for (int row = 0; row < block->rows; row++) {
            if (at >= block->visible[row])
                continue;
            float *out = result->out + row * size;
            const float score = dot_floats(block->queries[row], key, size);
            if (score > result->peak[row]) {
                const float shrink = expf(result->peak[row] - score);
                scale_c(out, out, shrink, NULL, size);
                result->total[row] *= shrink;
                result->peak[row] = score;
            }
            const float weight = expf(score - result->peak[row]);
            result->total[row] += weight;
            add_scaled_c(out, value, weight, size);
        }
    }
}

static void delta_strip(float (*strip)[MOE_STATE_STRIP], const moe_delta *run, int token, int first)
{
    const int size = run->head_size, at = token * size;
    float change[MOE_STATE_STRIP] = {0}, out[MOE_STATE_STRIP] = {0};

    for (int key = 0; key < size; key++) {
        for (int j = 0; j < MOE_STATE_STRIP; j++) {
            strip[key][j] *= run->decay[token];
            change[j] += strip[key][j] * run->keys[at + key];
        }
    }
    for (int j = 0; j < MOE_STATE_STRIP; j++)
        change[j] = run->beta[token] * (run->values[at + first + j] - change[j]);
    for (int key = 0; key < size; key++) {
        for (int j = 0; j < MOE_STATE_STRIP; j++) {
            strip[key][j] += run->keys[at + key] * change[j];
            out[j] += strip[key][j] * run->queries[at + key];
        }
    }
    memcpy(run->out + at + first, out, sizeof(out));
}

static void delta_rule_c(float *state, const moe_delta *run)
{
    for (int first = 0; first < run->head_size; first += MOE_STATE_STRIP)
        for (int token = 0; token < run->tokens; token++)
            delta_strip((float(*)[MOE_STATE_STRIP])(state + first * run->head_size), run, token,
                        first);
}

static void sum_marked_c(int32_t *sums, const uint32_t *marks, const int8_t *in, int words,
                         int rows)
{
    memset(sums, 0, rows * sizeof(*sums));
    for (int col = 0; col < words * 32; col++)
        for (int row = 0; row < rows; row++)
            sums[row] += marks[(size_t)(col / 32) * rows + row] & moe_sign_bit(col) ? in[col] : 0;
}

/* Plain C multiplies every type as floats. */
static int multiply_c(int rounds)
{
    float sums[32] = {0};
    for (int round = 0; round < rounds; round++) {
        unrolled_for (int i = 0; i < 32; i++)
            sums[i] = sums[i] * 0.5f + 1;
    }
    __asm__ volatile("" : : "m"(sums));
    return 32;
}

void moe_dsp_init_plain(moe_dsp *dsp)
{
    for (moe_type type = 0; type < MOE_WEIGHT_TYPES; type++)
        dsp->dot[type] = dsp->tile[type] = product_c;
    dsp->streams = 1;
    dsp->lead = 1024;
    dsp->quantize = quantize_c;
    dsp->square_sum = square_sum_c;
    dsp->scale = scale_c;
    dsp->add_scaled = add_scaled_c;
    dsp->swiglu = swiglu_c;
    dsp->sigmoid_gate = sigmoid_gate_c;
    dsp->convolve = convolve_c;
    dsp->attend = attend_c;
    dsp->delta_rule = delta_rule_c;
    dsp->sum_marked = sum_marked_c;
    dsp->multiply_integers = dsp->multiply_reals = multiply_c;
}
