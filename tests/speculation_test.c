/* Drafts in the scheduler, on a fake clock. Every token is checked against a run without them. */
#include "engine/run/echo.h"
#include "tests/run/random_clients.h"

#define REPLY 400

static const moe_speculation OFF = {0};
static const moe_speculation MTP = {12, 3, .mtp = true, .steady = true};
static const moe_speculation NGRAM = {28, 7, .copies = true, .steady = true};
static const moe_speculation AUTO = {15, 15, true, true, false};
static const moe_speculation AUTO_COPIES = {15, 15, true, false, false};

/* A step of one token takes 10 ms, and each further token `wider` of that. */
static void begin(moe_speculation speculation, int period, int guess_percent, double wider)
{
    start_world((moe_quotas){.context = 8192,
                             .parallel = 8,
                             .batch = 256,
                             .aside_pages = 256,
                             .aside_states = 8,
                             .speculation = speculation});
    world.ms_a_token = 10 * wider;
    fake_habits.period = period;
    fake_habits.guess_percent = guess_percent;
    fake_habits.step_ms = 10 - world.ms_a_token;
    fake_habits.round_ms = 0.6;
}

static client *add_greedy(int prompt_count, int max_tokens)
{
    moe_task task = make_task(prompt_count, max_tokens, 1);
    task.prompt = world.text + world.client_count;
    task.sampling = (moe_sampling){.top_p = 1, .repetition_penalty = 1};
    return add_tasks(&task, 1);
}

/* Returns the time that it took. */
static double serve(int groups, int together, int max_tokens)
{
    const double began = fake_clock();
    for (int group = 0; group < groups; group++) {
        for (int i = 0; i < together; i++)
            add_greedy(3, max_tokens);
        run_until_idle();
    }
    assert_all_served_without_waste();
    return fake_clock() - began;
}

typedef struct workload {
    int period, guess_percent;
    double wider;
    int groups, together, max_tokens;
} workload;

static double speed_up(moe_speculation speculation, workload work)
{
    begin(OFF, work.period, work.guess_percent, work.wider);
    const double plain = serve(work.groups, work.together, work.max_tokens);
    begin(speculation, work.period, work.guess_percent, work.wider);
    return plain / serve(work.groups, work.together, work.max_tokens);
}

TEST(all_some_or_none_of_the_drafts_are_accepted)
{
    for (int percent = 0; percent <= 100; percent += 50) {
        begin(MTP, 0, percent, 0.2);
        const moe_timings *timings = &add_greedy(20, 1 + 4 * 50)->replies[0][0].timings;
        run_until_idle();
        assert_all_served_without_waste();
        assert_int_equal(timings->drafted, world.forward.drafted);
        assert_int_equal(timings->accepted, world.forward.accepted);
        if (percent == 50)
            assert_in_range(timings->accepted, timings->drafted / 6, timings->drafted / 2);
        else
            assert_int_equal(timings->accepted, percent ? 3 * 50 : 0);
        if (percent == 100)
            assert_int_equal(timings->drafted, 3 * 50);
    }
}

TEST(a_step_reports_its_drafts_by_source)
{
    for (int mtp = 0; mtp < 2; mtp++) {
        begin(mtp ? MTP : NGRAM, 5, 70, 0.2);
        add_greedy(20, 100);
        long drafted = 0, accepted = 0, replies = 0;
        while (step()) {
            const moe_work work = moe_scheduler_work(world.scheduler);
            assert_int_equal(work.drafted[mtp ? MOE_DRAFT_COPY : MOE_DRAFT_MTP], 0);
            drafted += work.drafted[mtp ? MOE_DRAFT_MTP : MOE_DRAFT_COPY];
            accepted += work.accepted[mtp ? MOE_DRAFT_MTP : MOE_DRAFT_COPY];
            replies += work.reply_tokens;
        }
        assert_int_equal(drafted, world.forward.drafted);
        assert_int_equal(accepted, world.forward.accepted);
        assert_in_range(accepted, 30, drafted - 1);
        assert_int_equal(replies, 99);
    }
}

TEST(a_reply_ends_inside_its_drafts_as_it_would_without)
{
    for (int stop = 1; stop <= 9; stop++) {
        begin(MTP, 0, 100, 0.2);
        client *stopped = add_greedy(30, REPLY), *limited = add_greedy(30, stop);
        stopped->stop_after = stop;
        run_until_idle();
        assert_all_served_without_waste();
        assert_int_equal(stopped->tokens, stop);
        assert_int_equal(limited->tokens, stop);
    }
    begin(MTP, 0, 100, 0.2);
    const client *cramped = add_greedy(8192 - 6, REPLY);
    run_until_idle();
    assert_int_equal(cramped->tokens, 6);
}

TEST(drafts_do_not_pass_a_pace)
{
    for (uint64_t allowance = 21; allowance < 30; allowance++) {
        begin(MTP, 0, 100, 0.2);
        client *paced = add_greedy(20, REPLY);
        moe_request_set_pace(&paced->request, (moe_pace){allowance, 0}, 0);
        run_until_idle();
        assert_int_equal(paced->request.charged, allowance);
    }
}

TEST(masks_apply_to_drafts_and_mostly_need_no_whole_row)
{
    begin(MTP, 3, 100, 0.2);
    world.forward.offers_shortlists = true;
    client *masked = add_greedy(20, REPLY);
    masked->constrained = true;
    run_until_idle();
    assert_all_served_without_waste();
    assert_true(masked->overruled > 50 && world.forward.accepted > 50);
    assert_in_range(world.forward.fetches, 1, world.forward.accepted / 2);
}

TEST(random_mixes_get_the_replies_that_they_would_alone)
{
    long accepted = 0, rejected = 0;
    for (int seed = 0; seed < 100; seed++) {
        srand48(seed);
        moe_quotas quotas = random_quotas(300);
        quotas.speculation = random_speculation();
        run_random_mix(quotas, seed % 2, between(1, 3));
        accepted += world.forward.accepted;
        rejected += world.forward.drafted - world.forward.accepted;
    }
    assert_true(accepted > 10000 && rejected > 10000);
}

TEST(auto_spends_under_2_percent_on_drafts_that_do_not_pay)
{
    static const workload hopeless[] = {
        {0, 0, 0.2, 8, 1, REPLY},    /* noise, and an MTP block that is sure of itself */
        {0, 0, 0.05, 8, 1, REPLY},   /* on a machine where drafts are cheap */
        {0, 20, 0.25, 8, 1, REPLY},  /* just too few are right */
        {0, 0, 0.2, 120, 1, 12},     /* each reply is too short to learn from */
        {0, 0, 0.2, 4, 4, REPLY},    /* four streams */
        {0, 40, 0.4, 2, 8, REPLY},   /* these would hardly pay even alone */
        {7, 100, 0.98, 8, 1, REPLY}, /* all are right, but a draft costs a step */
    };
    for (int i = 0; i < MOE_COUNT(hopeless); i++) {
        for (int mtp = 0; mtp < 2; mtp++) {
            const double found = speed_up(mtp ? AUTO : AUTO_COPIES, hopeless[i]);
            if (found < 0.98)
                fail_msg("workload %d, %s MTP: %.3f", i, mtp ? "with" : "without", found);
        }
        assert_true(speed_up(MTP, hopeless[i]) < 0.98);
    }
}

/* The first steps of each reply are `slow` times as long, and every step has some noise. */
static double serve_unevenly(moe_speculation speculation, int guess_percent, double slow)
{
    begin(speculation, 0, guess_percent, 0.35);
    srand48(1);
    for (int i = 0; i < 8; i++) {
        const client *served = add_greedy(3, 200);
        for (int steps = 0; !served->ended; steps++) {
            fake_habits.step_ms = 10 * (steps < 3 ? slow : 1 + drand48() / 10) - world.ms_a_token;
            step();
        }
    }
    return fake_clock();
}

TEST(slow_first_steps_do_not_make_drafts_look_cheap)
{
    for (int tenths = 10; tenths <= 30; tenths++) {
        const double slow = tenths / 10.0, plain = serve_unevenly(OFF, 0, slow);
        assert_in_range(1000 * plain / serve_unevenly(AUTO, 30, slow), 980, 1100);
        assert_in_range(1000 * plain / serve_unevenly(AUTO, 90, slow), 1400, 2500);
    }
}

TEST(auto_is_nearly_as_quick_as_the_best_fixed_setting)
{
    static const workload promising[] = {
        {0, 85, 0.2, 4, 1, REPLY}, {0, 60, 0.3, 4, 1, REPLY}, {0, 90, 0.03, 4, 1, REPLY},
        {9, 0, 0.1, 4, 1, REPLY},  {9, 70, 0.2, 4, 1, REPLY}, {0, 85, 0.05, 2, 4, REPLY},
    };
    for (int i = 0; i < MOE_COUNT(promising); i++) {
        double best = 0;
        for (int depth = 1; depth <= 15; depth = 2 * depth + 1)
            for (int mtp = 0; mtp < 2; mtp++)
                best = fmax(best,
                            speed_up((moe_speculation){15, depth, !mtp, mtp, true}, promising[i]));
        const double found = speed_up(AUTO, promising[i]);
        if (best < 1.1 || found < 0.9 * best)
            fail_msg("workload %d: %.3f, beside %.3f", i, found, best);
    }
}

TEST(auto_takes_drafts_up_again_when_they_start_to_hit)
{
    begin(AUTO, 0, 0, 0.2);
    const double missing = serve(4, 1, REPLY);
    fake_habits.guess_percent = 90;
    assert_true(serve(4, 1, REPLY) < missing / 1.4);
}

TEST(auto_follows_the_price_when_it_changes)
{
    begin(AUTO, 0, 90, 0.95);
    serve(4, 1, REPLY);
    const long dear = world.forward.drafted;
    world.now += (double)world.forward.tokens * (world.ms_a_token - 1);
    world.ms_a_token = 1;
    fake_habits.step_ms = 9;
    serve(8, 1, REPLY);
    assert_in_range(dear, 1, REPLY / 4);
    assert_true(world.forward.accepted > 3 * REPLY);
}

TEST(auto_backs_off_under_load)
{
    const workload alone = {0, 50, 0.25, 4, 1, REPLY}, crowd = {0, 50, 0.25, 1, 8, REPLY};
    assert_true(speed_up(AUTO, alone) > 1.05);
    assert_true(speed_up(AUTO, crowd) > 0.98);
    assert_true(world.forward.drafted < 8 * REPLY / 20);
}

TEST(a_reply_drafts_while_a_prompt_is_read_beside_it)
{
    begin(AUTO, 0, 90, 0.2);
    add_greedy(3, REPLY);
    for (int i = 0; i < 5; i++)
        step();
    const client *reader = add_greedy(2000, 1);
    const long before = world.forward.accepted;
    int steps = 0;
    for (; !reader->ended; steps++)
        step();
    assert_true(world.forward.accepted - before > 2 * steps);
}

TEST(an_echo_is_the_longest_and_then_the_latest)
{
    int32_t tokens[400];
    for (int round = 0; round < 3000; round++) {
        const int count = between(1, MOE_COUNT(tokens)), split = between(1, count);
        const int kinds = between(0, 1) ? between(1, 3) : between(4, 40);
        for (int i = 0; i < count; i++)
            tokens[i] = between(0, kinds);
        int32_t *prompt = memcpy(malloc(split * sizeof(*tokens)), tokens, split * sizeof(*tokens));

        moe_echo expected = {0};
        for (int end = 1; end < count; end++) {
            int length = 0;
            while (length < end && length < MOE_LONGEST_ECHO &&
                   tokens[end - 1 - length] == tokens[count - 1 - length])
                length++;
            if (length >= MOE_SHORTEST_ECHO && length >= expected.length)
                expected = (moe_echo){length, end};
        }
        memset(tokens, 0xff, split * sizeof(*tokens));
        const moe_echo found =
            moe_find_echo(&(moe_transcript){prompt, tokens + split, split}, count);
        assert_int_equal(found.length, expected.length);
        assert_int_equal(found.next, expected.next);
        free(prompt);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(all_some_or_none_of_the_drafts_are_accepted),
        cmocka_unit_test(a_step_reports_its_drafts_by_source),
        cmocka_unit_test(a_reply_ends_inside_its_drafts_as_it_would_without),
        cmocka_unit_test(drafts_do_not_pass_a_pace),
        cmocka_unit_test(masks_apply_to_drafts_and_mostly_need_no_whole_row),
        cmocka_unit_test(random_mixes_get_the_replies_that_they_would_alone),
        cmocka_unit_test(auto_spends_under_2_percent_on_drafts_that_do_not_pay),
        cmocka_unit_test(slow_first_steps_do_not_make_drafts_look_cheap),
        cmocka_unit_test(auto_is_nearly_as_quick_as_the_best_fixed_setting),
        cmocka_unit_test(auto_takes_drafts_up_again_when_they_start_to_hit),
        cmocka_unit_test(auto_follows_the_price_when_it_changes),
        cmocka_unit_test(auto_backs_off_under_load),
        cmocka_unit_test(a_reply_drafts_while_a_prompt_is_read_beside_it),
        cmocka_unit_test(an_echo_is_the_longest_and_then_the_latest),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
