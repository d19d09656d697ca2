/* Cases of attention. Pages are in no order, and all that no token has filled is NaN. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/check/cases.h"
#include "engine/check/trial.h"
#include "kernels/blocks.h"
#include "kernels/kv.h"

/* Scores spread this widely, so that single keys count even in a long context. */
#define SCORE_SPREAD 2.5f
#define UNIT_PEAK 1.7320508f /* of an even distribution with an RMS of 1 */

/*
 * A new key that lies midway between two stored values may take either. That moves a score, and so
 * an output, by up to 1e-3 in F16 and 1e-2 in Q8_0. Rounding queries and weights to F16 adds 6e-4.
 * Packed keys never differ, but tensor cores round them to F16 too, which comes to 4e-3 at worst.
 */
static double out_tolerance(const moe_attention_case *shape)
{
    if (shape->key_type != MOE_F16)
        return shape->key_type == MOE_Q8_0 ? 2e-2 : 1e-2;
    return shape->value_type == MOE_F16 ? 3e-3 : 5e-3;
}

/* A step of a packed type would hide faults. So these get exact inputs, and must store alike. */
static double stored_tolerance(moe_type type)
{
    return moe_kv_is_packed(type) ? 0 : type == MOE_Q8_0 ? 1.2e-2 : 1e-3;
}

typedef struct layout {
    moe_run runs[MOE_CASE_RUNS];
    moe_step step;
    int pages;
    double keys, pairs; /* that are read; of a query and a key */
} layout;

static layout lay_out(const moe_attention_case *shape)
{
    layout all = {0};
    moe_step *step = &all.step;
    for (int i = 0; i < MOE_CASE_RUNS && shape->runs[i].count; i++) {
        const int count = shape->runs[i].count, past = shape->runs[i].past, end = past + count;
        all.runs[step->run_count++] = (moe_run){step->tokens, count, past, .first_page = all.pages};
        step->tokens += count;
        step->longest_run = moe_most(step->longest_run, count);
        step->longest_context = moe_most(step->longest_context, end);
        all.pages += (end + MOE_PAGE_TOKENS - 1) / MOE_PAGE_TOKENS;
        all.keys += end;
        all.pairs += count * (past + (count + 1) / 2.0);
    }
    step->longest_context += shape->slack;
    return all;
}

/* Page 0 and the one after the last are nobody's. */
static const int32_t *shuffled_pages(moe_trial *trial, int count)
{
    int32_t *pages = moe_trial_host(trial, count * sizeof(int32_t));
    for (int i = 0; i < count; i++) {
        const int other = moe_seeded_int(&trial->seed, i + 1);
        pages[i] = pages[other];
        pages[other] = i + 1;
    }
    return pages;
}

typedef struct plane {
    uint8_t *data;
    size_t rows, size;
} plane;

static void seeded_heads(moe_seed *seed, moe_type type, uint8_t *out, size_t count, size_t size)
{
    const size_t at_once = moe_types[type].head_bytes ? 1 : count;
    for (size_t i = 0; i < count; i += at_once)
        moe_seeded_row(seed, type, out + i * moe_row_bytes(type, size), at_once * size, 0.9f);
}

static plane seeded_plane(moe_trial *trial, const moe_attention_case *shape, const layout *all,
                          const int32_t *pages, moe_type type)
{
    const size_t row_bytes = moe_row_bytes(type, shape->head_size);
    const size_t rows = (size_t)(all->pages + 2) * shape->kv_heads * MOE_PAGE_TOKENS;
    const size_t size = rows * row_bytes;
    uint8_t *host = memset(moe_trial_host(trial, size), 0xff, size);
    for (const moe_run *run = all->runs; run < all->runs + all->step.run_count; run++) {
        for (int at = 0; at < run->past; at += MOE_PAGE_TOKENS) {
            const size_t page = pages[run->first_page + at / MOE_PAGE_TOKENS];
            const size_t filled = moe_least(run->past - at, MOE_PAGE_TOKENS);
            for (int head = 0; head < shape->kv_heads; head++)
                seeded_heads(&trial->seed, type,
                             host + (page * shape->kv_heads + head) * MOE_PAGE_TOKENS * row_bytes,
                             filled, shape->head_size);
        }
    }
    return (plane){moe_trial_repeated(trial, host, size, size, trial->copies), rows, size};
}

/* Products of such floats are exact, so RoPE rounds alike whether or not they are fused. */
static void shorten(float *values, size_t count)
{
    for (size_t i = 0; i < count; i++)
        values[i] = moe_half_to_float(moe_half_from_float(values[i]));
}

static const float *seeded_turns(moe_trial *trial, size_t pairs, bool exact)
{
    float *turns = moe_trial_host(trial, 2 * pairs * sizeof(float));
    for (size_t i = 0; i < pairs; i++) {
        const float angle = moe_seeded_float(&trial->seed, -3, 3);
        turns[2 * i] = cosf(angle);
        turns[2 * i + 1] = sinf(angle);
    }
    if (exact)
        shorten(turns, 2 * pairs);
    return moe_trial_input(trial, turns, 2 * pairs * sizeof(float));
}

static float *overwritten(moe_trial *trial, size_t count, float rms, bool exact)
{
    float *host = moe_trial_host_floats(trial, count, -rms * UNIT_PEAK, rms * UNIT_PEAK);
    if (exact)
        shorten(host, count);
    return moe_trial_output(trial, host, count * sizeof(float));
}

static moe_attention seeded_layer(moe_trial *trial, const moe_attention_case *shape, size_t tokens)
{
    const size_t size = shape->head_size, outputs = tokens * shape->heads * size;
    const bool exact = moe_kv_is_packed(shape->key_type);
    moe_attention layer = {
        shape->heads,
        shape->kv_heads,
        shape->head_size,
        shape->rotary,
        shape->adjacent_pairs,
        shape->gated,
        .eps = 0.05f, /* large enough to matter */
        .key_type = shape->key_type,
        .value_type = shape->value_type,
    };
    if (shape->normed)
        layer.query_gain = moe_trial_floats(trial, size, SCORE_SPREAD / 2, SCORE_SPREAD * 1.5f);
    if (shape->normed && !exact)
        layer.key_gain = moe_trial_floats(trial, size, 0.5f, 1.5f);
    layer.turns = seeded_turns(trial, tokens * shape->rotary / 2, exact);
    layer.queries = overwritten(trial, outputs * (shape->gated ? 2 : 1), SCORE_SPREAD, false);
    layer.keys =
        overwritten(trial, tokens * shape->kv_heads * size, layer.key_gain ? 0.5f : 1, exact);
    layer.values = moe_trial_floats(trial, tokens * shape->kv_heads * size, -UNIT_PEAK, UNIT_PEAK);
    layer.out = moe_trial_output(trial, NULL, outputs * sizeof(float));
    return layer;
}

static void run_attention(moe_trial *trial, const void *argument)
{
    const moe_attention_case *shape = argument;
    const layout all = lay_out(shape);
    const int32_t *pages = shuffled_pages(trial, all.pages);
    const plane keys = seeded_plane(trial, shape, &all, pages, shape->key_type);
    const plane values = seeded_plane(trial, shape, &all, pages, shape->value_type);
    moe_attention layer = seeded_layer(trial, shape, all.step.tokens);
    moe_step step = all.step;
    step.runs = moe_trial_input(trial, all.runs, step.run_count * sizeof(moe_run));
    step.pages = moe_trial_input(trial, pages, all.pages * sizeof(int32_t));

    while (moe_trial_round(trial)) {
        layer.key_pages = keys.data + trial->copy * keys.size;
        layer.value_pages = values.data + trial->copy * values.size;
        trial->ops->attention(trial->device, &layer, &step);
    }
    const int size = shape->head_size;
    moe_trial_expect(trial, keys.data,
                     (moe_result){"key_pages", shape->key_type, keys.rows, size,
                                  stored_tolerance(shape->key_type)});
    moe_trial_expect(trial, values.data,
                     (moe_result){"value_pages", shape->value_type, values.rows, size,
                                  stored_tolerance(shape->value_type)});
    moe_trial_expect(trial, layer.out,
                     (moe_result){"out", MOE_F32, (size_t)step.tokens * shape->heads, size,
                                  out_tolerance(shape)});
}

void moe_check_attention(const moe_checker *checker, const moe_attention_case *shape)
{
    const layout all = lay_out(shape);
    const int size = shape->head_size;
    const size_t row =
        moe_row_bytes(shape->key_type, size) + moe_row_bytes(shape->value_type, size);
    const moe_limits limits = {.tokens = all.step.tokens,
                               .inputs = shape->heads * size,
                               .head_size = size,
                               .heads = shape->heads,
                               .kv_heads = shape->kv_heads,
                               .runs = all.step.run_count};
    const moe_case test = {run_attention,
                           shape,
                           limits,
                           .tensor_cores = true,
                           all.keys * shape->kv_heads * (double)row,
                           4 * all.pairs * shape->heads * size};

    char runs[24] = "";
    if (all.step.run_count > 1)
        snprintf(runs, sizeof(runs), "/%druns", all.step.run_count);
    moe_check(checker, &test, "attention/%s+%s/%d:%dx%d/t%d/c%d%s", moe_types[shape->key_type].name,
              moe_types[shape->value_type].name, shape->heads, shape->kv_heads, size,
              all.step.tokens, all.step.longest_context - shape->slack, runs);
}
