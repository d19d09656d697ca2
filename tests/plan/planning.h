/* A described machine and models for the planner, and an audit of whatever it decides. */
#ifndef TESTS_PLAN_PLANNING_H
#define TESTS_PLAN_PLANNING_H

#include "engine/plan/plan.h"
#include "tests/support/checks.h"
#include "tests/support/directives.h"

#define MB ((uint64_t)1000000)
#define MIB ((uint64_t)1 << 20)
#define GIB ((uint64_t)1 << 30)

#define LAYERS 40
#define EXPERTS 256
#define MODELS 3

/* 256 experts, each of two Q4_K matrices at 144 bytes a block and one Q5_K at 176. */
#define EXPERT_LAYER_BYTES ((uint64_t)EXPERTS * 4096 * (144 + 144 + 176))

/* A plan reads sizes alone, but tells tied matrices by their address. */
static inline moe_matrix matrix(moe_type type, int rows, int cols)
{
    static uint8_t places[32];
    static int used;
    return (moe_matrix){.type = type,
                        .rows = rows,
                        .cols = cols,
                        .data = &places[used++],
                        .stride = moe_row_bytes(type, (size_t)cols)};
}

/* Qwen3.5-35B-A3B at four bits: 20.5 GiB. */
static inline const moe_weights *big_weights(void)
{
    static const float gains[1];
    static moe_mlp experts[EXPERTS];
    static moe_layer layers[LAYERS];
    static moe_weights weights;
    if (weights.layers)
        return &weights;

    experts[0] = (moe_mlp){matrix(MOE_Q4_K, 512, 2048), matrix(MOE_Q4_K, 512, 2048),
                           matrix(MOE_Q5_K, 2048, 512)};
    for (int i = 1; i < EXPERTS; i++)
        experts[i] = experts[0];
    const moe_matrix wide = matrix(MOE_Q8_0, 8192, 2048), narrow = matrix(MOE_Q8_0, 512, 2048);
    const moe_matrix out = matrix(MOE_Q8_0, 2048, 4096), rates = matrix(MOE_F32, 32, 2048);
    const moe_attention_weights attention = {wide, narrow, narrow, out, gains, gains};
    const moe_deltanet_weights deltanet = {
        wide, matrix(MOE_Q8_0, 4096, 2048), rates, rates, out, gains, gains, gains, gains};
    const moe_layer common = {.mixer_gain = gains,
                              .ffn_gain = gains,
                              .dense = {narrow, narrow, matrix(MOE_Q8_0, 2048, 512)},
                              .dense_gate = matrix(MOE_F32, 1, 2048),
                              .router = matrix(MOE_F32, EXPERTS, 2048),
                              .experts = experts};
    for (int i = 0; i < LAYERS; i++) {
        layers[i] = common;
        layers[i].mixer = i % 4 == 3 ? MOE_MIXER_ATTENTION : MOE_MIXER_DELTANET;
        if (i % 4 == 3)
            layers[i].attention = attention;
        else
            layers[i].deltanet = deltanet;
    }
    weights = (moe_weights){
        .shape = {.architecture = "qwen35moe",
                  .layers = LAYERS,
                  .width = 2048,
                  .vocab = 248320,
                  .trained_context = 262144,
                  .heads = 16,
                  .kv_heads = 2,
                  .head_size = 256,
                  .rotary = 64,
                  .gated_attention = true,
                  .key_heads = 16,
                  .value_heads = 32,
                  .state_size = 128,
                  .conv_taps = 4,
                  .experts = EXPERTS,
                  .experts_used = 8},
        .embedding = matrix(MOE_Q8_0, 248320, 2048),
        .head = matrix(MOE_Q6_K, 248320, 2048),
        .final_gain = gains,
        .layers = layers,
    };
    return &weights;
}

static inline const moe_weights *big_weights_with_mtp(void)
{
    static moe_layer layers[LAYERS + 1];
    static moe_weights weights;
    if (weights.trunk)
        return &weights;
    weights = *big_weights();
    memcpy(layers, weights.layers, LAYERS * sizeof(*layers));
    layers[LAYERS] = layers[LAYERS - 1];
    weights.layers = layers;
    weights.trunk = big_weights();
    weights.mtp = (moe_mtp){matrix(MOE_Q8_0, 2048, 4096), weights.final_gain, weights.final_gain,
                            weights.final_gain};
    return &weights;
}

static moe_cards cards;
static moe_settings settings[MODELS];
static moe_allotment plans[MODELS];
static moe_error err;
static int culprit;

static const moe_engine_plan *const first = plans[0].engines;
static const moe_placement *const placed = &plans[0].engines[0].capacity.placement;

/* Idle cards of these sizes in MiB, up to a 0. */
static inline void install(const uint64_t *sizes)
{
    cards = (moe_cards){.why_none = "there is no driver"};
    for (; *sizes; sizes++) {
        moe_gpu_info *card = &cards.list[cards.count];
        *card = (moe_gpu_info){.name = "Card", .total = *sizes * MIB};
        card->free = card->total - MOE_GPU_CONTEXT_BYTES;
        snprintf(card->uuid, sizeof(card->uuid), "GPU-ab%02d-cdef", cards.count++);
    }
}

#define INSTALL(...) install((const uint64_t[]){__VA_ARGS__, 0})

/* Each model has files of its own. */
static inline void describe(int index, const char *directives)
{
    moe_settings *parsed = settings_from(directives);
    settings[index] = *parsed;
    moe_settings_free(parsed);
    plans[index] = (moe_allotment){
        .settings = &settings[index], .weights = big_weights(), .cards = &cards, .files = index};
}

static inline uint64_t card_bytes(const moe_weights *weights, const moe_capacity *capacity,
                                  int card)
{
    const moe_footprint footprint = moe_forward_footprint(weights, capacity);
    const uint64_t arena = moe_holding_total(&footprint.gpus[card]);
    return arena + -arena % (2 * MIB) + MOE_GPU_CONTEXT_BYTES + MOE_GPU_CODE_BYTES;
}

static inline void audit_directives(const moe_allotment *plan, const moe_engine_plan *engine)
{
    const moe_settings *s = plan->settings;
    const moe_capacity *capacity = &engine->capacity;
    assert_true(!s->context || s->context == plan->quotas.context);
    assert_true(!s->parallel || s->parallel == capacity->slots);
    assert_true(!s->batch || s->batch == capacity->tokens);
    assert_true(!s->kv_chosen ||
                (s->key_type == capacity->key_type && s->value_type == capacity->value_type));
    assert_int_equal(plan->engine_count, s->engines);
    if (!capacity->placement.gpu_count)
        return;
    assert_int_equal(capacity->placement.cpu_kv, s->gpu.cpu_kv);
    if (s->gpu.layers >= 0)
        assert_int_equal(moe_gpu_layers(engine), moe_least(s->gpu.layers, LAYERS));
    if (s->gpu.cpu_experts >= 0)
        assert_int_equal(moe_gpu_expert_layers(engine), moe_most(LAYERS - s->gpu.cpu_experts, 0));
}

/* Counts again from the capacities alone, which are all that an engine acts on. */
static inline void audit(int count, uint64_t memory)
{
    uint64_t ram = 0, taken[MOE_MAX_GPUS] = {0}, weights[MODELS] = {0};
    for (const moe_allotment *plan = plans; plan < plans + count; plan++) {
        assert_in_range(plan->quotas.parallel, 1, plan->quotas.batch);
        for (int i = 0; i < plan->engine_count; i++) {
            const moe_engine_plan *engine = &plan->engines[i];
            const moe_capacity *capacity = &engine->capacity;
            assert_int_equal(moe_placement_check(plan->weights, &capacity->placement, &err), 0);
            assert_true(capacity->pages * MOE_PAGE_TOKENS >= plan->quotas.context);
            assert_in_range(plan->quotas.aside_pages, (capacity->pages + 3) / 4, capacity->pages);
            audit_directives(plan, engine);

            const moe_footprint footprint = moe_forward_footprint(plan->weights, capacity);
            ram += footprint.ram + moe_scheduler_bytes(&plan->quotas);
            weights[plan->files] =
                moe_most_size(weights[plan->files], footprint.cpu.dense + footprint.cpu.experts);
            for (int card = 0; card < capacity->placement.gpu_count; card++) {
                const uint64_t bytes = card_bytes(plan->weights, capacity, card);
                assert_int_equal(bytes, engine->leases[card].bytes);
                assert_true(!plan->settings->gpu.memory || bytes <= plan->settings->gpu.memory);
                taken[engine->leases[card].number] += bytes;
            }
        }
    }
    for (int i = 0; i < cards.count; i++) {
        if (cards.list[i].unified)
            ram += taken[i];
        else
            assert_true(taken[i] <= cards.list[i].free + MOE_GPU_CONTEXT_BYTES);
    }
    ram += weights[0] + weights[1] + weights[2];
    assert_true(ram + (cards.list[0].unified ? memory / 5 : GIB / 2) <= memory);
}

static int fast_cores;

static inline int allot(int count, int cores, uint64_t memory)
{
    moe_allotment *const list[MODELS] = {&plans[0], &plans[1], &plans[2]};
    if (moe_allot(&(moe_machine){cores, memory, fast_cores}, list, count, &culprit, &err) < 0)
        return -1;
    audit(count, memory);
    return 0;
}

static inline int allot_one(uint64_t memory, const char *directives)
{
    describe(0, directives);
    return allot(1, 8, memory);
}

static inline void plan(uint64_t memory, const char *directives)
{
    if (allot_one(memory, directives) < 0)
        fail_msg("%s: %s", directives, err.message);
}

static inline void refused(uint64_t memory, const char *directives, const char *part)
{
    assert_int_equal(allot_one(memory, directives), -1);
    assert_contains(err.message, part);
}

#endif
