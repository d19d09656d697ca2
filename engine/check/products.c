/* Cases of the operations that read matrices. */
#include <math.h>
#include <stdio.h>
#include <string.h>

#include "engine/check/cases.h"
#include "engine/check/trial.h"

/*
 * A tolerance is at least three times the RMS of the rounding that a sound kernel may add, relative
 * to its output. Summing in floats adds 1e-6, rounding to F16 2e-4 and to BF16 1.7e-3. Rounding to
 * 8 bits adds 5e-3, and 1e-2 for an MLP's hidden values, which have a long tail; where those are
 * rounded by 256 at a time, as K types allow, 2e-2.
 */
static const struct {
    double exact, rounded, mlp;
} tolerances[MOE_WEIGHT_TYPES] = {
    [MOE_F32] = {1e-5, 1e-5, 2e-5},    [MOE_F16] = {1e-5, 1e-3, 2e-3},
    [MOE_BF16] = {1e-5, 6e-3, 1e-2},   [MOE_Q8_0] = {1.5e-3, 2e-2, 4e-2},
    [MOE_Q4_0] = {1.5e-3, 2e-2, 4e-2}, [MOE_Q4_K] = {1.5e-3, 2e-2, 6e-2},
    [MOE_Q5_K] = {1.5e-3, 2e-2, 6e-2}, [MOE_Q6_K] = {1.5e-3, 2e-2, 6e-2},
};

static const char *const layout_names[] = {"", "/padded", "/even", "/odd"};
static const char *const input_names[] = {"", "/rounded", "/extreme"};
static const char *const chosen_names[] = {"", "/alike", "/partly", "/elsewhere"};

/* Matrices of one shape, each `step` bytes after the last. */
typedef struct stack {
    moe_matrix first;
    size_t step;
} stack;

static moe_matrix matrix_at(const stack *matrices, int index)
{
    moe_matrix matrix = matrices->first;
    matrix.data += index * matrices->step;
    if (matrix.scale != 1 && index % 2)
        matrix.scale *= 1.5f;
    return matrix;
}

static size_t misalignment(moe_type type, moe_layout layout)
{
    return (size_t[]){0, 48, type == MOE_F32 ? 4 : 2, 3}[layout];
}

/* Inputs of size 1 give outputs of size 1. What lies between rows is NaN. */
static stack seeded_stack(moe_trial *trial, moe_type type, int rows, int cols, moe_layout layout,
                          int count)
{
    const size_t skew = misalignment(type, layout), row_bytes = moe_row_bytes(type, cols);
    const size_t stride = row_bytes + skew, step = rows * stride;
    const int distinct = trial->timed ? 1 : count;
    const float scale = layout == MOE_LAID_PACKED ? 1 : 0.75f;

    uint8_t *host = moe_trial_host(trial, distinct * step);
    for (size_t row = 0; row < (size_t)distinct * rows; row++) {
        memset(host + row * stride, 0xff, skew);
        moe_seeded_row(&trial->seed, type, host + row * stride + skew, cols,
                       1 / sqrtf((float)cols));
    }
    const uint8_t *data = moe_trial_repeated(trial, host, distinct * step, step, count / distinct);
    return (stack){{type, rows, cols, data + skew, stride, .scale = scale}, step};
}

/*
 * For K types the CPU rounds inputs by 256 at a time, and would add more error than the GPU that it
 * judges. So where inputs are not exact, it is given the same weights as floats.
 */
static stack for_inexact_inputs(moe_trial *trial, stack matrices, int count)
{
    const moe_matrix *from = &matrices.first;
    if (trial->library || moe_types[from->type].block_values <= 32)
        return matrices;
    const size_t rows = (size_t)count * from->rows, stride = from->cols * sizeof(float);
    float *floats = moe_trial_host(trial, rows * stride);
    for (size_t row = 0; row < rows; row++)
        moe_decode_row(from->type, floats + row * from->cols, from->data + row * from->stride,
                       from->cols);
    return (stack){
        {MOE_F32, from->rows, from->cols, (uint8_t *)floats, stride, .scale = from->scale},
        from->rows * stride};
}

/*
 * Whole numbers up to 127, which each 32 reach, times a power of 2 that lasts for `span`. All but
 * the peak fall a hair short, which rounding makes good and cutting off does not.
 */
static void exact_row(moe_seed *seed, float *row, int cols, int span)
{
    float unit = 0;
    for (int first = 0; first < cols; first += 32) {
        const int count = cols - first < 32 ? cols - first : 32;
        if (first % span == 0)
            unit = 0x1p-7f * (float)(1 << moe_seeded_int(seed, 2));
        for (int i = 0; i < count; i++)
            row[first + i] = unit * (float)(moe_seeded_int(seed, 255) - 127) * (1 - 0x1p-21f);
        float *peak = &row[first + moe_seeded_int(seed, count)];
        *peak = copysignf(127 * unit, *peak);
    }
}

static void rounded_row(moe_seed *seed, float *row, int cols, float size)
{
    float peak = 0;
    for (int i = 0; i < cols; i++) {
        peak = i % 32 ? peak : size * moe_seeded_float(seed, 1, 2);
        row[i] = moe_seeded_float(seed, -peak, peak);
    }
}

static const float *seeded_inputs(moe_trial *trial, int tokens, int cols, moe_inputs kind, int span,
                                  float largest)
{
    const size_t size = sizeof(float) * tokens * cols;
    float *host = moe_trial_host(trial, size);
    for (int token = 0; token < tokens; token++) {
        float *row = host + (size_t)token * cols;
        const int extreme = kind == MOE_INPUTS_EXTREME && token < 5 ? token : 0;
        if (kind == MOE_INPUTS_EXACT)
            exact_row(&trial->seed, row, cols, span);
        else
            rounded_row(&trial->seed, row, cols, (float[]){1, 0, 0x1p-18f, largest, 1}[extreme]);
        if (extreme == 4)
            row[cols / 2] = NAN;
    }
    return moe_trial_input(trial, host, size);
}

static double matrix_bytes(moe_type type, int rows, int cols)
{
    return (double)rows * (double)moe_row_bytes(type, cols);
}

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
    const stack table = seeded_stack(trial, shape->type, TABLE_ROWS, shape->cols, shape->layout, 1);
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
                           .bytes = matrix_bytes(type, tokens, cols)};
    moe_check(checker, &test, "lookup/%s/%d/t%d%s", moe_types[type].name, cols, tokens,
              layout_names[layout]);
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
    return shape->inputs == MOE_INPUTS_EXACT ? tolerances[type].exact : tolerances[type].rounded;
}

static void run_project(moe_trial *trial, const void *argument)
{
    const moe_project_case *shape = argument;
    const int count = count_matrices(shape), tokens = shape->tokens;
    stack stacks[MOE_CASE_MATRICES];
    moe_matrix matrices[MOE_CASE_MATRICES];
    moe_product products[MOE_CASE_MATRICES];
    int span = 32;
    for (int i = 0; i < count; i++) {
        const moe_case_matrix *wanted = &shape->matrices[i];
        stacks[i] = seeded_stack(trial, wanted->type, wanted->rows, shape->cols, shape->layout,
                                 trial->copies);
        if (shape->inputs != MOE_INPUTS_EXACT)
            stacks[i] = for_inexact_inputs(trial, stacks[i], trial->copies);
        products[i] = (moe_product){
            &matrices[i], moe_trial_output(trial, NULL, sizeof(float) * tokens * wanted->rows)};
        if (moe_types[wanted->type].block_values > span)
            span = moe_types[wanted->type].block_values;
    }
    const float *in = seeded_inputs(trial, tokens, shape->cols, shape->inputs, span, 0x1p18f);

    while (moe_trial_round(trial)) {
        for (int i = 0; i < count; i++)
            matrices[i] = matrix_at(&stacks[i], trial->copy);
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
        test.bytes += matrix_bytes(matrix->type, matrix->rows, shape->cols);
        test.flops += 2.0 * matrix->rows * shape->cols * shape->tokens;
        end += sprintf(end, "%s%s:%d", i ? "+" : "", moe_types[matrix->type].name, matrix->rows);
    }
    moe_check(checker, &test, "project/%s/%d/t%d%s%s", names, shape->cols, shape->tokens,
              layout_names[shape->layout], input_names[shape->inputs]);
}

/* mlp and experts */

static moe_mlp *seeded_mlps(moe_trial *trial, const moe_mlp_case *shape, int count)
{
    const int width = shape->width, hidden = shape->hidden;
    const stack gate = seeded_stack(trial, shape->gate, hidden, width, shape->layout, count);
    const stack up = seeded_stack(trial, shape->up, hidden, width, shape->layout, count);
    const stack down = for_inexact_inputs(
        trial, seeded_stack(trial, shape->down, width, hidden, shape->layout, count), count);
    moe_mlp *mlps = moe_trial_host(trial, count * sizeof(moe_mlp));
    for (int i = 0; i < count; i++)
        mlps[i] = (moe_mlp){matrix_at(&gate, i), matrix_at(&up, i), matrix_at(&down, i)};
    return mlps;
}

static bool is_elsewhere(moe_seed *seed, const moe_mlp_case *shape, int token)
{
    if (shape->chosen == MOE_CHOSEN_PARTLY)
        return token == 1 || !moe_seeded_int(seed, 3);
    return shape->chosen == MOE_CHOSEN_ELSEWHERE;
}

/* A set for each copy. */
static const moe_choice *seeded_choices(moe_trial *trial, const moe_mlp_case *shape)
{
    const size_t rows = (size_t)trial->copies * shape->tokens;
    moe_choice *choices = moe_trial_host(trial, rows * shape->used * sizeof(moe_choice));
    int *order = moe_trial_host(trial, shape->experts * sizeof(int));
    for (int i = 0; i < shape->experts; i++)
        order[i] = shape->experts - 1 - i;

    for (size_t row = 0; row < rows; row++) {
        const int token = (int)(row % shape->tokens);
        for (int i = 0; i < shape->used; i++) {
            const int among = shape->chosen == MOE_CHOSEN_ALIKE ? shape->used : shape->experts;
            const int drawn = i + moe_seeded_int(&trial->seed, among - i), expert = order[drawn];
            order[drawn] = order[i];
            order[i] = expert;
            const float weight = moe_seeded_float(&trial->seed, 0.25f, 1);
            choices[row * shape->used + i] =
                (moe_choice){token, is_elsewhere(&trial->seed, shape, token) ? -1 : expert, weight};
        }
    }
    return moe_trial_input(trial, choices, rows * shape->used * sizeof(moe_choice));
}

static void run_experts(moe_trial *trial, const moe_mlp_case *shape, float *sum, const float *in)
{
    const moe_mlp *views = seeded_mlps(trial, shape, shape->experts);
    const moe_experts experts = {shape->experts, views,
                                 moe_trial_input(trial, views, shape->experts * sizeof(moe_mlp))};
    const moe_choice *choices = seeded_choices(trial, shape);
    while (moe_trial_round(trial))
        trial->ops->experts(trial->device, sum, &experts,
                            choices + (size_t)trial->copy * shape->tokens * shape->used,
                            shape->used, in, shape->tokens);
}

static void run_dense(moe_trial *trial, const moe_mlp_case *shape, float *sum, const float *in)
{
    const moe_mlp *mlps = seeded_mlps(trial, shape, trial->copies);
    const float *gates = shape->gated ? moe_trial_floats(trial, shape->tokens, -1, 2) : NULL;
    while (moe_trial_round(trial))
        trial->ops->mlp(trial->device, sum, &mlps[trial->copy], gates, in, shape->tokens);
}

static void run_mlp(moe_trial *trial, const void *argument)
{
    const moe_mlp_case *shape = argument;
    const size_t values = (size_t)shape->tokens * shape->width;
    float *sum = moe_trial_output(trial, moe_trial_host_floats(trial, values, -0.4f, 0.4f),
                                  values * sizeof(float));
    /* The largest inputs give hidden values of about 2^18. */
    const float *in = seeded_inputs(trial, shape->tokens, shape->width, shape->inputs, 256, 0x1p9f);
    (shape->experts ? run_experts : run_dense)(trial, shape, sum, in);

    const double tolerance = fmax(tolerances[shape->down].mlp,
                                  fmax(tolerances[shape->gate].mlp, tolerances[shape->up].mlp));
    moe_trial_expect(trial, sum,
                     (moe_result){"sum", MOE_F32, shape->tokens, shape->width, tolerance});
}

void moe_check_mlp(const moe_checker *checker, const moe_mlp_case *shape)
{
    const int width = shape->width, hidden = shape->hidden, used = shape->experts ? shape->used : 1;
    const double each = matrix_bytes(shape->gate, hidden, width) +
                        matrix_bytes(shape->up, hidden, width) +
                        matrix_bytes(shape->down, width, hidden);
    const double all = shape->experts,
                 read = all ? all * (1 - pow(1 - used / all, shape->tokens)) : 1;
    const moe_limits limits = {.tokens = shape->tokens,
                               .inputs = width,
                               .hidden = used * hidden,
                               .experts = shape->experts,
                               .used = shape->used,
                               .width = width};
    const moe_case test = {run_mlp,     shape,
                           limits,      .tensor_cores = true,
                           read * each, 6.0 * width * hidden * used * shape->tokens};

    char kind[48];
    if (shape->experts)
        snprintf(kind, sizeof(kind), "/%dof%d%s", used, shape->experts,
                 chosen_names[shape->chosen]);
    else
        snprintf(kind, sizeof(kind), "%s", shape->gated ? "/gated" : "");
    moe_check(checker, &test, "%s/%s+%s+%s/%dx%d/t%d%s%s%s", shape->experts ? "experts" : "mlp",
              moe_types[shape->gate].name, moe_types[shape->up].name, moe_types[shape->down].name,
              width, hidden, shape->tokens, kind, layout_names[shape->layout],
              input_names[shape->inputs]);
}
