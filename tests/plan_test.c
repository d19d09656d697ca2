/* The planner on machines without a card. */
#include "tests/plan/planning.h"

#define RAM_OF_24_GIB ((uint64_t)24681188 * 1024) /* what the kernel leaves of it */

TEST(plenty_of_memory_gives_the_trained_context)
{
    plan(64 * GIB, "");
    assert_int_equal(plans->quotas.context, 262144);
    assert_int_equal(plans->quotas.aside_pages, first->capacity.pages);
    assert_int_equal(plans->quotas.parallel, 8);
    assert_int_equal(plans->quotas.batch, 1024);
    assert_int_equal(plans->key_type, MOE_F16);
    assert_int_equal(first->capacity.cpu.batch_threads, 8);
    assert_true(plans->lock);
}

TEST(the_35b_fits_24_gib_with_no_settings)
{
    plan(RAM_OF_24_GIB, "");
    assert_in_range(plans->quotas.context, 32768, 131072);
    assert_in_range(plans->quotas.parallel, 4, 8);
    assert_int_equal(plans->quotas.batch, 1024);
    assert_true(plans->lock);
}

TEST(every_size_of_memory_fits_or_is_refused)
{
    bool fitted = false;
    for (uint64_t memory = 21000 * MB; memory < 36000 * MB; memory += 37 * MB) {
        const bool fits = allot_one(memory, "") == 0;
        assert_true(fits || !fitted);
        fitted = fits;
        if (fits && plans->key_type == MOE_F16)
            assert_true(plans->quotas.context >= 32768);
    }
    assert_true(fitted);
}

TEST(settings_are_kept_and_q8_0_buys_their_context)
{
    plan(RAM_OF_24_GIB, "context 100000; parallel 2; batch 100");
    assert_int_equal(plans->quotas.context, 100000);
    assert_int_equal(plans->quotas.parallel, 2);
    assert_int_equal(plans->quotas.batch, 100);
    assert_int_equal(plans->value_type, MOE_Q8_0);

    plan(RAM_OF_24_GIB, "context 8k");
    assert_int_equal(plans->value_type, MOE_F16);
    assert_int_equal(allot_one(RAM_OF_24_GIB, "context 100000; kv_cache f16"), -1);
    plan(64 * GIB, "batch 2");
    assert_int_equal(plans->quotas.parallel, 2);
    refused(64 * GIB, "batch 2; parallel 3", "batch 2 is less than parallel 3");
}

/* From the model's config: 30 layers of 32 states and 3 taps of 8,192; 10 layers of KV in f16. */
#define SNAPSHOT_BYTES ((uint64_t)30 * (32 * 128 * 128 + 3 * 8192) * 4)
#define TOKEN_BYTES ((uint64_t)10 * 2 * 2 * 256 * 2)

TEST(saved_prompts_get_what_is_left_up_to_four_contexts)
{
    plan(RAM_OF_24_GIB, "");
    assert_true(plans->quotas.cache_bytes >= 6 * SNAPSHOT_BYTES);

    plan(256 * GIB, "context 32k");
    const uint64_t most = 4 * 32768 * TOKEN_BYTES + 64 * SNAPSHOT_BYTES;
    assert_in_range(plans->quotas.cache_bytes, most, most + most / 50);
}

TEST(cache_size_is_kept_and_divided_among_the_engines)
{
    plan(64 * GIB, "cache_size 10g; engines 2");
    assert_int_equal(plans->quotas.cache_bytes, 5 * GIB);
    plan(64 * GIB, "cache_size 0");
    assert_int_equal(plans->quotas.cache_bytes, 0);
    refused(RAM_OF_24_GIB, "cache_size 10g", "cache_size");
}

TEST(a_refusal_says_exactly_what_is_short)
{
    refused(21 * GIB, "", "the weights need 20.50 GiB");
    const uint64_t mib = strtoull(err.message + strlen("memory is short by "), NULL, 10);
    assert_int_equal(allot_one(21 * GIB + ((mib - 1) << 20), ""), -1);
    plan(21 * GIB + (mib << 20), "");
}

TEST(locking_leaves_two_gib)
{
    plan(22 * GIB, "");
    assert_false(plans->lock);
    refused(22 * GIB, "mlock on", "short of 2.00 GiB");
    plan(64 * GIB, "mlock off");
    assert_false(plans->lock);
}

TEST(models_share_equally_what_settings_leave)
{
    describe(0, "");
    describe(1, "threads 3 batch=5; context 64k");
    describe(2, "");
    assert_int_equal(allot(3, 8, 70 * GIB), 0);
    assert_int_equal(plans[0].engines->capacity.cpu.threads, 3);
    assert_int_equal(plans[1].engines->capacity.cpu.batch_threads, 5);
    assert_int_equal(plans[2].engines->capacity.cpu.threads, 2);
    assert_int_equal(plans[0].quotas.context, plans[2].quotas.context);
    assert_int_equal(plans[1].quotas.context, 65536);

    assert_int_equal(allot(3, 1, 70 * GIB), 0);
    assert_int_equal(plans[2].engines->capacity.cpu.threads, 1);
    assert_int_equal(allot(3, 8, 60 * GIB), -1);
    assert_int_equal(culprit, 2);

    plans[2].files = plans[0].files;
    assert_int_equal(allot(3, 8, 60 * GIB), 0);
}

TEST(efficiency_cores_join_prefill_and_a_quota_binds_both)
{
    fast_cores = 10;
    describe(0, "");
    describe(1, "");
    assert_int_equal(allot(2, 20, 70 * GIB), 0);
    assert_int_equal(plans[1].engines->capacity.cpu.threads, 5);
    assert_int_equal(plans[1].engines->capacity.cpu.batch_threads, 10);
    assert_int_equal(allot(1, 3, 70 * GIB), 0);
    assert_int_equal(first->capacity.cpu.threads, 3);
    describe(0, "threads 4");
    assert_int_equal(allot(1, 20, 70 * GIB), 0);
    assert_int_equal(first->capacity.cpu.batch_threads, 4);
    assert_int_equal(allot(2, 12, 70 * GIB), 0);
    assert_int_equal(plans[1].engines->capacity.cpu.threads, 8);
    fast_cores = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plenty_of_memory_gives_the_trained_context),
        cmocka_unit_test(the_35b_fits_24_gib_with_no_settings),
        cmocka_unit_test(every_size_of_memory_fits_or_is_refused),
        cmocka_unit_test(settings_are_kept_and_q8_0_buys_their_context),
        cmocka_unit_test(saved_prompts_get_what_is_left_up_to_four_contexts),
        cmocka_unit_test(cache_size_is_kept_and_divided_among_the_engines),
        cmocka_unit_test(a_refusal_says_exactly_what_is_short),
        cmocka_unit_test(locking_leaves_two_gib),
        cmocka_unit_test(models_share_equally_what_settings_leave),
        cmocka_unit_test(efficiency_cores_join_prefill_and_a_quota_binds_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
