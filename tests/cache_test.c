/* Saved prompts in RAM. The fake clients check every token against a run without a cache. */
#include "tests/run/chats.h"

static chat chats[16];

static void start(int context, int parallel, uint64_t cache_bytes)
{
    forget_ram();
    start_world(quotas_with(context, parallel, cache_bytes));
    memset(chats, 0, sizeof(chats));
}

/* With and without recurrent states, and with and without a slot to spare. */
#define IN_EACH_SETTING(parallel)                                                           \
    for (int setting = 0, (parallel);                                                       \
         world.stateless = setting / 2 == 1, (parallel) = setting % 2 ? 1 : 4, setting < 4; \
         setting++)

static chat *opened(int index, int system_seed, int system_tokens, int question_tokens)
{
    chat *fresh = &chats[index];
    *fresh = (chat){0};
    say(fresh, system_seed, system_tokens);
    say(fresh, 1000 + system_seed * 100 + index, question_tokens);
    return fresh;
}

TEST(a_turn_costs_only_what_is_new)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(500));
        chat *talk = opened(0, 1, 500, 101);
        assert_computed(turn(talk, 150), 601, MOE_CACHE_NEW);
        for (int i = 0; i < 12; i++) {
            say(talk, 20 + i, 70 + i);
            assert_computed(turn(talk, 100 + i), 70 + i, MOE_CACHE_HIT);
        }
    }
}

TEST(history_resumes_at_the_first_message_that_differs)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(500));
        chat *talk = opened(0, 1, 500, 200);
        for (int i = 0; i < 4; i++) {
            turn(talk, 150);
            say(talk, 20 + i, 200);
        }
        turn(talk, 150);
        for (int message = talk->messages - 1; message > 0; message--) {
            cut_from(talk, message);
            say(talk, 50 + message, 90);
            const client *edited = turn(talk, 40);
            assert_computed(edited, 90, MOE_CACHE_CHANGED);
            assert_int_equal(edited->request.outcome.message, message);
        }
    }
}

TEST(a_history_that_arrives_whole_is_saved_at_each_message)
{
    world.stateless = false;
    start(4096, 4, CELLS(500));
    chat *talk = opened(0, 1, 300, 100);
    for (int i = 0; i < 20; i++)
        say(talk, 20 + i, 100);
    turn(talk, 10);
    assert_true(world.forward.saves > 10);
    for (int message = 20; message > 1; message -= 3) {
        cut_from(talk, message);
        say(talk, 70, 50);
        assert_computed(turn(talk, 1), 50, MOE_CACHE_CHANGED);
    }
}

static const client *complete(const int32_t *tokens, int count)
{
    moe_task task = make_task(count, 5, 1);
    task.prompt = tokens;
    const client *asker = add_tasks(&task, 1);
    run_until_idle();
    return asker;
}

TEST(plain_prompts_are_saved_at_their_end_at_intervals_and_where_they_part)
{
    world.stateless = false;
    start(8000, 2, CELLS(1000));
    chat *text = opened(0, 1, 7000, 0);
    complete(text->tokens, 7000);
    assert_computed(complete(text->tokens, 7000), 0, MOE_CACHE_HIT);
    text->tokens[6000] ^= 1;
    const client *parted = complete(text->tokens, 7000);
    assert_computed(parted, 7000 - 4096, MOE_CACHE_CHANGED);
    assert_int_equal(parted->request.outcome.common, 6000);
    text->tokens[6001] ^= 1;
    assert_computed(complete(text->tokens, 7000), 1000, MOE_CACHE_CHANGED);
}

TEST(a_miss_says_whether_anything_was_like_it)
{
    world.stateless = false;
    start(4096, 1, CELLS(500));
    chat *talk = opened(0, 1, 300, 100);
    for (int i = 0; i < 10; i++)
        say(talk, 20 + i, 40);
    turn(talk, 10);
    assert_computed(turn(opened(1, 2, 300, 100), 10), 400, MOE_CACHE_NEW);

    /* With no slot to spare, the start of this message was passed over. */
    talk->count = talk->marks[6].at;
    assert_int_equal(complete(talk->tokens, talk->count)->request.outcome.verdict,
                     MOE_CACHE_CHANGED);

    cut_from(talk, 6);
    talk->tokens[5] ^= 1;
    assert_computed(turn(talk, 10), talk->count, MOE_CACHE_CHANGED);
}

TEST(side_requests_do_not_push_out_a_long_conversation)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(24));
        chat *talk = opened(0, 1, 300, 3000);
        turn(talk, 100);
        for (int i = 0; i < 4; i++) {
            for (int side = 0; side < 12; side++)
                turn(opened(1 + side, side % 2 ? 1 : 10 + i, 300, 100 + i), 40);
            say(talk, 20 + i, 50);
            assert_computed(turn(talk, 50), 50, MOE_CACHE_HIT);
        }
        assert_true(moe_cache_count(cache()).evictions > 50);
    }
}

TEST(nor_one_whose_replies_come_back_altered)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(24));
        chat *talk = opened(0, 1, 300, 2500);
        for (int i = 0; i < 6; i++) {
            turn(talk, 100);
            talk->tokens[talk->count - 10] ^= 1;
            say(talk, 20 + i, 50);
        }
        for (int side = 0; side < 12; side++)
            turn(opened(1 + side, 10 + side, 300, 100), 40);
        assert_computed(turn(talk, 50), 100 + 50, MOE_CACHE_CHANGED);
    }
}

TEST(nor_one_whose_messages_were_edited_halfway)
{
    world.stateless = false;
    start(4096, 4, CELLS(24));
    chat *talk = opened(0, 1, 300, 2000);
    for (int i = 0; i < 6; i++) {
        turn(talk, 10);
        say(talk, 20 + i, 150);
        turn(talk, 10);
        cut_from(talk, talk->messages - 1);
        talk->tokens[talk->count - 50] ^= 1;
    }
    turn(talk, 10);
    for (int side = 0; side < 12; side++)
        turn(opened(1 + side, 10 + side, 300, 100), 40);
    say(talk, 30, 50);
    assert_computed(turn(talk, 50), 50, MOE_CACHE_HIT);
}

TEST(duplicates_do_not_push_out_a_shorter_conversation)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(20));
        chat *shorter = opened(0, 1, 100, 900), *longer = opened(1, 2, 100, 2500);
        turn(shorter, 100);
        for (int i = 0; i < 20; i++) {
            turn(longer, 100);
            cut_from(longer, 2);
        }
        say(shorter, 20, 50);
        assert_computed(turn(shorter, 50), 50, MOE_CACHE_HIT);
    }
}

TEST(an_abandoned_conversation_yields_in_time_and_then_says_so)
{
    world.stateless = false;
    start(4096, 4, CELLS(8));
    chat *old = opened(0, 1, 100, 3800);
    turn(old, 100);
    world.now += 3 * 3600e3;
    chat *fresh = opened(1, 2, 100, 500);
    turn(fresh, 100);
    say(fresh, 20, 50);
    assert_computed(turn(fresh, 50), 50, MOE_CACHE_HIT);
    say(old, 21, 10);
    assert_int_equal(turn(old, 1)->request.outcome.verdict, MOE_CACHE_EVICTED);
}

TEST(conversations_that_total_twice_the_context_take_turns_through_ram)
{
    IN_EACH_SETTING (parallel) {
        start(2048, parallel, CELLS(64 + 24));
        for (int i = 0; i < 4; i++)
            turn(opened(i, 1 + i, 100, 400), 50);
        for (int round = 0; round < 4; round++)
            for (int i = 0; i < 4; i++) {
                say(&chats[i], 20 + round, 60);
                assert_computed(turn(&chats[i], 50), 60, MOE_CACHE_HIT);
            }
    }
}

static void ask_together(int count, bool one_group)
{
    for (int i = 0; i < count; i++) {
        world.key = i / 2;
        world.group.bytes[0] = one_group ? 0 : (uint8_t)i;
        ask(opened(i, 1, 1000, 100), 20);
    }
    run_until_idle();
    assert_all_served_without_waste();
}

TEST(requests_that_arrive_together_compute_their_start_once)
{
    IN_EACH_SETTING (parallel) {
        start(2048, parallel, CELLS(500));
        ask_together(4, true);
        assert_in_range(world.forward.tokens, 1000, 1000 + 4 * (100 + HEADER + 20));
    }
}

TEST(requests_that_share_pages_sit_together_in_less_context)
{
    world.stateless = false;
    start(2048, 4, CELLS(500));
    for (int i = 0; i < 4; i++)
        ask(opened(i, 1, 1200, 50), 100);
    while (world.clients[3].tokens == 0)
        step();
    step();
    assert_int_equal(moe_scheduler_work(world.scheduler).reply_tokens, 4);
    run_until_idle();
}

TEST(groups_share_nothing)
{
    IN_EACH_SETTING (parallel) {
        start(8192, parallel, CELLS(500));
        ask_together(4, false);
        world.group.bytes[0] = 9;
        turn(opened(5, 1, 1000, 100), 20);
        for (int i = 0; i < 5; i++) {
            assert_int_equal(world.clients[i].request.cached, 0);
            assert_int_equal(world.clients[i].request.outcome.verdict, MOE_CACHE_NEW);
        }
        world.group.bytes[0] = 2;
        assert_computed(turn(opened(6, 1, 1000, 100), 20), 100, MOE_CACHE_CHANGED);
    }
}

TEST(nobody_waits_for_a_prompt_that_is_held_up)
{
    world.stateless = false;
    for (int way = 0; way < 3; way++) {
        start(8192, 4, CELLS(500));
        client *leader = ask(opened(0, 1, 2000, 100), 20);
        world.key = 1;
        const client *follower = ask(opened(1, 1, 2000, 100), 20);
        step();
        assert_false(follower->started);
        if (way == 0)
            stall(leader, true);
        else if (way == 1)
            moe_request_set_pace(&leader->request, (moe_pace){0, 0}, 0);
        else
            cancel(leader);
        run_until_idle();
        assert_served(follower);
    }
}

TEST(a_retry_goes_on_from_the_cancel)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(500));
        chat *talk = opened(0, 1, 100, 3000);
        client *first = ask(talk, 20);
        while (first->request.computed < 1500)
            step();
        cancel(first);
        cut_from(talk, 2);
        assert_computed(turn(talk, 20), 3100 - (int)first->request.computed, MOE_CACHE_HIT);
    }
}

static void reload(uint64_t cache_bytes)
{
    moe_quotas quotas = world.forward.quotas;
    quotas.cache_bytes = cache_bytes;
    if (cache())
        moe_cache_bequeath(cache());
    start_world(quotas);
}

TEST(prompts_outlive_a_reload_that_changes_the_size)
{
    IN_EACH_SETTING (parallel) {
        start(4096, parallel, CELLS(200));
        chat *talk = opened(0, 1, 300, 1000);
        turn(talk, 100);
        const int sizes[] = {200, 900, 100};
        for (int i = 0; i < MOE_COUNT(sizes); i++) {
            reload(CELLS(sizes[i]));
            say(talk, 20 + i, 50);
            assert_computed(turn(talk, 50), 50, MOE_CACHE_HIT);
        }
        reload(CELLS(10));
        assert_in_range(ram_bytes(), 0, CELLS(10 + 4));
        reload(0);
        assert_int_equal(ram_bytes(), 0);
    }
}

TEST(a_spill_into_little_ram_keeps_the_longest)
{
    world.stateless = false;
    start(4096, 4, CELLS(70));
    turn(opened(0, 1, 100, 1700), 50);
    for (int i = 1; i < 5; i++)
        turn(opened(i, 1 + i, 100, 300), 50);
    reload(CELLS(70));
    say(&chats[0], 20, 50);
    assert_computed(turn(&chats[0], 50), 50, MOE_CACHE_HIT);
}

TEST(a_prompt_too_long_for_ram_costs_the_others_nothing)
{
    world.stateless = false;
    for (int running = 0; running < 2; running++) {
        start(8192, 4, CELLS(50));
        turn(opened(0, 1, 100, 500), 50);
        const client *longer = ask(opened(1, 2, 100, 4000), 50);
        while (longer->tokens < (running ? 1 : 50))
            step();
        assert_false(moe_cache_spill(cache()));
        assert_int_equal(moe_cache_count(cache()).evictions, 0);
        reload(CELLS(50));
        say(&chats[0], 20, 50);
        assert_computed(turn(&chats[0], 50), 50, MOE_CACHE_HIT);
    }
}

TEST(another_model_finds_nothing)
{
    world.stateless = false;
    start(4096, 4, CELLS(200));
    turn(opened(0, 1, 300, 1000), 100);
    world.home.identity.bytes[0]++;
    reload(CELLS(200));
    assert_int_equal(turn(opened(0, 1, 300, 1000), 100)->request.cached, 0);
}

TEST(nothing_is_saved_from_a_failed_device)
{
    world.stateless = true;
    start(4096, 4, CELLS(200));
    turn(opened(0, 1, 300, 1000), 100);
    world.forward.broken = true;
    reload(CELLS(200));
    assert_int_equal(turn(opened(0, 1, 300, 1000), 100)->request.cached, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_turn_costs_only_what_is_new),
        cmocka_unit_test(history_resumes_at_the_first_message_that_differs),
        cmocka_unit_test(a_history_that_arrives_whole_is_saved_at_each_message),
        cmocka_unit_test(plain_prompts_are_saved_at_their_end_at_intervals_and_where_they_part),
        cmocka_unit_test(a_miss_says_whether_anything_was_like_it),
        cmocka_unit_test(side_requests_do_not_push_out_a_long_conversation),
        cmocka_unit_test(nor_one_whose_replies_come_back_altered),
        cmocka_unit_test(nor_one_whose_messages_were_edited_halfway),
        cmocka_unit_test(duplicates_do_not_push_out_a_shorter_conversation),
        cmocka_unit_test(an_abandoned_conversation_yields_in_time_and_then_says_so),
        cmocka_unit_test(conversations_that_total_twice_the_context_take_turns_through_ram),
        cmocka_unit_test(requests_that_arrive_together_compute_their_start_once),
        cmocka_unit_test(requests_that_share_pages_sit_together_in_less_context),
        cmocka_unit_test(groups_share_nothing),
        cmocka_unit_test(nobody_waits_for_a_prompt_that_is_held_up),
        cmocka_unit_test(a_retry_goes_on_from_the_cancel),
        cmocka_unit_test(prompts_outlive_a_reload_that_changes_the_size),
        cmocka_unit_test(a_spill_into_little_ram_keeps_the_longest),
        cmocka_unit_test(a_prompt_too_long_for_ram_costs_the_others_nothing),
        cmocka_unit_test(another_model_finds_nothing),
        cmocka_unit_test(nothing_is_saved_from_a_failed_device),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
