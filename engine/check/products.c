/* Cases of lookups and projections. */
#include <stdio.h>

#include "engine/base/numbers.h"
#include "engine/check/matrices.h"

/* lookup */

#define TABLE_ROWS 11

typedef struct lookup_case {
    moe_type type;
    int tokens, cols;
    moe_layout layout;
} lookup_case;

static void run_lookup(moe_trial *trial, const void *argument)
{
    const lookup_case *shape = argument;
    const moe_stack table =
        moe_seeded_stack(trial, shape->type, TABLE_ROWS, shape->cols, shape->layout, 1);
    int32_t *host = moe_trial_host(trial, shape->tokens * sizeof(int32_t));
    for (int i = 0; i < shape->tokens; i++)
        host[i] = i ? moe_seeded_int(&trial->seed, TABLE_ROWS) : TABLE_ROWS - 1;
    const int32_t *ids = moe_trial_input(trial, host, shape->tokens * sizeof(int32_t));
    float *out = moe_trial_output(trial, NULL, sizeof(float) * shape->tokens * shape->cols);

    while (moe_trial_round(trial))
        trial->ops->lookup(trial->device, out, &table.first, ids, shape->tokens);
    moe_trial_expect(trial, out, (moe_result){"out", MOE_F32, shape->tokens, shape->cols, 5e-7});
}

void moe_check_lookup(const moe_checker *checker, moe_type type, int tokens, int cols,
                      moe_layout layout)
{
    const moe_case test = {run_lookup,
                           &(lookup_case){type, tokens, cols, layout},
                           {.tokens = tokens, .inputs = cols},
                           .bytes = moe_matrix_bytes(type, tokens, cols)};
    moe_check(checker, &test, "lookup/%s/%d/t%d%s", moe_types[type].name, cols, tokens,
              moe_layout_names[layout]);
}

/* project */

static int count_matrices(const moe_project_case *shape)
{
    int count = 0;
    while (count < MOE_CASE_MATRICES && shape->matrices[count].rows)
        count++;
    return count;
}

static double project_tolerance(const moe_project_case *shape, moe_type type)
{
    return shape->inputs == MOE_INPUTS_EXACT ? moe_tolerance_of(type).exact
                                             : moe_tolerance_of(type).rounded;
}

static void norm_and_project(moe_trial *trial, const moe_product *products, int count,
                             const float *in, int cols)
{
    const size_t size = cols * sizeof(float);
    moe_norm norm = {.x = in, .eps = 0.01f};
    norm.out = moe_trial_output(trial, NULL, size);
    norm.sum = moe_trial_output(trial, NULL, size);
    norm.gain = moe_trial_floats(trial, cols, 0.5f, 1.5f);
    norm.addend = count % 2 ? moe_trial_floats(trial, cols, -1, 1) : NULL;
    const moe_backend *ops = trial->ops;
    if (!ops->norm_project || !ops->norm_project(trial->device, &norm, products, count)) {
        ops->copy(trial->device, norm.sum, in, size);
        ops->add_norm(trial->device, norm.out, norm.sum, norm.addend, norm.gain, norm.eps, cols, 1);
        ops->project(trial->device, products, count, norm.out, 1);
    }
    moe_trial_expect(trial, norm.sum, (moe_result){"sum", MOE_F32, 1, cols, 0});
    moe_trial_expect(trial, norm.out, (moe_result){"norm", MOE_F32, 1, cols, 2e-6});
}

static void run_project(moe_trial *trial, const void *argument)
{
    const moe_project_case *shape = argument;
    const int count = count_matrices(shape), tokens = shape->tokens;
    moe_stack stacks[MOE_CASE_MATRICES];
    moe_matrix matrices[MOE_CASE_MATRICES];
    moe_product products[MOE_CASE_MATRICES];
    int span = 32;
    for (int i = 0; i < count; i++) {
        const moe_case_matrix *wanted = &shape->matrices[i];
        stacks[i] = moe_seeded_stack(trial, wanted->type, wanted->rows, shape->cols, shape->layout,
                                     trial->copies);
        if (shape->inputs != MOE_INPUTS_EXACT)
            stacks[i] = moe_for_inexact_inputs(trial, stacks[i], trial->copies);
        products[i] = (moe_product){
            &matrices[i], moe_trial_output(trial, NULL, sizeof(float) * tokens * wanted->rows)};
        span = moe_most(span, moe_types[wanted->type].block_values);
    }
    const float *in = moe_seeded_inputs(trial, tokens, shape->cols, shape->inputs, span, 0x1p18f);

    while (moe_trial_round(trial)) {
        for (int i = 0; i < count; i++)
            matrices[i] = moe_matrix_at(&stacks[i], trial->copy);
        if (shape->normed)
            norm_and_project(trial, products, count, in, shape->cols);
        else
            trial->ops->project(trial->device, products, count, in, tokens);
    }
    for (int i = 0; i < count; i++) {
        const moe_type type = shape->matrices[i].type;
        moe_trial_expect(trial, products[i].out,
                         (moe_result){moe_types[type].name, MOE_F32, tokens,
                                      shape->matrices[i].rows, project_tolerance(shape, type)});
    }
}

void moe_check_project(const moe_checker *checker, const moe_project_case *shape)
{
    moe_case test = {
        run_project, shape, {.tokens = shape->tokens, .inputs = shape->cols}, .tensor_cores = true};
    char names[MOE_CASE_MATRICES * 20] = "", *end = names;
    for (int i = 0; i < count_matrices(shape); i++) {
        const moe_case_matrix *matrix = &shape->matrices[i];
        test.bytes += moe_matrix_bytes(matrix->type, matrix->rows, shape->cols);
        test.flops += 2.0 * matrix->rows * shape->cols * shape->tokens;
        end += sprintf(end, "%s%s:%d", i ? "+" : "", moe_types[matrix->type].name, matrix->rows);
    }
    moe_check(checker, &test, "%sproject/%s/%d/t%d%s%s", shape->normed ? "norm_" : "", names,
              shape->cols, shape->tokens, moe_layout_names[shape->layout],
              moe_input_names[shape->inputs]);
}
