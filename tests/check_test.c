/*
 * The cases of `moectl check`, with the CPU's best tier standing in for a GPU. It must pass them,
 * and fail once one of its operations has a small fault of a kind that kernels do have.
 */
#include "engine/base/str.h"
#include "engine/check/trial.h"
#include "kernels/cpu/cpu.h"
#include "tests/support/checks.h"

static const moe_backend *sound;
static moe_backend planted;
static const moe_backend *wrong;

static moe_device *open_stand_in(const moe_gpu_options *options, const moe_limits *limits,
                                 moe_gpu_error *err)
{
    (void)options;
    (void)err;
    moe_device *device = moe_cpu_open(&(moe_cpu_options){moe_cpu_best_tier(), 1, 1}, limits);
    sound = device->ops;
    planted = *sound;
#define PLANT(op) planted.op = wrong && wrong->op ? wrong->op : sound->op
    PLANT(upload);
    PLANT(lookup);
    PLANT(add_norm);
    PLANT(route);
    PLANT(project);
    PLANT(mlp);
    PLANT(experts);
    PLANT(attention);
    PLANT(deltanet);
    device->ops = &planted;
    return device;
}

typedef struct tally {
    const char *prefix;
    int passed, failed;
} tally;

static bool wanted(void *context, const char *name)
{
    const tally *so_far = context;
    return moe_starts_with(name, so_far->prefix) && !so_far->failed;
}

static void count(void *context, const moe_outcome *outcome)
{
    tally *so_far = context;
    ++*(outcome->passed ? &so_far->passed : &so_far->failed);
    if (isnan(outcome->error))
        fail_msg("%s did not run: %s", outcome->name, outcome->detail);
    if (!outcome->passed && !wrong)
        print_error("%s: %g of %g: %s\n", outcome->name, outcome->error, outcome->tolerance,
                    outcome->detail);
}

static tally run_cases(const char *prefix)
{
    tally result = {.prefix = prefix};
    moe_check_small(&(moe_checker){.library = &(moe_gpu_library){.open = open_stand_in},
                                   .gpu = {"GPU-0", .variants.without = MOE_TENSOR_VARIANTS},
                                   .threads = 1,
                                   .wanted = wanted,
                                   .report = count,
                                   .context = &result});
    return result;
}

TEST(sound_kernels_pass)
{
    wrong = NULL;
    const tally result = run_cases("");
    assert_int_equal(result.failed, 0);
    assert_true(result.passed > 200);
}

/* Each of these runs the sound operation, a little wrongly. */

static void lookup_unscaled(moe_device *device, float *out, const moe_matrix *table,
                            const int32_t *ids, int count)
{
    moe_matrix unscaled = *table;
    unscaled.scale = 1;
    sound->lookup(device, out, &unscaled, ids, count);
}

static void norm_without_eps(moe_device *device, float *out, float *x, const float *addend,
                             const float *gain, float eps, int width, int tokens)
{
    (void)eps;
    sound->add_norm(device, out, x, addend, gain, 0, width, tokens);
}

static void norm_past_the_end(moe_device *device, float *out, float *x, const float *addend,
                              const float *gain, float eps, int width, int tokens)
{
    sound->add_norm(device, out, x, addend, gain, eps, width, tokens);
    out[(size_t)width * tokens] = 0;
}

static void project_one_bit_wrong(moe_device *device, const moe_product *products, int count,
                                  const float *in, int tokens)
{
    /* The highest bit but one of a row's 22nd byte, which is part of a weight in every type. */
    ((uint8_t *)products->matrix->data)[21] ^= 0x40;
    sound->project(device, products, count, in, tokens);
}

static void project_a_little_large(moe_device *device, const moe_product *products, int count,
                                   const float *in, int tokens)
{
    sound->project(device, products, count, in, tokens);
    for (int i = 0; i < tokens * products->matrix->rows; i++)
        products->out[i] *= 128 / 127.0f;
}

static void mlp_without_last_row(moe_device *device, float *sum, const moe_mlp *mlp,
                                 const float *gates, const float *in, int tokens)
{
    const size_t row = (size_t)(mlp->up.rows - 1) * mlp->up.stride;
    memset((uint8_t *)mlp->up.data + row, 0, moe_row_bytes(mlp->up.type, mlp->up.cols));
    sound->mlp(device, sum, mlp, gates, in, tokens);
}

static void experts_without_last_choice(moe_device *device, float *sum, const moe_experts *experts,
                                        const moe_choice *choices, int used, const float *in,
                                        int tokens)
{
    ((moe_choice *)choices)[tokens * used - 1].expert = -1;
    sound->experts(device, sum, experts, choices, used, in, tokens);
}

static void route_to_higher_of_ties(moe_device *device, moe_choice *choices, const float *logits,
                                    int experts, int used, bool renormalize, int tokens)
{
    for (int token = 0; token < tokens; token++) {
        float *last = (float *)logits + (token + 1) * experts - 1;
        *last = nextafterf(*last, INFINITY);
    }
    sound->route(device, choices, logits, experts, used, renormalize, tokens);
}

static void attend_one_turn_short(moe_device *device, const moe_attention *layer,
                                  const moe_step *step)
{
    float *last = (float *)layer->turns + step->tokens * layer->rotary - 2;
    last[0] = 1;
    last[1] = 0;
    sound->attention(device, layer, step);
}

/* Reads another row in place of the oldest value, and leaves the pages as they should be. */
static void attend_to_a_wrong_value(moe_device *device, const moe_attention *layer,
                                    const moe_step *step)
{
    const size_t bytes = moe_row_bytes(layer->value_type, layer->head_size);
    uint8_t kept[2 * MOE_MAX_HEAD];
    uint8_t *row = layer->value_pages + bytes * step->pages[0] * layer->kv_heads * MOE_PAGE_TOKENS;
    if (step->runs->past < 2) {
        sound->attention(device, layer, step);
        return;
    }
    memcpy(kept, row, bytes);
    memcpy(row, row + bytes, bytes);
    sound->attention(device, layer, step);
    memcpy(row, kept, bytes);
}

static void deltanet_saving_early(moe_device *device, const moe_deltanet *layer,
                                  const moe_step *step)
{
    if (step->runs->saves && step->saves->after > 1)
        ((moe_save *)step->saves)->after--;
    sound->deltanet(device, layer, step);
}

static void deltanet_from_old_state(moe_device *device, const moe_deltanet *layer,
                                    const moe_step *step)
{
    ((moe_run *)step->runs)->past++;
    sound->deltanet(device, layer, step);
}

static void copy_one_value_short(moe_device *device, void *to, const void *from, size_t size)
{
    sound->upload(device, to, from, size - sizeof(float));
}

typedef struct fault {
    const char *name, *cases;
    moe_backend ops; /* the one that is wrong */
} fault;

#define FAULT(op, function, prefix)                                                    \
    {                                                                                  \
        .name = #function " in " prefix, .cases = (prefix), .ops = {.op = (function) } \
    }

static const fault faults[] = {
    FAULT(upload, copy_one_value_short, "copies/"),
    FAULT(lookup, lookup_unscaled, "lookup/"),
    FAULT(add_norm, norm_without_eps, "add_norm/"),
    FAULT(add_norm, norm_past_the_end, "add_norm/"),
    FAULT(route, route_to_higher_of_ties, "route/"),
    FAULT(project, project_one_bit_wrong, "project/Q8_0:9/2048/t1"),
    FAULT(project, project_one_bit_wrong, "project/Q4_K:21/256/t259"),
    FAULT(project, project_one_bit_wrong, "project/Q6_K:21/256/t259"),
    FAULT(project, project_a_little_large, "project/Q4_0"),
    FAULT(project, project_a_little_large, "project/BF16"),
    FAULT(mlp, mlp_without_last_row, "mlp/Q4_K+Q4_K+Q4_K"),
    FAULT(mlp, mlp_without_last_row, "mlp/F16"),
    FAULT(experts, experts_without_last_choice, "experts/Q8_0+Q8_0+Q8_0/64x32/t1/8of256"),
    FAULT(experts, experts_without_last_choice, "model/quantized/gpu"),
    FAULT(attention, attend_one_turn_short, "attention/Q8_0+Q8_0"),
    FAULT(attention, attend_one_turn_short, "model/F32/cpu-experts"),
    FAULT(attention, attend_to_a_wrong_value, "attention/Q8_0+Q8_0"),
    FAULT(attention, attend_to_a_wrong_value, "attention/F16+F16/8:1x256/t1/"),
    FAULT(attention, attend_one_turn_short, "attention/TBQP3+TBQ3"),
    FAULT(attention, attend_to_a_wrong_value, "attention/TBQ4+TBQ4"),
    FAULT(deltanet, deltanet_saving_early, "deltanet/"),
    FAULT(deltanet, deltanet_from_old_state, "deltanet/"),
};

static void fault_is_caught(void **state)
{
    const fault *each = *state;
    wrong = &each->ops;
    assert_int_equal(run_cases(each->cases).failed, 1);
}

TEST(difference_is_as_defined)
{
    float found[64], expected[64];
    int where;
    for (int i = 0; i < 64; i++)
        found[i] = expected[i] = i % 2 ? 4 : -4;
    assert_true(moe_difference(found, expected, 64, &where) == 0);
    found[40] = 0;
    assert_near(moe_difference(found, expected, 64, &where), sqrt(1 / 32.0), 1e-12);
    assert_int_equal(where, 40);
    found[3] = NAN;
    assert_true(isinf(moe_difference(found, expected, 64, &where)));
    assert_true(isinf(moe_difference(expected, found, 64, &where)));
    assert_int_equal(where, 3);
    assert_true(isinf(moe_difference(expected, (float[64]){0}, 64, &where)));
}

int main(void)
{
    struct CMUnitTest tests[2 + MOE_COUNT(faults)] = {cmocka_unit_test(difference_is_as_defined),
                                                      cmocka_unit_test(sound_kernels_pass)};
    for (int i = 0; i < MOE_COUNT(faults); i++)
        tests[2 + i] = (struct CMUnitTest){faults[i].name, fault_is_caught,
                                           .initial_state = (void *)&faults[i]};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
