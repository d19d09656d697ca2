/* Several keys on one scheduler, with the fake forward pass and a fake clock. */
#include "tests/run/random_clients.h"

enum {
    HEAVY = 1,
    LIGHT,
    THIRD,
};

static void start(int context, int parallel, int batch, int aside_tokens, int aside_states)
{
    start_world((moe_quotas){.context = context,
                             .parallel = parallel,
                             .batch = batch,
                             .aside_pages = moe_pages_for(aside_tokens),
                             .aside_states = aside_states,
                             .guest_pages = moe_pages_for(context / 8),
                             .guest_states = 1});
}

static void act_as(uint64_t key, double weight)
{
    world.key = key;
    world.weight = weight;
}

static void add_many(int count, int prompt, int max_tokens)
{
    while (count-- > 0)
        add(prompt, max_tokens, 1);
}

static void run(int steps)
{
    while (steps-- > 0)
        assert_int_equal(step(), 1);
}

static long tokens_of(uint64_t key)
{
    long sum = 0;
    for (const client *next = world.clients; next < world.clients + world.client_count; next++)
        sum += next->request.key == key ? next->tokens : 0;
    return sum;
}

static long computed_for(uint64_t key)
{
    long sum = 0;
    for (const client *next = world.clients; next < world.clients + world.client_count; next++)
        sum += next->request.key == key ? (long)next->request.computed : 0;
    return sum;
}

/* In steps, but for the width: the most tokens of a step after its first token. */
typedef struct experience {
    int first_token, longest_gap, steps, widest;
} experience;

static experience follow(const client *chat)
{
    experience seen = {0};
    for (int last = 0; !chat->ended;) {
        const int before = chat->tokens;
        run(1);
        assert_true(++seen.steps < 10000);
        if (before > 0 && world.forward.step_tokens > seen.widest)
            seen.widest = world.forward.step_tokens;
        if (chat->tokens == before)
            continue;
        if (before == 0)
            seen.first_token = seen.steps;
        else if (seen.steps - last > seen.longest_gap)
            seen.longest_gap = seen.steps - last;
        last = seen.steps;
    }
    assert_served(chat);
    return seen;
}

static void finish_all(void)
{
    run_until_idle();
    assert_all_served_without_waste();
}

/* With the most and the least room to set aside that a plan gives, and at any moment. */
TEST(a_short_chat_streams_beside_fifty_long_prompts)
{
    static const int prompts[] = {250, 500, 1000, 1800};
    for (int i = 0; i < 2 * MOE_COUNT(prompts); i++) {
        start(2048, 4, 256, i % 2 ? 2048 : 512, i % 2 ? 4 : 1);
        act_as(HEAVY, 1);
        add_many(50, prompts[i / 2], 12);
        act_as(LIGHT, 1);
        for (int chat = 0; chat < 5; chat++) {
            run(1 + 3 * chat);
            const long before = computed_for(HEAVY) + tokens_of(HEAVY);
            const experience seen = follow(add(20, 15, 1));
            assert_in_range(seen.first_token, 1, 2);
            assert_int_equal(seen.longest_gap, 1);
            assert_in_range(seen.widest, 1, 4 + 256 / 4);
            assert_true(computed_for(HEAVY) + tokens_of(HEAVY) >= before + seen.steps);
        }
        finish_all();
    }
}

TEST(keys_that_cannot_sit_together_take_short_turns)
{
    for (int parallel = 1; parallel <= 4; parallel += 3) {
        start(2048, parallel, 128, 512, 1);
        act_as(HEAVY, 1);
        add_many(50, 2040, 3);
        run(2);
        act_as(LIGHT, 1);
        const long before = computed_for(HEAVY);
        const experience seen = follow(add(20, 100, 1));
        assert_int_equal(seen.first_token, 1);
        assert_in_range(seen.longest_gap, 2, 5);
        assert_in_range(seen.widest, 1, 32);
        assert_true(computed_for(HEAVY) - before >= 15 * 32);
        finish_all();
    }
}

/* Choices and stalled readers are how one key comes to hold all that can be set aside. */
TEST(a_key_that_holds_all_memory_leaves_room_for_a_guest)
{
    start(1024, 4, 256, 256, 1);
    act_as(HEAVY, 1);
    add(700, 300, 1);
    add(180, 300, MOE_MAX_CHOICES);
    add(20, 300, MOE_MAX_CHOICES);
    add_many(20, 60, 300);
    run(60);
    assert_false(world.clients[world.client_count - 1].started);
    act_as(LIGHT, 1);
    const experience seen = follow(add(70, 20, 1));
    assert_in_range(seen.first_token, 1, 3);
    assert_int_equal(seen.longest_gap, 1);
    for (int i = 1; i < world.client_count - 1; i++)
        cancel(&world.clients[i]);
    run_until_idle();
    assert_served(&world.clients[0]);
}

TEST(seats_go_by_weight)
{
    static const struct {
        int parallel;
        double weight;
    } cases[] = {{4, 1}, {4, 3}, {3, 1}, {1, 1}, {1, 4}, {2, 2}, {8, 0.5}, {4, 9}};
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        start(4096, cases[i].parallel, 64, 4096, 8);
        act_as(HEAVY, cases[i].weight);
        add_many(60, 2, 100);
        act_as(LIGHT, 1);
        add_many(60, 2, 100);
        run(600);
        const double all = (double)(tokens_of(HEAVY) + tokens_of(LIGHT));
        assert_near(all, 600 * cases[i].parallel, 0);
        assert_near(tokens_of(LIGHT) / all, 1 / (1 + cases[i].weight), 0.02);
        assert_in_range(world.forward.imports, 0, 600 / 2);
    }
}

TEST(prompt_tokens_go_by_weight_and_not_by_requests)
{
    start(8192, 8, 64, 8192, 8);
    act_as(HEAVY, 1);
    add_many(4, 900, 1);
    act_as(LIGHT, 5);
    add(2000, 1, 1);
    act_as(THIRD, 2);
    add(2000, 1, 1);
    run(25);
    assert_near(computed_for(HEAVY), 200, 2);
    assert_near(computed_for(LIGHT), 1000, 2);
    assert_near(computed_for(THIRD), 400, 2);
    finish_all();
}

TEST(memory_that_holds_one_prompt_at_a_time_goes_by_weight)
{
    start(512, 4, 128, 128, 4);
    act_as(HEAVY, 1);
    add_many(50, 400, 5);
    act_as(LIGHT, 3);
    add_many(50, 400, 5);
    while (tokens_of(HEAVY) + tokens_of(LIGHT) < 40 * 5)
        run(1);
    assert_near(tokens_of(LIGHT), 30 * 5, 5);
    finish_all();
}

/* The key is there throughout, with one reply that is stalled or that runs. */
TEST(an_idle_or_modest_key_saves_no_credit)
{
    for (int stalled = 0; stalled < 2; stalled++) {
        start(4096, 8, 64, 4096, 8);
        act_as(LIGHT, 1);
        client *modest = add(2, 500, 1);
        run(1);
        stall(modest, stalled);
        act_as(HEAVY, 1);
        add_many(60, 2, 100);
        run(350);
        act_as(LIGHT, 1);
        add_many(20, 2, 100);
        const long before = tokens_of(HEAVY);
        run(40);
        assert_near(tokens_of(HEAVY) - before, 4 * 40, 16);
    }
}

/* Each chat has a key of its own, as each address has, and there are always several. */
TEST(a_stream_of_newcomers_starves_no_long_prompt)
{
    for (int parallel = 1; parallel <= 4; parallel += 3) {
        start(512, parallel, 64, 128, 4);
        act_as(LIGHT, 1);
        add(5, 8, 1);
        run(1);
        act_as(HEAVY, 1);
        const client *large = add(500, 5, 1);
        while (!large->ended) {
            assert_true(world.client_count < MOST_CLIENTS);
            act_as(100 + world.client_count, 1);
            add(5, 8, 1);
            run(4);
        }
        finish_all();
    }
}

static void set_pace(client *paced, uint64_t allowance, double per_second)
{
    moe_request_set_pace(&paced->request, (moe_pace){allowance, per_second}, fake_clock());
}

TEST(an_allowance_stops_prompt_and_reply_at_the_token)
{
    start(256, 1, 64, 256, 1);
    client *paced = add(100, 50, 1);
    static const int allowances[] = {0, 70, 20, 120};
    static const int charges[] = {0, 70, 70, 120};
    for (int i = 0; i < MOE_COUNT(allowances); i++) {
        set_pace(paced, allowances[i], 0);
        run_until_idle();
        assert_int_equal(paced->request.computed + paced->tokens, charges[i]);
        assert_true(isinf(moe_scheduler_deadline(world.scheduler)));
        assert_int_equal(follow(add(5, 5, 1)).steps, 5);
    }
    set_pace(paced, 120, 4);
    while (!paced->ended) {
        if (!step())
            world.now = moe_scheduler_deadline(world.scheduler);
    }
    assert_near(world.now, 30 * 250, 1);
    assert_all_served_without_waste();
}

TEST(a_paced_reply_is_never_cut_and_holds_up_no_other_key)
{
    start(256, 4, 256, 64, 1);
    act_as(HEAVY, 1);
    client *paced = add(200, 50, 1);
    set_pace(paced, 210, 0);
    const client *own = add(200, 5, 1);
    run_until_idle();
    world.now += 100.0 * MOE_PATIENCE_MS;
    assert_int_equal(step(), 0);
    assert_false(paced->ended || own->started);

    act_as(LIGHT, 1);
    assert_int_equal(follow(add(10, 20, 1)).steps, 20);
    assert_int_equal(paced->tokens, 10);

    /* This one needs its memory, and waits no longer than for a reply at full speed. */
    assert_in_range(follow(add(200, 5, 1)).first_token, 41, 42);
    finish_all();
}

TEST(a_small_paced_reply_keeps_its_pace_while_others_use_the_context)
{
    start(256, 4, 256, 64, 1);
    act_as(LIGHT, 1);
    client *paced = add(5, 50, 1);
    set_pace(paced, 10, 0);
    run_until_idle();
    act_as(HEAVY, 1);
    add(10, 240, 1);
    add_many(3, 240, 10);
    run_until_idle();
    assert_int_equal(paced->tokens, 5);
    set_pace(paced, MOE_UNLIMITED, 0);
    finish_all();
}

TEST(random_keys_paces_stalls_and_cancels)
{
    for (int seed = 0; seed < 150; seed++) {
        srand48(seed);
        run_random_mix(random_quotas(300), seed % 2, between(2, 5));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_short_chat_streams_beside_fifty_long_prompts),
        cmocka_unit_test(keys_that_cannot_sit_together_take_short_turns),
        cmocka_unit_test(a_key_that_holds_all_memory_leaves_room_for_a_guest),
        cmocka_unit_test(seats_go_by_weight),
        cmocka_unit_test(prompt_tokens_go_by_weight_and_not_by_requests),
        cmocka_unit_test(memory_that_holds_one_prompt_at_a_time_goes_by_weight),
        cmocka_unit_test(an_idle_or_modest_key_saves_no_credit),
        cmocka_unit_test(a_stream_of_newcomers_starves_no_long_prompt),
        cmocka_unit_test(an_allowance_stops_prompt_and_reply_at_the_token),
        cmocka_unit_test(a_paced_reply_is_never_cut_and_holds_up_no_other_key),
        cmocka_unit_test(a_small_paced_reply_keeps_its_pace_while_others_use_the_context),
        cmocka_unit_test(random_keys_paces_stalls_and_cancels),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
