#include "engine/check/tuning.h"

#include <limits.h>
#include <math.h>
#include <stdio.h>

#include "engine/check/cases.h"
#include "kernels/kv.h"

#define PROBE_SECONDS 2e-3
#define WARMING_CALLS 4 /* since an idle card has slowed its clocks */
#define ROWS 4096
#define COLS 2048
#define PAST 2048

#define FEWEST_TILED 8
#define MOST_BY_ROWS 32
#define FEWEST_EXPANDED 64
#define WIDE 256
#define WIDEST 512

typedef struct tuner {
    moe_timer *timer;
    void *context;
    bool failed;
} tuner;

static bool is_faster(tuner *t, moe_timed what, int tokens, moe_variants tried, moe_variants other)
{
    const double ours = t->timer(t->context, what, tokens, &tried);
    const double theirs = t->timer(t->context, what, tokens, &other);
    t->failed |= isnan(ours + theirs);
    return ours < theirs;
}

static void try_variant(tuner *t, moe_variants *best, moe_variant variant, moe_timed what)
{
    moe_variants plain = *best;
    plain.without |= variant;
    if (!(best->without & variant) && !is_faster(t, what, WIDE, *best, plain))
        *best = plain;
}

static void find_expanded_tokens(tuner *t, moe_variants *best)
{
    const moe_variants never = *best;
    for (int tokens = WIDEST; tokens >= FEWEST_EXPANDED; tokens /= 2) {
        moe_variants expanded = never;
        expanded.expanded_tokens = tokens;
        if (!is_faster(t, MOE_TIMED_BYTES, tokens, expanded, never))
            return;
        *best = expanded;
    }
}

static void find_matvec_tokens(tuner *t, moe_variants *best)
{
    while (best->matvec_tokens < MOST_BY_ROWS) {
        moe_variants more = *best;
        more.matvec_tokens += FEWEST_TILED;
        if (!is_faster(t, MOE_TIMED_BYTES, more.matvec_tokens, more, *best))
            return;
        *best = more;
    }
}

bool moe_choose_variants(moe_timer *timer, void *context, moe_variants *chosen)
{
    tuner t = {timer, context, false};
    moe_variants best = {MOE_ALL_VARIANTS, chosen->without, FEWEST_TILED, INT_MAX};
    if (!(timer(context, MOE_TIMED_PROBE, FEWEST_EXPANDED, &(moe_variants){.without = ~0U}) <
          PROBE_SECONDS))
        return false;
    for (int i = 0; i < WARMING_CALLS; i++)
        t.failed |= isnan(timer(context, MOE_TIMED_BYTES, WIDEST, &best));
    try_variant(&t, &best, MOE_BYTE_TENSORS, MOE_TIMED_BYTES);
    try_variant(&t, &best, MOE_HALF_TENSORS, MOE_TIMED_HALVES);
    try_variant(&t, &best, MOE_TENSOR_ATTENTION, MOE_TIMED_ATTENTION);
    if (!(best.without & MOE_HALF_TENSORS))
        find_expanded_tokens(&t, &best);
    find_matvec_tokens(&t, &best);
    if (!t.failed)
        *chosen = best;
    return !t.failed;
}

typedef struct card_timer {
    moe_checker checker;
    int head_size;
    moe_type keys;
    double seconds;
} card_timer;

static void note_time(void *context, const moe_outcome *outcome)
{
    ((card_timer *)context)->seconds = outcome->passed ? outcome->seconds : NAN;
}

static double time_on_card(void *context, moe_timed what, int tokens, const moe_variants *variants)
{
    card_timer *t = context;
    const moe_attention_case attention = {.heads = 16,
                                          .kv_heads = 2,
                                          .head_size = t->head_size,
                                          .rotary = MOE_HEAD_STEP,
                                          .key_type = t->keys,
                                          .value_type = moe_kv_values_for(t->keys),
                                          .runs = {{tokens, PAST}}};
    const moe_case_matrix matrix = {what == MOE_TIMED_HALVES ? MOE_F16 : MOE_Q8_0,
                                    what == MOE_TIMED_PROBE ? ROWS / 32 : ROWS};
    t->checker.gpu.variants = *variants;
    if (what == MOE_TIMED_ATTENTION)
        moe_check_attention(&t->checker, &attention);
    else
        moe_check_project(&t->checker, &(moe_project_case){.tokens = tokens, COLS, {matrix}});
    return t->seconds;
}

bool moe_tune(const moe_gpu_library *library, moe_gpu_options *card, int head_size, moe_type keys)
{
    card_timer t = {.head_size = head_size, .keys = keys};
    t.checker = (moe_checker){.library = library,
                              .gpu = {.uuid = card->uuid},
                              .timed = true,
                              .brief = true,
                              .report = note_time,
                              .context = &t};
    return moe_choose_variants(time_on_card, &t, &card->variants);
}

moe_variants_text moe_describe_variants(const moe_variants *variants)
{
    moe_variants_text out;
    size_t used = 0;
#define ADD(...) used += (size_t)snprintf(out.text + used, sizeof(out.text) - used, __VA_ARGS__)
    MOE_EACH_VARIANT (variant)
        if (variants->with & ~variants->without & variant)
            ADD("%s, ", moe_variant_name(variant));
    if (!(variants->without & MOE_HALF_TENSORS) && variants->expanded_tokens < INT_MAX)
        ADD("16-bit products from %d tokens, ", variants->expanded_tokens);
    ADD("tiles from %d tokens", variants->matvec_tokens + 1);
    return out;
}
