/* What the planner does about experts that do not fit the cards. */
#include "engine/plan/estimate.h"
#include "tests/plan/planning.h"

TEST(a_small_card_gives_all_that_is_left_to_the_cache)
{
    INSTALL(6144);
    plan(32 * GIB, "");
    assert_true(placed->caches && placed->streams && plans->quotas.streams && plans->lock);
    assert_int_equal(moe_gpu_expert_layers(first), 0);
    assert_int_equal(plans->quotas.context, 131072);
    assert_int_equal(plans->quotas.batch, 4096);
    assert_in_range(cards.list->total - first->leases->bytes, 64 * MIB, 66 * MIB);
    assert_true(first->footprint.gpus->cache > EXPERT_LAYER_BYTES);
}

TEST(a_large_card_keeps_layers_whole_beyond_two_thirds)
{
    int whole = 0;
    for (uint64_t size = 12000; size < 24000; size += 500) {
        INSTALL(size);
        plan(64 * GIB, "");
        const int guests = LAYERS - moe_gpu_expert_layers(first);
        assert_true(LAYERS - guests >= whole);
        assert_int_equal(placed->caches, guests > 0);
        whole = LAYERS - guests;
        if (whole && guests > 10)
            assert_near((double)first->footprint.gpus->cache / guests / EXPERT_LAYER_BYTES, 0.64,
                        0.1);
    }
    assert_int_equal(whole, LAYERS);
}

TEST(layers_stay_whole_where_the_ram_has_no_room_for_them)
{
    INSTALL(12288);
    int whole = LAYERS;
    for (uint64_t memory = 16; memory <= 32; memory += 2) {
        plan(memory * GIB, "");
        assert_true(plans->lock && placed->caches && placed->streams);
        assert_in_range(moe_gpu_expert_layers(first), memory <= 20, whole);
        whole = moe_gpu_expert_layers(first);
    }
    assert_int_equal(whole, 0);
}

TEST(a_number_of_cpu_experts_means_no_cache_but_still_streams)
{
    INSTALL(8192);
    plan(32 * GIB, "cpu_experts all");
    assert_true(!placed->caches && placed->streams && !first->footprint.gpus->cache);
    assert_int_equal(plans->quotas.batch, 4096);
    plan(32 * GIB, "batch 32");
    assert_true(placed->caches && !placed->streams && !plans->quotas.streams);
    INSTALL(32768);
    plan(32 * GIB, "");
    assert_true(!placed->caches && !plans->quotas.streams);
}

TEST(unified_memory_never_holds_an_expert_twice)
{
    INSTALL(65536);
    cards.list->unified = true;
    plan(64 * GIB, "gpu_memory 10g");
    assert_true(!placed->caches && moe_gpu_expert_layers(first) > 0);
}

TEST(models_that_share_a_card_get_equal_caches)
{
    INSTALL(16384);
    describe(0, "");
    describe(1, "");
    assert_int_equal(allot(2, 8, 96 * GIB), 0);
    const double ours = (double)first->footprint.gpus->cache;
    assert_near((double)plans[1].engines->footprint.gpus->cache, ours,
                EXPERT_LAYER_BYTES + 8 * MIB);
    assert_in_range(first->leases->bytes + plans[1].engines->leases->bytes, 16 * GIB - 70 * MIB,
                    16 * GIB - 64 * MIB);
}

static moe_estimate estimate(moe_hardware given)
{
    return moe_estimate_speed(plans, 0, &given);
}

/* A token reads the layers, the head and 8 experts a layer, and reads and writes the states. */
TEST(the_estimate_is_bytes_over_bandwidths)
{
    const double dense = 1.53e9 + 2 * 63e6, head = 417e6,
                 experts = 8 * 40 * EXPERT_LAYER_BYTES / 256.0;
    const moe_hardware usual = {35e9, 288e9, 12e9, 4e12};
    INSTALL(0);
    plan(64 * GIB, "");
    assert_near(estimate(usual).decode * (dense + head + experts) / 35e9, 1, 0.03);

    INSTALL(8192);
    plan(64 * GIB, "cpu_experts all; context 128k; kv_cache q8_0");
    const double step = (dense + head) / 288e9 + experts / 35e9 + 40 * 30e-6;
    const moe_estimate uncached = estimate(usual);
    assert_near(uncached.decode * step, 1, 0.03);
    assert_near(uncached.decode_when_full * (step + 131072 * 10880.0 / 288e9), 1, 0.03);
    /* About 4.9 GFLOP a token, of which the CPU takes a little. */
    assert_near(uncached.prefill * 4.9e9 / 4e12, 1, 0.08);
    /* A slow bus carries less than all the experts in a step, since the CPU takes more. */
    const double by_bus = 4096 / (40.0 * EXPERT_LAYER_BYTES / 3e9);
    assert_in_range(estimate((moe_hardware){35e9, 288e9, 3e9, 1e15}).prefill, by_bus, 1.6 * by_bus);

    plan(64 * GIB, "");
    assert_true(estimate(usual).hits > 0.6 && estimate(usual).decode > 1.5 * uncached.decode);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_small_card_gives_all_that_is_left_to_the_cache),
        cmocka_unit_test(a_large_card_keeps_layers_whole_beyond_two_thirds),
        cmocka_unit_test(layers_stay_whole_where_the_ram_has_no_room_for_them),
        cmocka_unit_test(a_number_of_cpu_experts_means_no_cache_but_still_streams),
        cmocka_unit_test(unified_memory_never_holds_an_expert_twice),
        cmocka_unit_test(models_that_share_a_card_get_equal_caches),
        cmocka_unit_test(the_estimate_is_bytes_over_bandwidths),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
