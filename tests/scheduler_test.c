/* One key's requests on the fake forward pass: batching, memory, stalls and shortlists. */
#include "tests/run/random_clients.h"

/* With as much room to set aside as a plan ever gives. */
static void start(int context, int parallel, int batch)
{
    start_world((moe_quotas){.context = context,
                             .parallel = parallel,
                             .batch = batch,
                             .aside_pages = moe_pages_for(context),
                             .aside_states = parallel});
}

TEST(allocations_are_seen)
{
    if (!count_allocations()) {
        print_message("allocations are counted only under a sanitizer\n");
        skip();
    }
    start(64, 1, 8);
    const long before = allocations;
    start(64, 1, 8);
    assert_true(allocations > before);
}

TEST(one_request_may_fill_the_context)
{
    start(250, 4, 64);
    const client *longest = add(249, 1000, 1);
    const client *talkative = add(1, 1000, 1);
    run_until_idle();
    assert_int_equal(longest->tokens, 1);
    assert_int_equal(talkative->tokens, 249);
    assert_all_served_without_waste();
    assert_int_equal(add(250, 1, 1)->err.kind, MOE_E_CONTEXT);
    assert_int_equal(add(1, 1, MOE_MAX_CHOICES + 1)->err.kind, MOE_E_INVALID);
}

TEST(max_tokens_is_not_reserved_and_the_newest_is_set_aside)
{
    start(256, 4, 256);
    const client *oldest = add(10, 1000, 1);
    add(10, 1000, 1);
    add(10, 1000, 1);
    const client *newest = add(10, 1000, 1);
    step();
    assert_int_equal(newest->tokens, 1);
    for (int steps = 1; !oldest->ended; steps++) {
        assert_int_equal(oldest->tokens, steps);
        step();
    }
    assert_false(newest->ended);
    run_until_idle();
    assert_true(world.forward.exports > 0 && world.forward.imports > 0);
    assert_all_served_without_waste();
}

TEST(choices_share_one_prefill_even_above_parallel)
{
    for (int prompt = 95; prompt <= 97; prompt++) {
        start(128, 2, 64);
        const client *many = add(prompt, 100, MOE_MAX_CHOICES);
        run_until_idle();
        assert_all_served_without_waste();
        assert_memory_not_equal(many->replies[0][0].tokens, many->replies[0][1].tokens, 100);
    }
}

TEST(prefill_is_wide_alone_and_narrow_beside_a_stream)
{
    start(8192, 4, 1024);
    client *stream = add(3, 500, 1);
    step();
    world.ms_a_token = 10;
    add(8000, 1, 1);
    for (int steps = 2; steps < 10; steps++) {
        step();
        assert_int_equal(stream->tokens, steps);
        assert_in_range(world.forward.step_tokens, 33, 51);
    }
    world.ms_a_token = 0;
    step();
    step();
    assert_int_equal(world.forward.step_tokens, 1 + 256);
    cancel(stream);
    step();
    assert_int_equal(world.forward.step_tokens, 1024);
}

TEST(prompts_beside_a_stream_get_longer_steps_where_experts_are_streamed)
{
    start_world((moe_quotas){8192, 4, 1024, moe_pages_for(8192), 4, .streams = true});
    add(3, 500, 1);
    step();
    world.ms_a_token = 10;
    add(8000, 1, 1);
    for (int steps = 0; steps < 4; steps++)
        step();
    assert_in_range(world.forward.step_tokens, 190, 201);
}

TEST(pages_are_lent_again_once_the_highest_are_free)
{
    start(8192, 4, 1024);
    client *brief = add(3, 500, 1);
    step();
    client *lengthy = add(200, 500, 1);
    for (int steps = 0; steps < 8; steps++)
        step();
    assert_int_equal(world.forward.pages_used, 8);
    cancel(lengthy);
    while (brief->tokens < 40)
        step();
    assert_int_equal(world.forward.pages_used, 2);
}

TEST(a_short_prompt_passes_long_ones_running_and_queued)
{
    start(8192, 4, 1024);
    add(7000, 1, 1);
    const client *queued = add(7000, 1, 1);
    step();
    const client *brief = add(20, 1, 1);
    step();
    assert_served(brief);
    assert_in_range(world.forward.step_tokens, 21, 20 + 256);
    assert_false(queued->started);
    run_until_idle();
    assert_all_served_without_waste();
}

TEST(short_prompts_cannot_hold_back_a_long_one_for_ever)
{
    start(256, 4, 64);
    add(5, 8, 1);
    const client *large = add(250, 1, 1);
    while (!large->ended) {
        assert_true(world.client_count < MOST_CLIENTS);
        add(5, 8, 1);
        step();
        step();
    }
    assert_served(large);
}

TEST(a_request_with_many_prompts_takes_turns)
{
    start(64, 1, 64);
    const moe_task tasks[] = {make_task(4, 1, 1), make_task(4, 1, 1), make_task(4, 1, 1)};
    const client *many = add_tasks(tasks, MOE_COUNT(tasks));
    const client *one = add(4, 1, 1);
    step();
    step();
    assert_served(one);
    assert_int_equal(many->tokens, 1);
}

TEST(cancel_takes_effect_before_the_next_step)
{
    start(256, 2, 16);
    client *decoding = add(1, 100, 1);
    client *reading = add(200, 100, 3);
    client *queued = add(200, 100, 1);
    step();
    cancel(queued);
    cancel(reading);
    step();
    assert_int_equal(world.forward.step_tokens, 1);
    cancel(decoding);
    assert_int_equal(step(), 0);
}

TEST(a_stalled_reader_gives_up_its_slot_and_pages_and_resumes)
{
    start(256, 1, 256);
    client *stalled = add(230, 20, 1);
    step();
    stall(stalled, true);
    const client *other = add(200, 1000, 1);
    run_until_idle();
    assert_served(other);
    assert_true(isinf(moe_scheduler_deadline(world.scheduler)));

    world.now += 100.0 * MOE_PATIENCE_MS;
    assert_int_equal(step(), 0);
    stall(stalled, false);
    run_until_idle();
    assert_all_served_without_waste();
}

TEST(stalled_readers_that_fill_all_memory_lose_it_in_turn)
{
    start(256, 4, 256);
    client *stalled[2];
    for (int i = 0; i < 2; i++, world.now += 1000) {
        stalled[i] = add(230, 20, 1);
        step();
        stall(stalled[i], true);
    }
    const client *waiting = add(100, 5, 1);
    assert_int_equal(step(), 0);
    assert_near(moe_scheduler_deadline(world.scheduler), MOE_PATIENCE_MS, 0);

    world.now = 2 * MOE_PATIENCE_MS;
    run_until_idle();
    assert_served(waiting);
    assert_int_equal(stalled[0]->err.kind, MOE_E_UNAVAILABLE);
    assert_false(stalled[1]->ended);
}

TEST(nan_ends_only_its_own_request)
{
    start(256, 4, 64);
    moe_task tasks[] = {make_task(2, 9, 3), make_task(5, 9, 2)};
    tasks[0].prompt = (const int32_t[]){1, FAKE_POISON};
    const client *poisoned = add_tasks(tasks, MOE_COUNT(tasks));
    const client *mate = add(5, 9, 1);
    run_until_idle();
    assert_contains(poisoned->err.message, "NaN");
    assert_served(mate);

    add(5, 9, 1);
    world.forward.broken = true;
    assert_int_equal(step(), -1);
}

TEST(timings_run_from_the_first_step)
{
    start(256, 1, 16);
    world.ms_a_token = 2;
    add(7, 3, 1);
    const client *second = add(40, 6, 1);
    run_until_idle();
    assert_near(second->replies[0][0].timings.prompt_ms, 80, 0);
    assert_near(second->replies[0][0].timings.predicted_ms, 10, 0);
}

/* Each token is checked against the sampler's own reading of the whole row. */
TEST(shortlists_give_the_tokens_that_whole_rows_give)
{
    static const moe_bias biases[] = {{9, 1.5F}, {5, 100}, {30, -INFINITY}, {9, 0.25F}, {49, 9}};
    srand48(1);
    for (int round = 0; round < 64; round++) {
        start(256, 4, 64);
        world.forward.offers_shortlists = true;
        for (int i = 0; i < 4; i++) {
            moe_task task = make_task(between(1, 20), 30, between(1, 2));
            task.sampling = (moe_sampling){
                .temperature = (float)between(0, 3) / 2,
                .top_k = between(0, 3) ? between(1, 10) : MOE_MAX_TOP_K,
                .top_p = round & 1 ? 0.8F : 1,
                .min_p = round & 2 ? 0.3F : 0,
                .presence_penalty = round & 4 ? 1.5F : 0,
                .frequency_penalty = round & 8 ? -0.25F : 0,
                .repetition_penalty = round & 16 ? 1.3F : 1,
            };
            task.ignore_eos = between(0, 1);
            task.biases = biases;
            task.bias_count = between(0, MOE_COUNT(biases));
            add_tasks(&task, 1);
        }
        run_until_idle();
        assert_all_served_without_waste();
        assert_int_equal(world.forward.fetches, 0);
    }
}

TEST(constraints_hold_for_each_choice_beside_free_replies)
{
    static const moe_bias biases[] = {{9, 1.5F}, {30, -INFINITY}};
    srand48(2);
    int overruled = 0, tokens = 0;
    for (int round = 0; round < 48; round++) {
        start(256, 4, 64);
        world.forward.offers_shortlists = round % 3 > 0;
        for (int i = 0; i < 4; i++) {
            moe_task task = make_task(between(1, 20), 30, between(1, 3));
            task.sampling.temperature = (float)between(0, 3) / 2;
            task.sampling.top_k = between(1, 10);
            task.top_logprobs = round % 3 == 2 ? between(-1, 0) : -1;
            task.ignore_eos = between(0, 1);
            task.biases = biases;
            task.bias_count = between(0, MOE_COUNT(biases));
            add_tasks(&task, 1)->constrained = i != round % 4;
        }
        run_until_idle();
        assert_all_served_without_waste();
        assert_true(round % 3 != 1 || world.forward.fetches == 0);
        assert_int_equal(world.clients[round % 4].overruled, 0);
        overruled += world.clients[(round + 1) % 4].overruled;
        tokens += world.clients[(round + 1) % 4].tokens;
    }
    assert_in_range(overruled, tokens / 4, tokens * 3 / 4);
}

TEST(only_draws_that_need_a_whole_row_fetch_it)
{
    start(256, 4, 64);
    world.forward.offers_shortlists = true;
    const int top_ks[] = {20, 0, MOE_MAX_TOP_K + 1, 20};
    for (int i = 0; i < MOE_COUNT(top_ks); i++) {
        moe_task task = make_task(5, 1 << i, 1);
        task.sampling.top_k = top_ks[i];
        task.top_logprobs = i == 3 ? 0 : -1;
        add_tasks(&task, 1);
    }
    run_until_idle();
    assert_all_served_without_waste();
    assert_int_equal(world.forward.fetches, 2 + 4 + 8);
}

TEST(a_row_with_no_shortlist_gives_its_own_error)
{
    moe_bias bans[FAKE_TOKENS];
    for (int i = 0; i < FAKE_TOKENS; i++)
        bans[i] = (moe_bias){i, -INFINITY};
    start(256, 4, 64);
    world.forward.offers_shortlists = true;
    moe_task task = make_task(1, 9, 1);
    task.sampling.top_k = 5;
    const client *sound = add_tasks(&task, 1);
    task.biases = bans;
    task.bias_count = FAKE_TOKENS;
    const client *banned = add_tasks(&task, 1);
    task.bias_count = 0;
    task.prompt = (const int32_t[]){FAKE_POISON};
    const client *poisoned = add_tasks(&task, 1);
    run_until_idle();
    assert_served(sound);
    assert_string_equal(banned->err.field, "logit_bias");
    assert_contains(poisoned->err.message, "NaN");
}

TEST(random_arrivals_stalls_and_cancels)
{
    long imports = 0;
    long copies = 0;
    for (int seed = 0; seed < 150; seed++) {
        srand48(seed);
        run_random_mix(random_quotas(300), seed % 2, 1);
        imports += world.forward.imports;
        copies += world.forward.copies;
    }
    assert_true(imports > 1000 && copies > 1000);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(allocations_are_seen),
        cmocka_unit_test(one_request_may_fill_the_context),
        cmocka_unit_test(max_tokens_is_not_reserved_and_the_newest_is_set_aside),
        cmocka_unit_test(choices_share_one_prefill_even_above_parallel),
        cmocka_unit_test(prefill_is_wide_alone_and_narrow_beside_a_stream),
        cmocka_unit_test(prompts_beside_a_stream_get_longer_steps_where_experts_are_streamed),
        cmocka_unit_test(pages_are_lent_again_once_the_highest_are_free),
        cmocka_unit_test(a_short_prompt_passes_long_ones_running_and_queued),
        cmocka_unit_test(short_prompts_cannot_hold_back_a_long_one_for_ever),
        cmocka_unit_test(a_request_with_many_prompts_takes_turns),
        cmocka_unit_test(cancel_takes_effect_before_the_next_step),
        cmocka_unit_test(a_stalled_reader_gives_up_its_slot_and_pages_and_resumes),
        cmocka_unit_test(stalled_readers_that_fill_all_memory_lose_it_in_turn),
        cmocka_unit_test(nan_ends_only_its_own_request),
        cmocka_unit_test(timings_run_from_the_first_step),
        cmocka_unit_test(shortlists_give_the_tokens_that_whole_rows_give),
        cmocka_unit_test(constraints_hold_for_each_choice_beside_free_replies),
        cmocka_unit_test(only_draws_that_need_a_whole_row_fetch_it),
        cmocka_unit_test(a_row_with_no_shortlist_gives_its_own_error),
        cmocka_unit_test(random_arrivals_stalls_and_cancels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
