/* Cases of a small whole model: two sequences, through prompts, a saved state and decoding. */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/check/cases.h"
#include "engine/check/stand_in.h"
#include "engine/check/trial.h"
#include "engine/model/forward.h"

#define VOCAB 203
#define LAYERS 2
#define LONGEST 40
#define OUTPUTS 6
#define GUESSES 2
#define POOL_BYTES (300 << 10) /* a few experts */

/*
 * Each layer adds about as much as the stream holds, and with it the rounding of an MLP's case. The
 * F32 model has only that of attention.
 */
#define FLOAT_TOLERANCE 1e-3
#define QUANTIZED_TOLERANCE 8e-2

static const struct {
    const char *name;
    moe_placement placement;
} placings[] = {
    [MOE_PLACED_WHOLE] = {"gpu", {1, {LAYERS}, {LAYERS}, .cpu_kv = false}},
    [MOE_PLACED_HYBRID] = {"cpu-experts", {1, {LAYERS}, {0}, .cpu_kv = false}},
    [MOE_PLACED_CPU_KV] = {"cpu-kv", {1, {LAYERS}, {1}, .cpu_kv = true}},
    [MOE_PLACED_OFFLOADED] = {"cached", {1, {LAYERS}, {0}, .streams = true, true, {POOL_BYTES}}},
    [MOE_PLACED_LAST_LAYER] = {"cpu-layer", {1, {1}, {1}, .cpu_kv = false}},
};

static const char *const kind_names[] = {"F32", "quantized", "drafts"};

typedef struct model_case {
    moe_model_kind kind;
    moe_placing placing;
} model_case;

static moe_recipe small_recipe(bool quantized)
{
    moe_recipe recipe = moe_recipe_35b;
    moe_shape *shape = &recipe.shape;
    recipe.attention_interval = shape->layers = LAYERS;
    recipe.hidden = shape->width = quantized ? 256 : 64;
    shape->vocab = VOCAB;
    shape->heads = shape->value_heads = shape->experts_used = 2;
    shape->kv_heads = shape->key_heads = 1;
    shape->head_size = 64;
    shape->state_size = shape->rotary = 32;
    shape->experts = 5;
    if (!quantized)
        recipe.dense = recipe.expert_up = recipe.expert_down = recipe.head = MOE_F32;
    return recipe;
}

static int run_steps(moe_forward *forward, const int32_t *text, float *out, moe_error *err)
{
    static const int32_t pages[][2] = {{3, 1}, {0, 2}};
    static const moe_save save = {2, 2};
    const moe_chunk steps[][2] = {
        {{text, 31, 0, pages[0], 1, .outputs = 1},
         {text + 31, 3, 0, pages[1], 0, 2, &save, .save_count = 1}},
        {{text + 34, 1, 31, pages[0], 1, .outputs = 1},
         {text + 35, 1, 2, pages[1], 2, .outputs = 1}},
        {{text + 36, 1, 32, pages[0], 1, .outputs = 1}},
    };
    for (int i = 0; i < MOE_COUNT(steps); i++) {
        const size_t count = (size_t)VOCAB * (steps[i][0].outputs + steps[i][1].outputs);
        const float *logits = moe_forward_step(forward, steps[i], steps[i][1].count ? 2 : 1, err);
        if (!logits)
            return -1;
        memcpy(out, logits, count * sizeof(float));
        out += count;
    }
    return 0;
}

/* Of the guesses only the best is compared, since rounding may choose another in any lot. */
static int run_drafts(moe_forward *forward, const int32_t *text, float *out, moe_error *err)
{
    static const int32_t pages[] = {3, 1};
    const moe_chunk verified = {text, 34, 0, pages, 1, 3, .drafts = 3};
    const float *logits = moe_forward_step(forward, &verified, 1, err);
    if (!logits)
        return -1;
    memcpy(out, logits, sizeof(float) * 3 * VOCAB);
    if (moe_forward_accept(forward, (const int[]){2}, err))
        return -1;

    for (int depth = 0; depth < GUESSES; depth++) {
        const moe_chunk chunk = {text + 34 + depth, 1, 33 + depth, pages, 1, .drafts = depth > 0};
        int count;
        const moe_guess *guesses = moe_forward_draft(forward, &chunk, 1, &count, err);
        if (!guesses)
            return -1;
        float *best = out + OUTPUTS * VOCAB + depth;
        for (int i = 0; i < count; i++)
            *best = i && *best > guesses[i].logit ? *best : guesses[i].logit;
    }
    logits =
        moe_forward_step(forward, &(moe_chunk){text + 34, 3, 33, pages, 1, .outputs = 3}, 1, err);
    if (logits)
        memcpy(out + 3 * VOCAB, logits, sizeof(float) * 3 * VOCAB);
    return logits ? 0 : -1;
}

static void run_model(moe_trial *trial, const void *argument)
{
    const model_case *shape = argument;
    const bool quantized = shape->kind == MOE_MODEL_QUANTIZED;
    const bool drafts = shape->kind == MOE_MODEL_DRAFTING;
    const moe_type kv = quantized ? MOE_Q8_0 : MOE_F16;
    moe_capacity capacity = {LONGEST,    2, 3, 4, 3, kv, kv, .cpu = {MOE_CPU_PLAIN, 1, 1},
                             .drafts = 3};
    moe_gpus gpus = {trial->library, {trial->gpu.uuid}, {trial->gpu.variants}, .no_arena = true};
    if (trial->library)
        capacity.placement = placings[shape->placing].placement;

    int32_t text[LONGEST];
    for (int i = 0; i < LONGEST; i++)
        text[i] = moe_seeded_int(&trial->seed, VOCAB);
    float *logits = moe_trial_host(trial, sizeof(float) * (OUTPUTS * VOCAB + GUESSES));

    moe_recipe recipe = small_recipe(quantized);
    recipe.mtp = drafts;
    moe_stand_in model;
    if (moe_stand_in_make(&model, &recipe, 1))
        moe_trial_fail(trial, "out of RAM");
    moe_error err;
    moe_forward *forward = moe_forward_new(&model.with_mtp, &capacity, &gpus, &err);
    if (forward) /* so that even this prompt is streamed */
        moe_forward_set_rates(forward, &(moe_rates){1e12, 1e12, 1e9, 1e9, 1e12});
    const bool failed = !forward || (drafts ? run_drafts : run_steps)(forward, text, logits, &err);
    moe_forward_free(forward);
    moe_stand_in_free(&model);
    if (failed)
        moe_trial_fail(trial, err.message);
    moe_trial_expect_host(trial, logits,
                          (moe_result){"logits", MOE_F32, OUTPUTS, VOCAB,
                                       quantized ? QUANTIZED_TOLERANCE : FLOAT_TOLERANCE});
    if (drafts)
        moe_trial_expect_host(trial, logits + OUTPUTS * VOCAB,
                              (moe_result){"best guess", MOE_F32, 1, GUESSES, FLOAT_TOLERANCE});
}

void moe_check_model(const moe_checker *checker, moe_model_kind kind, moe_placing placing)
{
    const moe_case test = {run_model, &(model_case){kind, placing}, .tensor_cores = true,
                           .opens_devices = true};
    moe_check(checker, &test, "model/%s/%s", kind_names[kind], placings[placing].name);
}
