/* Cases of dense MLPs and routed experts. */
#include <math.h>
#include <stdio.h>

#include "engine/base/numbers.h"
#include "engine/check/matrices.h"

static const char *const chosen_names[] = {"", "/alike", "/partly", "/elsewhere", "/absent"};
static const char *const manner_names[] = {"", "/shared", "/sorted"};

static moe_mlp *seeded_mlps(moe_trial *trial, const moe_mlp_case *shape, int count)
{
    const int width = shape->width, hidden = shape->hidden;
    const moe_stack gate =
        moe_seeded_stack(trial, shape->gate, hidden, width, shape->layout, count);
    const moe_stack up = moe_seeded_stack(trial, shape->up, hidden, width, shape->layout, count);
    const moe_stack down = moe_for_inexact_inputs(
        trial, moe_seeded_stack(trial, shape->down, width, hidden, shape->layout, count), count);
    moe_mlp *mlps = moe_trial_host(trial, count * sizeof(moe_mlp));
    for (int i = 0; i < count; i++)
        mlps[i] =
            (moe_mlp){moe_matrix_at(&gate, i), moe_matrix_at(&up, i), moe_matrix_at(&down, i)};
    return mlps;
}

static bool is_elsewhere(moe_seed *seed, const moe_mlp_case *shape, int token)
{
    if (shape->chosen == MOE_CHOSEN_PARTLY)
        return token == 1 || !moe_seeded_int(seed, 3);
    return shape->chosen == MOE_CHOSEN_ELSEWHERE;
}

/* A set for each copy. */
static moe_choice *seeded_choices(moe_trial *trial, const moe_mlp_case *shape)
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
    return choices;
}

static void run_sorted(moe_trial *trial, const moe_experts *experts, const moe_choice *on_host,
                       moe_sorting part, float *sum, const float *in)
{
    const int count = part.tokens * part.used;
    const size_t size = count * sizeof(int32_t);
    int32_t *sorted = moe_trial_host(trial, size), *places = moe_trial_host(trial, size);
    int *ends = moe_trial_host(trial, experts->count * sizeof(int));
    for (int expert = 0, place = 0; expert < experts->count; ends[expert++] = place)
        for (int i = 0; i < count; i++)
            if (on_host[i].expert == expert)
                sorted[places[i] = place++] = i;
    part.sorted = moe_trial_input(trial, sorted, size);
    part.places = moe_trial_input(trial, places, size);

    moe_choice_group *groups = moe_trial_host(trial, count * sizeof(*groups));
    for (int expert = 0; expert < experts->count; part.first = ends[expert++]) {
        part.count = ends[expert] - part.first;
        part.group_count = 0;
        for (int left = part.count; left > 0; left -= MOE_GROUP_CHOICES)
            groups[part.group_count++] =
                (moe_choice_group){expert, ends[expert] - left, moe_least(left, MOE_GROUP_CHOICES)};
        part.groups = moe_trial_input(trial, groups, count * sizeof(*groups));
        trial->ops->sorted_experts(trial->device, sum, experts, &part, in);
        part.again = true;
    }
}

static void run_shared(moe_trial *trial, moe_mlp_case shape, const moe_experts *experts,
                       const moe_choice *choices, float *sum, const float *in)
{
    const moe_backend *ops = trial->ops;
    shape.gate = shape.up = shape.down = MOE_Q8_0;
    const moe_mlp *shared = seeded_mlps(trial, &shape, 1);
    const float *gate = shape.gated ? moe_trial_floats(trial, 1, -1, 2) : NULL;
    if (ops->mlp_experts &&
        ops->mlp_experts(trial->device, sum, shared, gate, experts, choices, shape.used, in))
        return;
    ops->mlp(trial->device, sum, shared, gate, in, 1);
    ops->experts(trial->device, sum, experts, choices, shape.used, in, 1);
}

static void run_experts(moe_trial *trial, const moe_mlp_case *shape, float *sum, const float *in)
{
    moe_mlp *views = seeded_mlps(trial, shape, shape->experts);
    for (int i = 0; shape->chosen == MOE_CHOSEN_ABSENT && i < shape->experts; i += 2)
        views[i].gate.data = views[i].up.data = views[i].down.data = NULL;
    const moe_experts experts = {shape->experts, views,
                                 moe_trial_input(trial, views, shape->experts * sizeof(moe_mlp))};
    const size_t count = (size_t)shape->tokens * shape->used;
    const moe_choice *on_host = seeded_choices(trial, shape);
    const moe_choice *choices =
        moe_trial_input(trial, on_host, trial->copies * count * sizeof(moe_choice));
    if (shape->manner == MOE_ROUTED_SHARED)
        run_shared(trial, *shape, &experts, choices, sum, in);
    if (shape->manner == MOE_ROUTED_SORTED)
        run_sorted(trial, &experts, on_host,
                   (moe_sorting){shape->tokens, shape->used, .choices = choices}, sum, in);
    while (shape->manner == MOE_ROUTED_ALONE && moe_trial_round(trial))
        trial->ops->experts(trial->device, sum, &experts, choices + trial->copy * count,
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
    const float *in =
        moe_seeded_inputs(trial, shape->tokens, shape->width, shape->inputs, 256, 0x1p9f);
    (shape->experts ? run_experts : run_dense)(trial, shape, sum, in);

    const moe_type down =
        shape->manner == MOE_ROUTED_SHARED && shape->down < MOE_Q8_0 ? MOE_Q8_0 : shape->down;
    const double tolerance =
        fmax(moe_tolerance_of(down).mlp,
             fmax(moe_tolerance_of(shape->gate).mlp, moe_tolerance_of(shape->up).mlp));
    moe_trial_expect(trial, sum,
                     (moe_result){"sum", MOE_F32, shape->tokens, shape->width, tolerance});
}

void moe_check_mlp(const moe_checker *checker, const moe_mlp_case *shape)
{
    const int width = shape->width, hidden = shape->hidden, used = shape->experts ? shape->used : 1;
    const double each = moe_matrix_bytes(shape->gate, hidden, width) +
                        moe_matrix_bytes(shape->up, hidden, width) +
                        moe_matrix_bytes(shape->down, width, hidden);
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
        snprintf(kind, sizeof(kind), "/%dof%d%s%s", used, shape->experts,
                 chosen_names[shape->chosen], manner_names[shape->manner]);
    else
        snprintf(kind, sizeof(kind), "%s", shape->gated ? "/gated" : "");
    moe_check(checker, &test, "%s/%s+%s+%s/%dx%d/t%d%s%s%s", shape->experts ? "experts" : "mlp",
              moe_types[shape->gate].name, moe_types[shape->up].name, moe_types[shape->down].name,
              width, hidden, shape->tokens, kind, moe_layout_names[shape->layout],
              moe_input_names[shape->inputs]);
}
