/* Cases of a vision tower's operations. */
#include <math.h>

#include "engine/check/cases.h"
#include "engine/check/trial.h"

#define FLOAT_TOLERANCE 5e-6
/* A key or a value that lies between two halves may be rounded either way. */
#define HALF_TOLERANCE 5e-4

typedef struct rows_case {
    int tokens, width;
} rows_case;

static void run_rows(moe_trial *trial, const void *argument)
{
    static const char *const names[] = {"straight", "tanh", "erf"};
    const rows_case *shape = argument;
    const int tokens = shape->tokens, width = shape->width;
    const size_t count = (size_t)tokens * width, size = count * sizeof(float);
    moe_layer_norm norm = {.eps = 0.1f, .width = width};
    norm.x = moe_trial_output(trial, moe_trial_host_floats(trial, count, -2, 4), size);
    norm.addend = moe_trial_floats(trial, count, -1, 1);
    norm.addend_bias = moe_trial_floats(trial, width, -1, 1);
    trial->ops->layer_norm(trial->device, &norm, tokens);
    moe_trial_expect(trial, norm.x, (moe_result){"x", MOE_F32, tokens, width, 0});

    norm.addend = norm.addend_bias = NULL;
    norm.gain = moe_trial_floats(trial, width, 1, 3);
    norm.bias = moe_trial_floats(trial, width, -1, 1);
    for (moe_curve curve = MOE_STRAIGHT; curve <= MOE_GELU_ERF; curve++) {
        norm.out = moe_trial_output(trial, NULL, size);
        trial->ops->layer_norm(trial->device, &norm, tokens);
        trial->ops->activate(trial->device, norm.out, norm.bias, curve, width, tokens);
        moe_trial_expect(trial, norm.out,
                         (moe_result){names[curve], MOE_F32, tokens, width, FLOAT_TOLERANCE});
    }
}

void moe_check_tower_rows(const moe_checker *checker, int tokens, int width)
{
    const moe_case test = {run_rows, &(rows_case){tokens, width},
                           .limits = {.tokens = tokens, .inputs = width}};
    moe_check(checker, &test, "tower_rows/%d/t%d", width, tokens);
}

/* Both operations take the patches in two parts. */
static void run_patches(moe_trial *trial, const void *argument)
{
    moe_patches p = *(const moe_patches *)argument;
    const size_t width = (size_t)p.heads * p.head_size, stored = moe_patch_at(&p, p.heads, 0);
    const int split = p.count / 3;
    const float *in = moe_trial_floats(trial, 3 * width * p.count, -2, 2);
    float *out = moe_trial_output(trial, NULL, width * p.count * sizeof(float));
    p.bias = moe_trial_floats(trial, 3 * width, -1, 1);
    p.turns = moe_trial_floats(trial, (size_t)p.count * p.head_size, -1, 1);
    p.queries = moe_trial_output(trial, NULL, stored * sizeof(float));
    p.keys = moe_trial_output(trial, NULL, stored * sizeof(uint16_t));
    p.values = moe_trial_output(trial, NULL, stored * sizeof(uint16_t));

    while (moe_trial_round(trial)) {
        trial->ops->store_patches(trial->device, &p, in, 0, split);
        trial->ops->store_patches(trial->device, &p, in + 3 * width * split, split,
                                  p.count - split);
        trial->ops->attend_patches(trial->device, &p, out, 0, split);
        trial->ops->attend_patches(trial->device, &p, out + width * split, split, p.count - split);
    }
    moe_trial_expect(trial, out, (moe_result){"out", MOE_F32, p.count, (int)width, HALF_TOLERANCE});
}

void moe_check_patches(const moe_checker *checker, int heads, int head_size, int count)
{
    const moe_case test = {run_patches,
                           &(moe_patches){heads, head_size, .count = count},
                           {.tokens = count, .inputs = heads * head_size},
                           .flops = 4.0 * count * count * heads * head_size};
    moe_check(checker, &test, "patches/%dx%d/t%d", heads, head_size, count);
}
