/* Logits to a token: against transformers, against sorting, and under penalties and masks. */
#include "engine/run/filters.h"
#include "tests/support/checks.h"

#define MOST_TOKENS 20000

static const moe_sampling neutral = {.temperature = 1, .top_p = 1, .repetition_penalty = 1};

static uint8_t kinds[MOST_TOKENS];
static moe_vocab vocab;
static moe_sampler *sampler;
static moe_task task;
static moe_draw draw;
static moe_error err;

static void start(int tokens, int unused_token)
{
    memset(kinds, MOE_TOKEN_NORMAL, sizeof(kinds));
    if (unused_token >= 0)
        kinds[unused_token] = MOE_TOKEN_UNUSED;
    vocab = (moe_vocab){.count = tokens, .kinds = kinds};
    moe_sampler_free(sampler);
    sampler = moe_sampler_new(&vocab);
    task = (moe_task){.sampling = neutral, .top_logprobs = -1};
    draw = (moe_draw){.task = &task};
}

static moe_sampled sample(const float *logits)
{
    moe_sampled sampled;
    assert_int_equal(moe_sample(sampler, &draw, logits, &sampled, &err), 0);
    return sampled;
}

/* Of each token, valid until the next call. */
static const double *odds_of(const float *logits)
{
    static double odds[MOST_TOKENS];
    sample(logits);
    const moe_candidates *candidates = moe_sampler_candidates(sampler);
    double total = 0;
    for (int i = 0; i < candidates->count; i++)
        total += candidates->weights[i];
    memset(odds, 0, sizeof(odds));
    for (int i = 0; i < candidates->count; i++)
        odds[candidates->tokens[i]] = candidates->weights[i] / total;
    return odds;
}

TEST(agrees_with_transformers)
{
    static const struct {
        moe_sampling sampling;
        int kept, best;
        double best_odds, mean_token;
    } cases[] = {
#include "tests/run/sampling_cases.inc"
    };
    float logits[1000];
    for (int i = 0; i < MOE_COUNT(logits); i++)
        logits[i] = (float)(i * 7919 % 1009) / 64 - 8;
    start(MOE_COUNT(logits), -1);
    task.prompt = (const int32_t[]){3, 3, 765, 765, 33};
    task.prompt_count = 5;
    task.biases = (const moe_bias[]){{6, 13.5F}, {277, -3}};
    task.bias_count = 2;
    draw.reply = (const int32_t[]){521, 765, 521, 822};
    draw.reply_count = 4;

    for (int i = 0; i < MOE_COUNT(cases); i++) {
        task.sampling = cases[i].sampling;
        const double *odds = odds_of(logits);
        double mean = 0;
        for (int token = 0; token < MOE_COUNT(logits); token++)
            mean += token * odds[token];
        assert_int_equal(moe_sampler_candidates(sampler)->count, cases[i].kept);
        assert_near(odds[cases[i].best], cases[i].best_odds, 1e-6);
        assert_near(mean, cases[i].mean_token, 1e-3);
    }
}

static int falling(const void *a, const void *b)
{
    return (*(const float *)a < *(const float *)b) - (*(const float *)a > *(const float *)b);
}

/* The definition, by sorting: the lowest logit that survives, and the weight of those that do. */
static float lowest_kept(const float *sorted, const moe_sampling *sampling, double *kept_weight)
{
    static double weights[MOST_TOKENS];
    const float kth = sorted[(sampling->top_k ? sampling->top_k : MOST_TOKENS) - 1];
    double total = 0;
    int count = 0;
    for (; count < MOST_TOKENS && sorted[count] >= kth; count++)
        total += weights[count] = exp(((double)sorted[count] - sorted[0]) / sampling->temperature);

    int kept = 0;
    for (*kept_weight = 0; kept < count; kept++) {
        const bool new_value = kept > 0 && sorted[kept] < sorted[kept - 1];
        if (new_value &&
            (*kept_weight >= sampling->top_p * total || weights[kept] < sampling->min_p))
            break;
        *kept_weight += weights[kept];
    }
    return sorted[kept - 1];
}

TEST(agrees_with_sorting_on_random_logits_with_ties)
{
    static float logits[MOST_TOKENS], sorted[MOST_TOKENS];
    static const int top_ks[] = {0, 1, 20, 156, 157, 3000};
    start(MOST_TOKENS, -1);
    srand48(1);
    for (int round = 0; round < 48; round++) {
        for (int i = 0; i < MOST_TOKENS; i++)
            logits[i] = roundf((float)(drand48() + drand48() + drand48() - 2.7) * 400) / 64;
        memcpy(sorted, logits, sizeof(sorted));
        qsort(sorted, MOST_TOKENS, sizeof(float), falling);
        task.sampling.temperature = (float)(0.3 + 2 * drand48());
        task.sampling.top_k = top_ks[round % MOE_COUNT(top_ks)];
        task.sampling.top_p = round / 6 % 2 ? (float)drand48() : 1;
        task.sampling.min_p = round / 12 % 2 ? (float)drand48() / 10 : 0;

        double total;
        const float lowest = lowest_kept(sorted, &task.sampling, &total);
        const double *odds = odds_of(logits);
        for (int i = 0; i < MOST_TOKENS; i++) {
            const double gap = ((double)logits[i] - sorted[0]) / task.sampling.temperature;
            const double expected = logits[i] >= lowest ? exp(gap) / total : 0;
            assert_near(odds[i], expected, expected * 1e-5 + 1e-12);
        }
    }
}

TEST(presence_and_frequency_count_the_reply_alone)
{
    const float logits[4] = {0};
    start(4, -1);
    task.prompt = (const int32_t[]){0, 0, 2};
    task.prompt_count = 3;
    task.sampling.presence_penalty = 0.5F;
    task.sampling.frequency_penalty = 0.25F;
    draw.reply = (const int32_t[]){1, 2, 1, 1};
    draw.reply_count = 4;
    for (int again = 0; again < 2; again++) {
        const double *odds = odds_of(logits);
        assert_near(log(odds[0] / odds[3]), 0, 1e-6);
        assert_near(log(odds[1] / odds[3]), -1.25, 1e-6);
        assert_near(log(odds[2] / odds[3]), -0.75, 1e-6);
    }
}

TEST(draws_follow_the_odds_over_seeds_choices_and_positions)
{
    enum {
        DRAWS = 6000
    };
    static const int32_t reply[DRAWS];
    float logits[300] = {0};
    logits[299] = logf(301); /* thirds of the vocabulary weigh 100, 100 and 400 */
    for (int varied = 0; varied < 3; varied++) {
        start(MOE_COUNT(logits), -1);
        draw.reply = reply;
        int counts[3] = {0};
        for (int i = 0; i < DRAWS; i++) {
            task.seed = varied == 0 ? i : i / MOE_MAX_CHOICES * (varied == 1);
            draw.choice = varied == 1 ? i % MOE_MAX_CHOICES : 0;
            draw.reply_count = varied == 2 ? i : 0;
            const int32_t token = sample(logits).chosen.token;
            assert_int_equal(sample(logits).chosen.token, token);
            counts[token / 100]++;
        }
        /* Four standard deviations. */
        assert_near(counts[0], DRAWS / 6.0, 116);
        assert_near(counts[1], DRAWS / 6.0, 116);
    }
}

TEST(unused_banned_and_ignored_tokens_are_never_chosen)
{
    const float logits[] = {9, 8, 7, -50, -50};
    start(5, 0);
    vocab.stops[vocab.stop_count++] = 2;
    task.sampling.temperature = 0;
    task.biases = (const moe_bias[]){{0, 100}, {1, -INFINITY}, {3, -INFINITY}, {4, -INFINITY}};
    task.bias_count = 1;
    assert_int_equal(sample(logits).chosen.token, 1);
    assert_false(sample(logits).is_stop);
    task.bias_count = 2;
    assert_true(sample(logits).is_stop);
    task.ignore_eos = true;
    assert_int_equal(sample(logits).chosen.token, 3);

    task.bias_count = 4;
    assert_int_equal(moe_sample(sampler, &draw, logits, &(moe_sampled){0}, &err), -1);
    assert_string_equal(err.field, "logit_bias");
}

TEST(logprobs_are_the_models_own)
{
    const float logits[] = {logf(0.1F) + 5, logf(0.4F) + 5, logf(0.2F) + 5, logf(0.3F) + 5};
    start(4, 3);
    task.sampling.temperature = 0.1F;
    task.biases = (const moe_bias[]){{0, 100}};
    task.bias_count = 1;
    task.top_logprobs = 2;
    const moe_sampled sampled = sample(logits);
    assert_int_equal(sampled.chosen.token, 0);
    assert_near(sampled.chosen.logprob, log(0.1), 1e-6);
    assert_int_equal(sampled.top_count, 2);
    assert_int_equal(sampled.top[0].token, 1);
    assert_near(sampled.top[0].logprob, log(0.4), 1e-6);
    assert_int_equal(sampled.top[1].token, 2);
    task.top_logprobs = MOE_MAX_TOP_LOGPROBS;
    assert_int_equal(sample(logits).top_count, 3);
}

TEST(broken_logits_are_an_error)
{
    start(300, -1);
    for (int at = 0; at < 300; at += 23) {
        float logits[300] = {0};
        logits[at] = at % 2 ? NAN : INFINITY;
        assert_int_equal(moe_sample(sampler, &draw, logits, &(moe_sampled){0}, &err), -1);
        assert_contains(err.message, "NaN");
    }
}

TEST(extreme_values_still_choose_the_best)
{
    const float logits[] = {-3e38F, 1, 3e38F, -INFINITY};
    const moe_sampling extremes[] = {
        {1e-40F, 0, 1, 0, 0, 0, 1},    {1e-9F, 0, 1, 0, 0, 0, 1},     {100, 0, 0, 0, 0, 0, 1},
        {1, INT32_MAX, 1, 1, 0, 0, 1}, {1, 0, 0.5F, 0, 2, 2, 1e-30F},
    };
    start(4, -1);
    task.prompt = (const int32_t[]){0, 2, 3};
    task.prompt_count = 3;
    for (int i = 0; i < MOE_COUNT(extremes); i++) {
        task.sampling = extremes[i];
        assert_near(odds_of(logits)[2], 1, 0);
    }
}

TEST(a_filter_takes_edits_up_to_its_limit)
{
    static int32_t prompt[MOE_EDITS];
    static moe_edit edits[2 * MOE_EDITS];
    moe_filter written[2];
    moe_shortlisting to = {.filters = written, .edits = edits};
    for (int i = 0; i < MOE_EDITS; i++)
        prompt[i] = 2 * (MOE_EDITS - i);
    start(MOST_TOKENS, 1);
    kinds[MOST_TOKENS - 1] = MOE_TOKEN_UNUSED;
    moe_filters *filters = moe_filters_new(&vocab);
    task.sampling.top_k = 20;
    task.sampling.repetition_penalty = 1.1F;
    task.prompt = prompt;

    task.prompt_count = MOE_EDITS;
    assert_int_equal(moe_filters_add(filters, &to, &draw, 0), -1);
    task.prompt_count--;
    assert_int_equal(moe_filters_add(filters, &to, &draw, 0), 0);
    assert_int_equal(moe_filters_add(filters, &to, &draw, 1), 1);
    assert_int_equal(to.edit_count, 2 * MOE_EDITS);
    assert_int_equal(to.tokens, MOST_TOKENS - 1);
    assert_true(edits[0].token == 1 && edits[0].bias == -INFINITY);
    assert_true(edits[1].token == 4 && edits[1].seen == 1);
    moe_filters_free(filters);
}

TEST(a_mask_is_a_ban_that_comes_before_top_k)
{
    enum {
        TOKENS = 1003
    };
    static float logits[TOKENS];
    static moe_bias bans[TOKENS];
    static double expected[TOKENS];
    uint32_t mask[(TOKENS + 31) / 32];
    srand48(3);
    for (int round = 0; round < 200; round++) {
        start(TOKENS, -1);
        task.sampling.top_k = round % 4 * 3;
        task.biases = bans;
        memset(mask, 0xff, sizeof(mask));
        float best[2] = {-INFINITY, -INFINITY};
        double share = 0;
        for (int token = 0; token < TOKENS; token++) {
            /* Blocks of the sampler that are all allowed, all banned and mixed. */
            share = token % 200 ? share : (double)(lrand48() % 3) / 2;
            const bool banned = token != round && drand48() < share;
            logits[token] = (float)(lrand48() % 500) / 100;
            best[banned] = fmaxf(best[banned], logits[token]);
            mask[token / 32] ^= (uint32_t)banned << token % 32;
            if (banned)
                bans[task.bias_count++] = (moe_bias){token, -INFINITY};
        }
        memcpy(expected, odds_of(logits), sizeof(expected));
        task.bias_count = 0;
        draw.constraint = (moe_constraint){MOE_DRAW_MASKED, .mask = mask};
        assert_memory_equal(odds_of(logits), expected, sizeof(expected));
        assert_int_equal(sample(logits).overruled, best[1] > best[0]);
    }
}

TEST(a_constraint_outranks_the_request_and_keeps_the_models_logprobs)
{
    const float logits[] = {logf(0.1F), logf(0.2F), logf(0.3F), logf(0.4F)};
    start(4, -1);
    vocab.stops[vocab.stop_count++] = 3;
    task.sampling.temperature = 0;
    task.top_logprobs = 1;
    task.biases = (const moe_bias[]){{0, -INFINITY}, {1, 5}};
    static const struct {
        int biases;
        bool ignore_eos;
        moe_draw_kind kind;
        uint32_t mask;
        int32_t given, chosen;
        bool overruled;
    } cases[] = {
        {0, false, MOE_DRAW_MASKED, 0x3, 0, 1, true}, {2, false, MOE_DRAW_MASKED, 0x3, 0, 1, false},
        {1, false, MOE_DRAW_MASKED, 0x1, 0, 0, true}, {0, true, MOE_DRAW_MASKED, 0x8, 0, 3, true},
        {0, true, MOE_DRAW_MASKED, 0xC, 0, 2, false}, {1, false, MOE_DRAW_FORCED, 0, 0, 0, true},
        {0, false, MOE_DRAW_FORCED, 0, 3, 3, false},  {0, false, MOE_DRAW_GOES_ON, 0, 0, 0, true},
        {2, false, MOE_DRAW_GOES_ON, 0, 0, 1, false},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        uint32_t mask = cases[i].mask;
        task.bias_count = cases[i].biases;
        task.ignore_eos = cases[i].ignore_eos;
        draw.constraint = (moe_constraint){cases[i].kind, cases[i].given, &mask};
        const moe_sampled sampled = sample(logits);
        assert_int_equal(sampled.chosen.token, cases[i].chosen);
        assert_int_equal(sampled.overruled, cases[i].overruled);
        assert_int_equal(sampled.is_stop, cases[i].chosen == 3);
        assert_near(sampled.chosen.logprob, logits[cases[i].chosen], 1e-5);
        assert_int_equal(sampled.top[0].token, 3);
    }
    draw.constraint = (moe_constraint){MOE_DRAW_MASKED, .mask = &(uint32_t){0}};
    assert_int_equal(moe_sample(sampler, &draw, logits, &(moe_sampled){0}, &err), -1);
    assert_contains(err.message, "grammar");
}

/* Penalties wait until their block is read, up to a number that the longer reply passes. */
TEST(penalties_equal_logits_that_were_changed_beforehand)
{
    static float logits[MOST_TOKENS], changed[MOST_TOKENS];
    static int32_t reply[9000];
    static double expected[MOST_TOKENS];
    static uint32_t mask[MOST_TOKENS / 32];
    memset(mask, 0xee, sizeof(mask));
    for (int i = 0; i < MOST_TOKENS; i++)
        logits[i] = (float)(i * 7919 % 20011) / 1024;
    for (int i = 0; i < MOE_COUNT(reply); i++)
        reply[i] = i * 37 % MOST_TOKENS;

    for (int variant = 0; variant < 16; variant++) {
        const int count = variant & 1 ? MOE_COUNT(reply) : 3000;
        const float penalty = variant & 2 ? -1.5F : 1.5F;
        memcpy(changed, logits, sizeof(logits));
        for (int i = 0; i < count; i++)
            changed[reply[i]] -= penalty;
        start(MOST_TOKENS, -1);
        task.sampling.top_k = variant & 4 ? 100 : 0;
        if (variant & 8)
            draw.constraint = (moe_constraint){MOE_DRAW_MASKED, .mask = mask};
        memcpy(expected, odds_of(changed), sizeof(expected));

        task.sampling.presence_penalty = penalty;
        draw.reply = reply;
        draw.reply_count = count;
        assert_memory_equal(odds_of(logits), expected, sizeof(expected));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(agrees_with_transformers),
        cmocka_unit_test(agrees_with_sorting_on_random_logits_with_ties),
        cmocka_unit_test(presence_and_frequency_count_the_reply_alone),
        cmocka_unit_test(penalties_equal_logits_that_were_changed_beforehand),
        cmocka_unit_test(draws_follow_the_odds_over_seeds_choices_and_positions),
        cmocka_unit_test(unused_banned_and_ignored_tokens_are_never_chosen),
        cmocka_unit_test(logprobs_are_the_models_own),
        cmocka_unit_test(broken_logits_are_an_error),
        cmocka_unit_test(extreme_values_still_choose_the_best),
        cmocka_unit_test(a_filter_takes_edits_up_to_its_limit),
        cmocka_unit_test(a_mask_is_a_ban_that_comes_before_top_k),
        cmocka_unit_test(a_constraint_outranks_the_request_and_keeps_the_models_logprobs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
