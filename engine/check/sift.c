/* Cases of sifting. The sieve is random, and has nothing to do with its matrix. */
#include "engine/check/matrices.h"

/* Inputs are whole numbers that no rounding changes, so this is only that of sums. */
#define TOLERANCE 1.5e-3

typedef struct sift_case {
    moe_type type;
    int tokens, rows, cols;
} sift_case;

/* Each of the first `count` is one of two values, so that the split of an input is exact. */
static const float *two_valued(moe_trial *trial, int cols, int count, float one, float other)
{
    float *host = moe_trial_host(trial, cols * sizeof(float));
    for (int i = 0; i < count; i++)
        host[i] = moe_seeded_int(&trial->seed, 2) ? one : other;
    return moe_trial_input(trial, host, cols * sizeof(float));
}

static moe_sieve seeded_sieve(moe_trial *trial, const sift_case *shape)
{
    moe_matrix matrix =
        moe_seeded_stack(trial, shape->type, shape->rows, shape->cols, MOE_LAID_PACKED, 1).first;
    matrix.scale = 0.0075f;
    moe_sieve sieve = moe_sieve_for(&matrix);
    const size_t places = (size_t)sieve.lots * sieve.places, words = places * sieve.words;
    uint32_t *signs = moe_trial_host(trial, words * sizeof(*signs));
    for (size_t i = 0; i < 2 * words; i++)
        signs[i / 2] = signs[i / 2] << 16 | moe_seeded_int(&trial->seed, 1 << 16);
    sieve.signs = moe_trial_input(trial, signs, words * sizeof(*signs));
    sieve.factors = moe_trial_floats(trial, 2 * places, 0.1f, 1);
    sieve.axis = two_valued(trial, shape->cols, 16, 0.25f, -0.25f);
    sieve.spread = two_valued(trial, shape->cols, shape->cols, 0.5f, 1);
    return sieve;
}

static void run_sift(moe_trial *trial, const void *argument)
{
    const sift_case *shape = argument;
    const moe_sieve sieve = seeded_sieve(trial, shape);
    const size_t values = (size_t)shape->tokens * shape->cols;
    float *host = moe_trial_host(trial, values * sizeof(float));
    for (size_t i = 0; i < values; i++)
        host[i] = (float)(i % shape->cols % 32 ? moe_seeded_int(&trial->seed, 255) - 127 : 127);
    const float *in = moe_trial_input(trial, host, values * sizeof(float));
    const size_t count = (size_t)shape->tokens * sieve.lots;
    moe_guess *out = moe_trial_output(trial, NULL, count * sizeof(moe_guess));
    while (moe_trial_round(trial))
        trial->ops->sift(trial->device, out, &sieve, in, shape->tokens);

    const moe_guess *guesses = moe_trial_fetch(trial, out, count * sizeof(moe_guess));
    float *rows = moe_trial_host(trial, 2 * count * sizeof(float)), *logits = rows + count;
    for (size_t i = 0; i < count; i++) {
        rows[i] = (float)guesses[i].token;
        logits[i] = guesses[i].logit;
    }
    moe_trial_expect_host(trial, rows, (moe_result){"row", MOE_F32, shape->tokens, sieve.lots, 0});
    moe_trial_expect_host(trial, logits,
                          (moe_result){"logit", MOE_F32, shape->tokens, sieve.lots, TOLERANCE});
}

void moe_check_sift(const moe_checker *checker, moe_type type, int tokens, int rows, int cols)
{
    const moe_case test = {run_sift,
                           &(sift_case){type, tokens, rows, cols},
                           {.tokens = tokens, .inputs = cols, .sifted = tokens, .width = cols},
                           .bytes = (double)rows * cols / 8};
    moe_check(checker, &test, "sift/%s/%dx%d/t%d", moe_types[type].name, rows, cols, tokens);
}
