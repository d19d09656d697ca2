/* Cases of Gated DeltaNet. A second step goes on from each state, and one is compared itself. */
#include <stdio.h>

#include "engine/base/numbers.h"
#include "engine/check/cases.h"
#include "engine/check/trial.h"

/* All is in floats, but an output can be a small difference that its norm then magnifies. */
#define TOLERANCE 1e-4

#define SAVES_A_RUN 2
#define MOST_SLOTS (MOE_CASE_RUNS * (1 + SAVES_A_RUN))

/* Slot 0 is nobody's. */
typedef struct schedule {
    moe_step step;
    moe_run runs[MOST_SLOTS];
    moe_save saves[MOST_SLOTS];
    int save_count, drafts;
} schedule;

static moe_run *add_run(schedule *plan, int count, int past, int slot)
{
    moe_step *step = &plan->step;
    moe_run *run = &plan->runs[step->run_count++];
    *run = (moe_run){step->tokens, count, past, 0, slot, .first_save = plan->save_count};
    step->tokens += count;
    step->longest_run = moe_most(step->longest_run, count);
    step->longest_context = moe_most(step->longest_context, past + count);
    return run;
}

/* Returns the number of slots. A state is saved early, inside a run, and at its very end. */
static int plan_steps(schedule steps[2], const moe_deltanet_case *shape)
{
    int slots = 1;
    for (int i = 0; i < MOE_CASE_RUNS && shape->counts[i]; i++) {
        const int count = shape->counts[i];
        moe_run *run = add_run(&steps[0], count, 0, slots);
        moe_run *next = add_run(&steps[1], count > 3 ? 4 + i % 2 : count, count, slots++);
        next->first_draft = steps[1].drafts;
        steps[1].drafts += next->drafts = shape->drafts ? next->count - 1 : 0;

        const int afters[SAVES_A_RUN] = {i % 2 ? 1 : count / 3, i % 2 ? count - 1 : count};
        for (int j = 0; shape->saves && j < SAVES_A_RUN; j++) {
            if (afters[j] <= (j ? afters[0] : 0))
                continue;
            run->saves++;
            steps[0].saves[steps[0].save_count++] = (moe_save){afters[j], slots};
            add_run(&steps[1], 1, afters[j], slots++);
        }
    }
    return slots;
}

static size_t channels_of(const moe_deltanet_case *shape)
{
    return moe_deltanet_channels(shape->key_heads, shape->value_heads, shape->head_size);
}

static size_t state_floats(const moe_deltanet_case *shape)
{
    return moe_deltanet_state(shape->key_heads, shape->value_heads, shape->head_size,
                              shape->conv_taps);
}

/*
 * Keys lean towards their queries. A first token's output is a multiple of the product of the two,
 * and where that nearly cancels, no sound kernel agrees with another.
 */
static float *seeded_channels(moe_trial *trial, const moe_deltanet_case *shape, int rows,
                              float peak)
{
    const size_t channels = channels_of(shape), keys = (size_t)shape->key_heads * shape->head_size;
    float *values = moe_trial_host_floats(trial, rows * channels, -peak, peak);
    for (float *row = values; row < values + rows * channels; row += channels)
        for (size_t i = 0; i < keys; i++)
            row[keys + i] = row[i] + row[keys + i] / 2;
    return values;
}

static void run_step(moe_trial *trial, const moe_deltanet_case *shape, moe_deltanet layer,
                     schedule *plan, size_t copy_floats, const char *name)
{
    moe_step step = plan->step;
    const size_t heads = (size_t)step.tokens * shape->value_heads, size = shape->head_size;
    /* What is timed is a sequence under way. */
    for (int i = 0; trial->timed && i < step.run_count; i++)
        plan->runs[i].past = 1;
    step.longest_context += trial->timed;
    step.runs = moe_trial_input(trial, plan->runs, step.run_count * sizeof(moe_run));
    step.saves = moe_trial_input(trial, plan->saves, plan->save_count * sizeof(moe_save));
    const size_t channels = channels_of(shape);
    float *mixed = seeded_channels(trial, shape, step.tokens, 2);
    for (size_t i = 0; step.tokens > 1 && i < channels; i++)
        mixed[i] *= 1e-3f; /* so that eps matters */
    layer.mixed = moe_trial_input(trial, mixed, step.tokens * channels * sizeof(float));
    layer.gates = moe_trial_floats(trial, heads * size, -3, 3);
    layer.beta = moe_trial_floats(trial, heads, -3, 3);
    float *alpha = moe_trial_host_floats(trial, heads, -3, 3);
    alpha[heads / 2] = 100; /* whose exponential is no float */
    layer.alpha = moe_trial_input(trial, alpha, heads * sizeof(float));
    layer.out = moe_trial_output(trial, NULL, heads * size * sizeof(float));

    float *states = layer.states;
    while (moe_trial_round(trial)) {
        layer.states = states + trial->copy * copy_floats;
        trial->ops->deltanet(trial->device, &layer, &step);
    }
    moe_trial_expect(
        trial, layer.out,
        (moe_result){name, MOE_F32, step.tokens, shape->value_heads * (int)size, TOLERANCE});
}

/* Accepts all of the first run's drafts but one, then none, then all, and so on in turn. */
static void accept_drafts(moe_trial *trial, const moe_deltanet_case *shape, moe_deltanet layer,
                          const schedule *drafted)
{
    schedule replay = {0};
    for (const moe_run *run = drafted->runs; run < drafted->runs + drafted->step.run_count; run++)
        if (run->drafts) {
            const int rejected = (int[]){1, run->drafts, 0}[replay.step.run_count % 3];
            add_run(&replay, run->drafts, run->past + 1, run->slot)->drafts = rejected;
        }
    moe_step step = replay.step;
    step.runs = moe_trial_input(trial, replay.runs, step.run_count * sizeof(moe_run));
    layer.mixed = layer.journal.mixed;
    layer.alpha = layer.journal.alpha;
    layer.beta = layer.journal.beta;
    trial->ops->deltanet(trial->device, &layer, &step);
    for (const moe_run *run = replay.runs; run < replay.runs + step.run_count; run++)
        moe_trial_expect(
            trial, layer.states + run->slot * state_floats(shape),
            (moe_result){"accepted state", MOE_F32, 1, (int)state_floats(shape), TOLERANCE});
}

static void run_deltanet(moe_trial *trial, const void *argument)
{
    const moe_deltanet_case *shape = argument;
    schedule steps[2] = {0};
    const size_t floats = plan_steps(steps, shape) * state_floats(shape);
    moe_deltanet layer = {shape->key_heads, shape->value_heads,   shape->head_size,
                          shape->conv_taps, shape->grouped_heads, .eps = 1e-6f};
    layer.conv = moe_trial_input(trial, seeded_channels(trial, shape, shape->conv_taps, 1),
                                 sizeof(float) * shape->conv_taps * channels_of(shape));
    layer.decay = moe_trial_floats(trial, shape->value_heads, -0.1f, -0.005f);
    layer.dt_bias = moe_trial_floats(trial, shape->value_heads, -1, 1);
    layer.gain = moe_trial_floats(trial, shape->head_size, 0.5f, 1.5f);
    layer.states = moe_trial_output(trial, NULL, trial->copies * floats * sizeof(float));

    const size_t noted = steps[1].drafts * sizeof(float);
    if (noted) {
        layer.journal.mixed = moe_trial_output(trial, NULL, noted * channels_of(shape));
        layer.journal.alpha = moe_trial_output(trial, NULL, noted * shape->value_heads);
        layer.journal.beta = moe_trial_output(trial, NULL, noted * shape->value_heads);
    }

    if (trial->timed)
        trial->ops->clear(trial->device, layer.states, trial->copies * floats * sizeof(float));
    run_step(trial, shape, layer, &steps[0], floats, "out");
    if (trial->timed)
        return;
    run_step(trial, shape, layer, &steps[1], floats, "out of the next step");
    moe_trial_expect(trial, layer.states,
                     (moe_result){"unused slot", MOE_F32, 1, (int)state_floats(shape), 0});
    moe_trial_expect(trial, layer.states + steps[1].runs[0].slot * state_floats(shape),
                     (moe_result){"state", MOE_F32, 1, (int)state_floats(shape), TOLERANCE});
    if (noted)
        accept_drafts(trial, shape, layer, &steps[1]);
}

void moe_check_deltanet(const moe_checker *checker, const moe_deltanet_case *shape)
{
    schedule steps[2] = {0};
    plan_steps(steps, shape);
    const int tokens = steps[0].step.tokens, later = steps[1].step.tokens, size = shape->head_size;
    const int runs = steps[0].step.run_count;
    const moe_limits limits = {.tokens = moe_most(tokens, later),
                               .inputs = shape->value_heads * size,
                               .key_heads = shape->key_heads,
                               .value_heads = shape->value_heads,
                               .state_size = size,
                               .drafted_state = size,
                               .runs = steps[1].step.run_count};
    const moe_case test = {
        run_deltanet, shape, limits,
        .bytes = 4.0 * (double)(runs * state_floats(shape) + tokens * channels_of(shape)),
        .flops = 7.0 * tokens * shape->value_heads * size * size};

    char several[24] = "";
    if (runs > 1)
        snprintf(several, sizeof(several), "/%druns", runs);
    moe_check(checker, &test, "deltanet/%d:%dx%d/%dtaps/t%d%s%s%s%s", shape->value_heads,
              shape->key_heads, size, shape->conv_taps, tokens, several,
              shape->grouped_heads ? "/grouped" : "", shape->saves ? "/saves" : "",
              shape->drafts ? "/drafts" : "");
}
