/* The planner on machines that have cards. */
#include "tests/plan/planning.h"
#include "tests/support/random.h"

#define ROUNDS 60

static uint64_t unused_of(int card)
{
    return cards.list[card].total - first->leases[card].bytes;
}

TEST(dense_weights_then_128k_then_experts_then_more_context)
{
    unsigned stages = 0;
    for (uint64_t size = 900; size < 30000; size += 97) {
        INSTALL(size);
        plan(64 * GIB, "");
        const int context = plans->quotas.context, experts = first->expert_room;
        const int stage = moe_gpu_layers(first) < LAYERS ? 0
                          : context < 131072             ? 1
                          : experts < LAYERS             ? 2
                                                         : 3;
        assert_true(stages < 2U << stage); /* a larger card never goes back a stage */
        stages |= 1U << stage;
        assert_true(stage >= 2 || experts == 0);
        assert_true(stage != 0 || context >= 32768);
        /* Or 16K, less what `parallel` and `batch` take. */
        assert_true(context >= 13000);
        assert_true(stage != 0 || size < 1500 || plans->quotas.batch >= 512);
        assert_true(stage != 2 || context == 131072);
        /* Nothing is left that another layer's experts, or much more context, could have had. */
        if (stage == 1 || (stage == 3 && context < 262144))
            assert_true(unused_of(0) < 80 * MIB);
        if (stage == 2)
            assert_true(unused_of(0) < EXPERT_LAYER_BYTES + 128 * MIB);
        assert_true(stage != 1 || plans->key_type == MOE_Q8_0);
    }
    assert_int_equal(stages, 15);
    assert_int_equal(plans->quotas.context, 262144);
    assert_int_equal(plans->key_type, MOE_F16);
}

TEST(a_display_gets_a_margin_that_only_directives_may_use)
{
    INSTALL(4096);
    plan(32 * GIB, "parallel 1");
    assert_in_range(unused_of(0), 64 * MIB, EXPERT_LAYER_BYTES + 64 * MIB);
    char same[96];
    cards.list[0].free -= 600 * MIB;
    plan(32 * GIB, "parallel 1");
    assert_in_range(unused_of(0), 664 * MIB, 672 * MIB);
    snprintf(same, sizeof(same), "parallel 1; gpu_layers all; context %d", plans->quotas.context);

    cards.list[0].display = true;
    plan(32 * GIB, "parallel 1");
    assert_in_range(unused_of(0), 984 * MIB, 992 * MIB);
    plan(32 * GIB, "parallel 1; gpu_memory 100%");
    assert_in_range(unused_of(0), 600 * MIB, 608 * MIB);
    plan(32 * GIB, same);
}

TEST(directives_place_layers_and_experts)
{
    INSTALL(16384, 16384);
    plan(64 * GIB, "tensor_split 3 1; cpu_experts 30");
    assert_int_equal(placed->layers[0], 30);
    assert_int_equal(placed->layers[1], 10);
    plan(64 * GIB, "tensor_split 0 0.5");
    assert_int_equal(placed->gpu_count, 1);
    assert_int_equal(first->leases[0].number, 1);
    plan(64 * GIB, "devices gpu-AB01 0; gpu_layers 11");
    assert_int_equal(first->leases[0].number, 1);
    assert_int_equal(first->leases[1].number, 0);
    assert_int_equal(moe_gpu_expert_layers(first), 11);
    plan(64 * GIB, "gpu_layers 1");
    assert_int_equal(placed->gpu_count, 1);
    plan(64 * GIB, "gpu_layers 99; cpu_experts all");
    assert_int_equal(plans->quotas.context, 262144);
    plan(64 * GIB, "gpu_memory 25%");
    assert_in_range(first->leases[1].bytes, 3 * GIB, 4 * GIB);

    INSTALL(6144);
    plan(32 * GIB, "");
    const int experts = first->expert_room;
    plan(32 * GIB, "kv_cache q8_0 cpu");
    assert_int_equal(first->footprint.gpus[0].kv, 0);
    assert_int_equal(first->footprint.cpu.kv, (uint64_t)131072 * 10 * 2 * 2 * 256 / 32 * 34);
    assert_true(first->expert_room >= experts + 2);
}

TEST(what_the_machine_or_the_model_lacks_is_named)
{
    INSTALL(16384, 16384, 8192);
    snprintf(cards.list[2].unusable, sizeof(cards.list[2].unusable), "it is sm_61");
    refused(64 * GIB, "devices 3", "names GPU 3, but there is no such card: 0 is Card (GPU-ab00");
    refused(64 * GIB, "devices GPU-ab", "several cards");
    refused(64 * GIB, "devices 0 GPU-ab00", "GPU 0 twice");
    refused(64 * GIB, "devices 2", "cannot be used: it is sm_61");
    refused(64 * GIB, "tensor_split 1 1 1", "it has 3, and the usable cards are 2");
    refused(64 * GIB, "engines 3", "needs a card for each engine, but 2 can be used: GPU 2");
    refused(64 * GIB, "devices 0 1; gpu_layers 1", "each of the 2 cards needs a layer");
    refused(64 * GIB, "gpu_layers 10; cpu_experts 29", "leaves 30 of the 40 layers");
    plan(64 * GIB, "");
    assert_int_equal(placed->gpu_count, 2);
    assert_string_equal(plans->passed_over, "GPU 2 (Card) cannot be used: it is sm_61");

    INSTALL(0);
    refused(64 * GIB, "devices 0", "names GPU 0, but there is no driver");
    plan(64 * GIB, "cpu_experts 20; gpu_memory 4g; engines 2");
    assert_string_equal(plans->passed_over, "there is no driver");
}

TEST(a_full_card_is_passed_over_unless_it_was_asked_for)
{
    INSTALL(6144, 6144);
    cards.list[1].free = 100 * MIB;
    plan(32 * GIB, "");
    assert_int_equal(placed->gpu_count, 1);
    assert_int_equal(moe_gpu_layers(first), LAYERS);
    assert_contains(plans->passed_over, "GPU 1 (Card) has too little memory");
    refused(32 * GIB, "devices 0 1", "GPU 1 (Card) is short by");

    cards.list[0].free = 0;
    plan(32 * GIB, "");
    assert_int_equal(placed->gpu_count, 0);
    refused(32 * GIB, "gpu_layers 4", "is short by");
}

TEST(a_small_card_never_holds_a_large_one_back)
{
    static const uint64_t large[] = {8192, 24576, 32768};
    unsigned counts = 0;
    for (int i = 0; i < MOE_COUNT(large); i++) {
        INSTALL(large[i]);
        plan(64 * GIB, "");
        const int experts = first->expert_room;
        const uint64_t kv = first->footprint.gpus[0].kv;
        for (uint64_t small = 760; small < 2400; small += 310) {
            INSTALL(large[i], small, small);
            plan(64 * GIB, "");
            const moe_holding *held = first->footprint.gpus;
            assert_true(plans->quotas.context >= 131072 && first->expert_room >= experts);
            assert_true(held[0].kv + held[1].kv + held[2].kv >= kv);
            assert_int_equal(placed->gpu_count < 3, plans->passed_over[0] != '\0');
            counts |= 1U << placed->gpu_count;
        }
    }
    assert_true(counts & 1U << 1 && counts & 1U << 3);

    INSTALL(32768, 900);
    plan(64 * GIB, "devices 0 1");
    assert_int_equal(placed->gpu_count, 2);
}

TEST(two_cards_hold_as_many_experts_as_the_best_split_would)
{
    for (uint64_t size = 2500; size < 14000; size += 911) {
        INSTALL(size, 7777);
        plan(64 * GIB, "gpu_memory 100%; context 128k; parallel 4; batch 32; kv_cache q8_0");
        moe_capacity tried = first->capacity;
        int best = 0;
        for (int split = 1; split < LAYERS; split++) {
            int fitting[2] = {-LAYERS, -LAYERS};
            for (int experts = 0; experts < LAYERS; experts++) {
                const int rest = LAYERS - split;
                tried.placement =
                    (moe_placement){2,
                                    {split, rest},
                                    {moe_least(experts, split), moe_least(experts, rest)},
                                    .cpu_kv = false};
                for (int card = 0; card < 2; card++)
                    if (card_bytes(big_weights(), &tried, card) <= cards.list[card].total)
                        fitting[card] = tried.placement.expert_layers[card];
            }
            best = moe_most(best, fitting[0] + fitting[1]);
        }
        assert_in_range(first->expert_room, best - 1, best);
    }
}

TEST(many_unlike_cards_hold_the_whole_model)
{
    INSTALL(4096, 12288, 2048, 6144, 3072, 4096);
    plan(16 * GIB, "devices 0 1 2 3 4 5");
    assert_int_equal(placed->gpu_count, 6);
    assert_int_equal(moe_gpu_expert_layers(first), LAYERS);
    assert_true(plans->quotas.context >= 131072);
}

TEST(a_card_makes_up_for_too_little_ram)
{
    INSTALL(16384);
    plan(12 * GIB, "");
    assert_in_range(plans->quotas.context, 32768, 131072);
    refused(12 * GIB, "devices none", "no GPU takes a part: \"devices none\" is set");
    refused(12 * GIB, "cpu_experts all", "It would fit with \"cpu_experts auto\"");
}

TEST(unified_memory_holds_each_weight_once_and_leaves_a_fifth)
{
    for (uint64_t size = 28; size <= 128; size += 4) {
        INSTALL(size * 1024);
        cards.list[0].unified = true;
        cards.list[0].free = GIB; /* the page cache has the rest */
        plan(size * GIB, "");
        const moe_footprint *footprint = &first->footprint;
        assert_in_range(footprint->cpu.experts + footprint->gpus[0].experts,
                        LAYERS * EXPERT_LAYER_BYTES, LAYERS * EXPERT_LAYER_BYTES + 4 * MIB);
        assert_true(size < 40 || (!footprint->cpu.experts && plans->quotas.context == 262144));
    }
    cards.list[0].total = 24 * GIB;
    refused(24 * GIB, "", "of 24.00 GiB of RAM, 4.80 GiB is kept for the system");
}

TEST(engines_divide_cards_and_cores_and_share_the_experts)
{
    INSTALL(6144, 6144, 8192);
    plan(32 * GIB, "engines 2");
    const moe_engine_plan *second = &plans->engines[1];
    assert_int_equal(placed->gpu_count, 2);
    assert_int_equal(second->capacity.placement.gpu_count, 1);
    assert_int_equal(second->leases[0].number, 2);
    assert_int_equal(first->capacity.cpu.threads, 4);
    assert_int_equal(second->capacity.cpu.threads, 4);
    assert_int_equal(plans->quotas.context, 131072);

    /* Experts leave the RAM only where both engines have them on a card. */
    const int common = moe_least(placed->expert_layers[0], moe_gpu_expert_layers(second));
    assert_true(moe_gpu_expert_layers(second) <= placed->layers[0]);
    assert_int_equal(plans->weight_bytes,
                     (uint64_t)248320 * 64 * 34 + (uint64_t)(LAYERS - common) * EXPERT_LAYER_BYTES);
}

TEST(models_get_their_settings_then_their_minimums_then_equal_shares)
{
    INSTALL(16384);
    describe(0, "");
    describe(1, "");
    assert_int_equal(allot(2, 8, 64 * GIB), 0);
    for (int i = 0; i < 2; i++) {
        assert_int_equal(plans[i].quotas.context, 131072);
        assert_in_range(plans[i].engines->leases->bytes, 8 * GIB - EXPERT_LAYER_BYTES - 64 * MIB,
                        8 * GIB + EXPERT_LAYER_BYTES);
    }

    describe(1, "cpu_experts 16; context 4k; parallel 1; batch 64");
    assert_int_equal(allot(2, 8, 64 * GIB), 0);
    assert_int_equal(moe_gpu_layers(first), LAYERS);
    assert_int_equal(moe_gpu_expert_layers(first), 0);

    /* What one does not want goes to the other. */
    describe(1, "cpu_experts all; context 4k");
    assert_int_equal(allot(2, 8, 64 * GIB), 0);
    assert_true(first->leases->bytes > 12 * GIB);

    describe(0, "cpu_experts 20");
    describe(1, "cpu_experts 20");
    assert_int_equal(allot(2, 8, 64 * GIB), -1);
    assert_int_equal(culprit, 1);
}

TEST(a_share_that_one_model_cannot_use_relieves_the_ram_for_another)
{
    INSTALL(24576);
    describe(0, "cpu_experts all; context 2k");
    describe(1, "");
    assert_int_equal(allot(2, 8, 23 * GIB), 0);
    assert_in_range(moe_gpu_expert_layers(plans[1].engines), 33, LAYERS);
}

/* `directives` with those of the same names replaced by `advice`. */
static void amend(char *out, size_t size, const char *directives, const char *advice)
{
    char copy[256];
    snprintf(copy, sizeof(copy), "%s", directives);
    int used = snprintf(out, size, "%s", advice);
    char *rest = copy;
    for (char *line; (line = strtok_r(rest, ";", &rest));) {
        char name[32] = "";
        sscanf(line, "%31s", name);
        if (!strstr(advice, name))
            used += snprintf(out + used, size - (size_t)used, ";%s", line);
    }
}

/* Returns how many pieces of advice there were. */
static int follow_advice(uint64_t memory, const char *directives)
{
    moe_error refusal = err;
    assert_contains(refusal.message, "is short by");
    char *rest = strstr(refusal.message, "It would fit with ");
    if (!rest) {
        assert_contains(refusal.message, "No setting would make it fit");
        assert_int_equal(allot_one(memory, ""), -1);
        return 0;
    }
    int count = 0;
    for (; strsep(&rest, "\"") && rest; count++) {
        char amended[256];
        amend(amended, sizeof(amended), directives, strsep(&rest, "\""));
        plan(memory, amended);
    }
    return count;
}

TEST(every_piece_of_advice_fits)
{
    static const char *const wishes[] = {
        "",
        "cpu_experts 0",
        "cpu_experts 33; context 256k; kv_cache f16",
        "gpu_layers all; context 1m",
        "gpu_layers all; parallel 128; batch 16k",
        "gpu_memory 300m",
        "devices 0; gpu_memory 1g; gpu_layers 30; cpu_experts 10; context 2m; parallel 64",
        "kv_cache f16 cpu; context 4m",
        "cpu_experts all; gpu_layers 2",
        "devices 1 0; tensor_split 9 1; cpu_experts 25",
        "engines 2; gpu_layers all; context 500k",
    };
    static const uint64_t machines[][4] = {
        {8, 6144, 1024}, {16, 2048, 12288}, {24, 6144, 4096}, {64, 16384, 16384}};
    int refusals = 0, advice = 0;
    for (int m = 0; m < MOE_COUNT(machines); m++)
        for (int i = 0; i < MOE_COUNT(wishes); i++) {
            install(machines[m] + 1);
            if (allot_one(machines[m][0] * GIB, wishes[i]) == 0)
                continue;
            refusals++;
            advice += follow_advice(machines[m][0] * GIB, wishes[i]);
        }
    assert_true(refusals >= 25 && advice >= 20);
}

TEST(a_card_is_short_by_exactly_what_is_said_and_advice_gives_up_little)
{
    INSTALL(6144);
    refused(32 * GIB, "cpu_experts 31", "GPU 0 (Card) is short by ");
    const uint64_t mib = strtoull(strstr(err.message, "short by ") + 9, NULL, 10);
    assert_contains(err.message, "It would fit with \"cpu_experts 33\"");
    INSTALL(6144 + mib - 1);
    assert_int_equal(allot_one(32 * GIB, "cpu_experts 31"), -1);
    INSTALL(6144 + mib);
    plan(32 * GIB, "cpu_experts 31");

    refused(32 * GIB, "gpu_layers all; context 1m", "\"context ");
    char more[64];
    snprintf(more, sizeof(more), "gpu_layers all; context %ld",
             strtol(strstr(err.message, "\"context ") + 9, NULL, 10) + 256);
    refused(32 * GIB, more, "is short by");
}

static uint32_t roll(uint32_t sides)
{
    static uint64_t state = 1;
    return random_below(&state, sides);
}

/* Each directive is set one time in four. Returns false if they contradict each other. */
static bool describe_at_random(int index)
{
    static const char *const choices[][3] = {
        {"context 3000", "context 100k", "context 600k"},
        {"parallel 1", "parallel 3", "parallel 32"},
        {"batch 40", "batch 500", "batch 4k"},
        {"kv_cache f16", "kv_cache q8_0 f16", "kv_cache cpu"},
        {"cpu_experts all", "cpu_experts 31", "cpu_experts 5"},
        {"gpu_layers all", "gpu_layers 17", "gpu_layers 3"},
        {"gpu_memory 3g", "gpu_memory 60%", "tensor_split 2 1"},
        {"devices 0", "devices 1 0", "engines 2"},
    };
    char text[256] = "mlock auto";
    for (int i = 0; i < MOE_COUNT(choices); i++)
        if (!roll(4))
            snprintf(text + strlen(text), sizeof(text) - strlen(text), ";%s", choices[i][roll(3)]);
    moe_settings *tried = moe_settings_new();
    const bool sound = apply_directives(tried, text, &err) == 0;
    moe_settings_free(tried);
    if (sound)
        describe(index, text);
    return sound;
}

/* allot() audits each plan. */
TEST(whatever_is_planned_keeps_its_directives_and_fits)
{
    int planned = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint64_t sizes[4] = {0};
        for (int i = (int)roll(3); i >= 0; i--)
            sizes[i] = 500 + roll(24000);
        install(sizes);
        cards.list[0].display = !roll(3);
        const int count = 1 + (int)roll(MODELS);
        for (int i = 0; i < count; i++) {
            while (!describe_at_random(i))
                ;
            plans[i].files = roll(2) ? i : 0;
        }
        planned += allot(count, 8, (12 + roll(60)) * GIB) == 0;
    }
    assert_in_range(planned, ROUNDS / 4, ROUNDS * 3 / 4);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(dense_weights_then_128k_then_experts_then_more_context),
        cmocka_unit_test(a_display_gets_a_margin_that_only_directives_may_use),
        cmocka_unit_test(directives_place_layers_and_experts),
        cmocka_unit_test(what_the_machine_or_the_model_lacks_is_named),
        cmocka_unit_test(a_full_card_is_passed_over_unless_it_was_asked_for),
        cmocka_unit_test(a_small_card_never_holds_a_large_one_back),
        cmocka_unit_test(two_cards_hold_as_many_experts_as_the_best_split_would),
        cmocka_unit_test(many_unlike_cards_hold_the_whole_model),
        cmocka_unit_test(a_card_makes_up_for_too_little_ram),
        cmocka_unit_test(unified_memory_holds_each_weight_once_and_leaves_a_fifth),
        cmocka_unit_test(engines_divide_cards_and_cores_and_share_the_experts),
        cmocka_unit_test(models_get_their_settings_then_their_minimums_then_equal_shares),
        cmocka_unit_test(a_share_that_one_model_cannot_use_relieves_the_ram_for_another),
        cmocka_unit_test(whatever_is_planned_keeps_its_directives_and_fits),
        cmocka_unit_test(every_piece_of_advice_fits),
        cmocka_unit_test(a_card_is_short_by_exactly_what_is_said_and_advice_gives_up_little),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
