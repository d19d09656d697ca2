/* Clients that come, stall, are paced and leave at random, on a scheduler of a random size. */
#ifndef TESTS_RUN_RANDOM_CLIENTS_H
#define TESTS_RUN_RANDOM_CLIENTS_H

#include "tests/run/fake_clients.h"

static int between(int least, int most)
{
    return least + (int)(lrand48() % (most - least + 1));
}

/* If set, gives each random task its prompt. */
static void (*reshape_task)(moe_task *task);

static void add_random_client(int context, int keys)
{
    world.key = between(1, keys);
    world.weight = (double)(world.key * world.key) / 4;
    moe_task tasks[MOST_TASKS];
    const int count = between(0, 5) ? 1 : MOST_TASKS;
    for (int i = 0; i < count; i++) {
        const int prompt = between(1, between(0, 1) ? context - 1 : context / 4);
        const int choices = between(0, 3) ? 1 : between(2, between(0, 3) ? 4 : MOE_MAX_CHOICES);
        tasks[i] = make_task(prompt, between(1, between(0, 3) ? 40 : 400), choices);
        tasks[i].ignore_eos = between(0, 1);
        tasks[i].sampling.top_k = between(0, 3);
        if (reshape_task)
            reshape_task(&tasks[i]);
    }
    client *added = add_tasks(tasks, count);
    added->stop_after = between(0, 4) ? 0 : between(1, 30);
    added->constrained = world.forward.quotas.speculation.drafts && between(0, 3) == 0;
}

static bool is_held_by_pace(const client *paced)
{
    return !paced->ended && paced->request.charged >= paced->request.pace.allowance;
}

static bool key_is_held_by_pace(uint64_t key)
{
    for (const client *next = world.clients; next < world.clients + world.client_count; next++)
        if (next->request.key == key && is_held_by_pace(next))
            return true;
    return false;
}

/* Nothing may be left waiting, but for its own key's pace or a stalled reader who has time left. */
static void assert_no_deadlock(void)
{
    bool waiting = false;
    for (const client *next = world.clients; next < world.clients + world.client_count; next++)
        waiting |= !next->ended && !next->request.paused && !key_is_held_by_pace(next->request.key);
    assert_true(!waiting || isfinite(moe_scheduler_deadline(world.scheduler)));
}

static void pace_at_random(client *paced)
{
    const uint64_t allowance = between(0, 1) ? MOE_UNLIMITED : (uint64_t)between(0, 300);
    moe_request_set_pace(&paced->request, (moe_pace){allowance, 0}, 0);
}

static void act_at_random(bool losses, int keys)
{
    client *some = &world.clients[between(0, world.client_count - 1)];
    const int dice = between(0, 99);
    if (dice < 6)
        add_random_client(world.forward.quotas.context, keys);
    else if (dice < 30 && !some->ended)
        stall(some, between(0, 1));
    else if (dice < 33 && !some->ended && losses)
        cancel(some);
    else if (dice < 35 && losses)
        world.now += MOE_PATIENCE_MS / 2.0;
    else if (dice < 40 && !some->ended && keys > 1)
        pace_at_random(some);
    else if (!step())
        assert_no_deadlock();
}

static moe_quotas random_quotas(int longest_context)
{
    const int context = between(20, longest_context);
    const int parallel = between(1, 6);
    return (moe_quotas){.context = context,
                        .parallel = parallel,
                        .batch = between(parallel, longest_context / 3),
                        .aside_pages = between(1, moe_pages_for(context)),
                        .aside_states = between(1, 3),
                        .guest_pages = between(0, 2),
                        .guest_states = between(0, 1)};
}

/* Also sets the fake's habits. */
static inline moe_speculation random_speculation(void)
{
    const int mode = between(0, 3); /* the two steady ones, then auto without and with MTP */
    fake_habits.period = between(0, 2) ? between(1, 12) : 0;
    fake_habits.guess_percent = 25 * between(0, 4);
    fake_habits.step_ms = 0.01;
    return (moe_speculation){.drafts = between(1, MOE_MAX_DRAFTS),
                             .depth = between(1, MOE_MAX_DEPTH),
                             .copies = mode > 0,
                             .mtp = mode % 3 == 0,
                             .steady = mode < 2};
}

static void run_random_mix(moe_quotas quotas, bool losses, int keys)
{
    start_world(quotas);
    world.forward.offers_shortlists = between(0, 1);
    add_random_client(quotas.context, keys);
    while (world.client_count < 24)
        act_at_random(losses, keys);

    for (int i = 0; i < world.client_count; i++)
        moe_request_set_pace(&world.clients[i].request, (moe_pace){MOE_UNLIMITED, 0}, 0);

    /* With losses, those who are stalled now never read again. */
    for (int i = 0; i < world.client_count && !losses; i++)
        stall(&world.clients[i], false);
    world.now += losses ? MOE_PATIENCE_MS : 0;
    run_until_idle();
    if (!losses)
        assert_all_served_without_waste();
    for (int i = 0; i < world.client_count; i++)
        assert_true(world.clients[i].ended || world.clients[i].request.paused);
}

#endif
