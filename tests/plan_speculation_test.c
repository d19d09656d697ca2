/* What the planner gives to drafts and to an MTP block. */
#include "tests/plan/planning.h"

static const moe_speculation *const chosen = &plans[0].quotas.speculation;

static int allot_with_mtp(uint64_t memory, const char *directives)
{
    describe(0, directives);
    plans->with_mtp = big_weights_with_mtp();
    return allot(1, 8, memory);
}

TEST(each_setting_has_its_sources_and_its_depth)
{
    static const struct {
        const char *directives;
        moe_speculation expected;
    } cases[] = {
        {"", {15, 15, true, true, false}},
        {"speculate auto depth=2", {8, 2, true, true, false}},
        {"speculate auto depth=31", {31, 31, true, true, false}},
        {"speculate mtp", {12, 3, false, true, true}},
        {"speculate mtp depth=2; parallel 3", {6, 2, false, true, true}},
        {"speculate ngram", {28, 7, true, false, true}},
        {"speculate ngram depth=31; parallel 8", {63, 31, true, false, true}},
        {"batch 4", {3, 15, true, true, false}},
    };
    INSTALL(0);
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        const moe_speculation *expected = &cases[i].expected;
        assert_int_equal(allot_with_mtp(64 * GIB, cases[i].directives), 0);
        assert_int_equal(chosen->drafts, expected->drafts);
        assert_int_equal(first->capacity.drafts, expected->drafts);
        assert_int_equal(chosen->depth, expected->depth);
        assert_true(chosen->copies == expected->copies && chosen->mtp == expected->mtp &&
                    chosen->steady == expected->steady);
        assert_ptr_equal(plans->weights, expected->mtp ? big_weights_with_mtp() : big_weights());
    }
    for (int i = 0; i < 2; i++) {
        assert_int_equal(allot_with_mtp(64 * GIB, i ? "batch 1" : "speculate off"), 0);
        assert_int_equal(chosen->drafts, 0);
        assert_false(chosen->mtp);
    }
}

TEST(the_block_adds_a_layer_of_kv_a_row_of_state_and_its_experts)
{
    INSTALL(6144);
    assert_int_equal(allot_with_mtp(64 * GIB, "speculate off; kv_cache f16; cpu_experts all"), 0);
    const moe_quotas without = plans->quotas;
    const uint64_t weights = plans->weight_bytes;
    assert_int_equal(allot_with_mtp(64 * GIB, "kv_cache f16; cpu_experts all"), 0);
    assert_int_equal(plans->quotas.page_bytes - without.page_bytes, 2048 * MOE_PAGE_TOKENS);
    assert_int_equal(plans->quotas.state_bytes - without.state_bytes, 2048 * sizeof(float));
    assert_int_equal(plans->weight_bytes - weights, EXPERT_LAYER_BYTES);
}

/* Returns whether `auto` took the block. */
static bool compare_with_off(uint64_t memory)
{
    const bool fits = allot_with_mtp(memory, "speculate off") == 0;
    const moe_allotment off = plans[0];
    assert_int_equal(allot_with_mtp(memory, "") == 0, fits);
    if (!fits)
        return false;
    assert_int_equal(moe_gpu_layers(first), moe_gpu_layers(off.engines));
    assert_int_equal(plans->lock, off.lock);
    const int kept = cards.count ? 131072 : 32768, for_drafts = cards.count ? 6000 : 0;
    const int context = moe_least(off.quotas.context, kept);
    assert_true(plans->quotas.context >= (context > 32768 ? context - for_drafts : context));
    if (!off.engines->footprint.cpu.experts && off.quotas.context > 131072 + for_drafts)
        assert_int_equal(first->footprint.cpu.experts, 0);
    return chosen->mtp;
}

TEST(auto_costs_neither_the_fit_nor_a_layer_nor_the_lock_nor_needed_context)
{
    int taken = 0, tries = 0;
    INSTALL(0);
    for (uint64_t memory = 22000 * MB; memory < 27000 * MB; memory += 97 * MB, tries++)
        taken += compare_with_off(memory);
    assert_in_range(taken, 1, tries - 1);

    taken = tries = 0;
    for (uint64_t size = 1500; size < 25000;
         size += size < 6500 || size > 22000 ? 131 : 1500, tries++) {
        INSTALL(size);
        taken += compare_with_off(32 * GIB);
    }
    assert_in_range(taken, 1, tries - 1);
    assert_true(chosen->mtp);
}

TEST(a_block_that_is_asked_for_and_does_not_fit_is_refused_with_advice)
{
    INSTALL(0);
    uint64_t memory = 22000 * MB;
    while (allot_with_mtp(memory, "") < 0)
        memory += 50 * MB;
    assert_int_equal(allot_with_mtp(memory, "speculate mtp"), -1);
    assert_contains(err.message, "\"speculate auto\"");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_setting_has_its_sources_and_its_depth),
        cmocka_unit_test(the_block_adds_a_layer_of_kv_a_row_of_state_and_its_experts),
        cmocka_unit_test(auto_costs_neither_the_fit_nor_a_layer_nor_the_lock_nor_needed_context),
        cmocka_unit_test(a_block_that_is_asked_for_and_does_not_fit_is_refused_with_advice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
