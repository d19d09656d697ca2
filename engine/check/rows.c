/* Cases of copies, norms and routing. */
#include <math.h>
#include <string.h>

#include "engine/check/cases.h"
#include "engine/check/trial.h"

/* Sums of floats in another order, and rsqrtf() or expf() to a few units of the last place. */
#define FLOAT_TOLERANCE 2e-6

/* Every kind of copy, in a chain that ends wrong if any of them is lost, short or out of order. */
static void run_copies(moe_trial *trial, const void *argument)
{
    const size_t count = *(const size_t *)argument / sizeof(float), size = count * sizeof(float);
    const moe_backend *ops = trial->ops;
    moe_device *device = trial->device;
    const float *source = moe_trial_host_floats(trial, count, 1, 2);
    const float *placed = ops->place(device, source, size);
    float *pinned = ops->allocate_host(device, 2 * size), *zeros = ops->allocate(device, size);
    float *first = moe_trial_output(trial, NULL, size),
          *second = moe_trial_output(trial, NULL, size);
    if (!placed || !pinned || !zeros)
        moe_trial_fail(trial, "out of memory");

    ops->copy(device, first, placed, size);
    ops->clear(device, first + 1, count / 3 * sizeof(float));
    ops->download(device, pinned, first, size);
    ops->signal(device, MOE_LANE_MAIN, 0);
    ops->copy(device, first, zeros, count / 2 * sizeof(float));
    if (ops->reached(device, 0, true) < 1)
        moe_trial_fail(trial, "waiting failed");
    memcpy(pinned + count, pinned + 1, size - sizeof(float));
    ops->upload(device, second, pinned + count, size);

    /* Out and in again, each lane after the last. */
    float *third = moe_trial_output(trial, NULL, size);
    ops->signal(device, MOE_LANE_MAIN, 0);
    ops->await(device, MOE_LANE_OUT, 0);
    ops->ferry(device, MOE_LANE_OUT, pinned, second, size);
    ops->signal(device, MOE_LANE_OUT, 1);
    ops->await(device, MOE_LANE_IN, 1);
    ops->ferry(device, MOE_LANE_IN, third, pinned, size);
    ops->signal(device, MOE_LANE_IN, MOE_FENCES - 1);
    ops->await(device, MOE_LANE_MAIN, MOE_FENCES - 1);
    moe_trial_expect(trial, third, (moe_result){"ferried", MOE_F32, 1, (int)count, 0});

    moe_trial_expect(trial, first, (moe_result){"copied", MOE_F32, 1, (int)count, 0});
    moe_trial_expect(trial, second, (moe_result){"uploaded", MOE_F32, 1, (int)count, 0});
}

void moe_check_copies(const moe_checker *checker, size_t size)
{
    moe_check(checker, &(moe_case){run_copies, &size, .limits = {.tokens = 1}}, "copies/%zu", size);
}

#define REPLAYS 4
#define REPLAYED 64

static void run_replay(moe_trial *trial, const void *unused)
{
    const size_t size = REPLAYED * sizeof(float);
    const moe_backend *ops = trial->ops;
    moe_device *device = trial->device;
    const float *gain = moe_trial_floats(trial, REPLAYED, 0.5f, 1.5f);
    float *x = moe_trial_output(trial, NULL, size), *out = moe_trial_output(trial, NULL, size);
    float *pinned = ops->allocate_host(device, size);
    float *rows = moe_trial_host_floats(trial, (size_t)REPLAYS * REPLAYED, -1, 1);
    (void)unused;
    if (!pinned)
        moe_trial_fail(trial, "out of memory");
    for (int i = 0; i < REPLAYS; i++) {
        memcpy(pinned, rows + i * REPLAYED, size);
        ops->gather(device, true);
        ops->upload(device, x, pinned, size);
        /* The last differs from the others in one argument. */
        ops->add_norm(device, out, x, NULL, gain, i + 1 < REPLAYS ? 0.5f : 1, REPLAYED, 1);
        ops->download(device, pinned, out, size);
        ops->gather(device, false);
        if (ops->wait(device))
            moe_trial_fail(trial, "waiting failed");
        memcpy(rows + i * REPLAYED, pinned, size);
    }
    moe_trial_expect_host(trial, rows,
                          (moe_result){"out", MOE_F32, REPLAYS, REPLAYED, FLOAT_TOLERANCE});
}

void moe_check_replay(const moe_checker *checker)
{
    moe_check(checker, &(moe_case){run_replay, .limits = {.tokens = 1}}, "replay/%d", REPLAYS);
}

typedef struct norm_case {
    int tokens, width;
    bool added;
} norm_case;

static void run_add_norm(moe_trial *trial, const void *argument)
{
    const norm_case *shape = argument;
    const int tokens = shape->tokens, width = shape->width;
    const size_t count = (size_t)tokens * width, size = count * sizeof(float);
    float *host = moe_trial_host_floats(trial, count, -3, 3);
    for (int i = 0; tokens > 1 && i < width; i++)
        host[i] *= 1e-3f; /* so that eps matters */
    float *x = moe_trial_output(trial, host, size), *out = moe_trial_output(trial, NULL, size);
    const float *addend = shape->added ? moe_trial_floats(trial, count, -1, 1) : NULL;
    const float *gain = moe_trial_floats(trial, width, 0.5f, 1.5f);

    while (moe_trial_round(trial))
        trial->ops->add_norm(trial->device, out, x, addend, gain, 1e-5f, width, tokens);
    moe_trial_expect(trial, x, (moe_result){"x", MOE_F32, tokens, width, 0});
    moe_trial_expect(trial, out, (moe_result){"out", MOE_F32, tokens, width, FLOAT_TOLERANCE});
}

void moe_check_add_norm(const moe_checker *checker, int tokens, int width, bool added)
{
    const moe_case test = {run_add_norm,
                           &(norm_case){tokens, width, added},
                           {.tokens = tokens, .inputs = width},
                           .bytes = (added ? 8.0 : 4.0) * tokens * width};
    moe_check(checker, &test, "add_norm/%d/t%d%s", width, tokens, added ? "/added" : "");
}

typedef struct route_case {
    int tokens, experts, used;
    bool renormalize;
} route_case;

enum {
    ROW_OF_TIES = 1,
    ROW_OF_ZEROS,
    ROW_WITH_NAN,
    ROW_FAR_APART
};

static const float *router_logits(moe_trial *trial, int tokens, int experts)
{
    float *logits = moe_trial_host_floats(trial, (size_t)tokens * experts, -4, 4);
    for (int token = 0; token < tokens; token++) {
        float *row = logits + (size_t)token * experts;
        for (int i = 0; i < experts; i++)
            row[i] = token == ROW_OF_TIES     ? rintf(row[i])
                     : token == ROW_OF_ZEROS  ? row[i] * 0 /* of either sign */
                     : token == ROW_FAR_APART ? row[i] * 50
                                              : row[i];
        if (token == ROW_WITH_NAN)
            row[experts - 1] = NAN;
    }
    return moe_trial_input(trial, logits, sizeof(float) * tokens * experts);
}

static void run_route(moe_trial *trial, const void *argument)
{
    const route_case *shape = argument;
    const int tokens = shape->tokens, used = shape->used;
    const size_t count = (size_t)tokens * used;
    const float *logits = router_logits(trial, tokens, shape->experts);
    moe_choice *out = moe_trial_output(trial, NULL, count * sizeof(moe_choice));
    while (moe_trial_round(trial))
        trial->ops->route(trial->device, out, logits, shape->experts, used, shape->renormalize,
                          tokens);

    const moe_choice *choices = moe_trial_fetch(trial, out, count * sizeof(moe_choice));
    float *owners = moe_trial_host(trial, 3 * count * sizeof(float));
    float *experts = owners + count, *weights = experts + count;
    for (size_t i = 0; i < count; i++) {
        /* Beside a NaN, any expert that exists will do. */
        const int expert = choices[i].expert;
        const bool free = i / used == ROW_WITH_NAN && expert >= 0 && expert < shape->experts;
        owners[i] = (float)choices[i].token;
        experts[i] = free ? 0 : (float)expert;
        weights[i] = choices[i].weight;
    }
    moe_trial_expect_host(trial, owners, (moe_result){"token", MOE_F32, tokens, used, 0});
    moe_trial_expect_host(trial, experts, (moe_result){"expert", MOE_F32, tokens, used, 0});
    moe_trial_expect_host(trial, weights,
                          (moe_result){"weight", MOE_F32, tokens, used, FLOAT_TOLERANCE});
}

void moe_check_route(const moe_checker *checker, int tokens, int experts, int used,
                     bool renormalize)
{
    const moe_case test = {run_route,
                           &(route_case){tokens, experts, used, renormalize},
                           {.tokens = tokens, .experts = experts, .used = used},
                           .bytes = 4.0 * tokens * experts};
    moe_check(checker, &test, "route/%dof%d/t%d%s", used, experts, tokens,
              renormalize ? "/renormalized" : "");
}
