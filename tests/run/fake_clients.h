/* A scheduler on the fake forward pass, and clients that check each token against a run alone. */
#ifndef TESTS_RUN_FAKE_CLIENTS_H
#define TESTS_RUN_FAKE_CLIENTS_H

#include "engine/run/sampler.h"
#include "tests/run/fake_forward.h"
#include "tests/support/allocations.h"

#define MOST_TASKS 3
#define MOST_CLIENTS 128
#define LONGEST_REPLY 512
#define STOP_TOKEN 0

typedef struct reply {
    int32_t tokens[LONGEST_REPLY];
    int count;
    bool finished;
    moe_timings timings;
} reply;

typedef struct client {
    moe_request request;
    moe_task tasks[MOST_TASKS];
    reply replies[MOST_TASKS][MOE_MAX_CHOICES];
    int stop_after; /* tokens, as if a stop string had matched; 0 for never */
    int tokens;     /* received */
    bool constrained;
    int overruled;
    bool started, ended;
    moe_error err;
} client;

static struct {
    moe_forward forward;
    moe_scheduler *scheduler;
    moe_sampler *sampler; /* for the solitary runs */
    int32_t text[FAKE_PAGES * MOE_PAGE_TOKENS + 1000];
    client clients[MOST_CLIENTS];
    int client_count;
    uint64_t key; /* of the clients that are added from now on, like the weight */
    double weight;
    moe_digest group;
    moe_cache_home home; /* of the next start, like the next */
    bool stateless;
    double now, ms_a_token;
} world;

static double fake_clock(void)
{
    return world.now + world.forward.busy_ms + (double)world.forward.tokens * world.ms_a_token;
}

static void on_started(moe_request *request)
{
    client *owner = request->owner;
    assert_false(owner->started);
    owner->started = true;
}

/* Depends on the reply so far, as a grammar does. Half are masks. */
static void constrain(const moe_task *task, const reply *so_far, moe_constraint *constraint)
{
    uint64_t hash = task->seed;
    for (int i = 0; i < so_far->count; i++)
        hash = fake_mix(hash, so_far->tokens[i]);
    hash = fake_mix(hash, 0);
    constraint->kind = hash % 8 < 4 ? MOE_DRAW_MASKED : (moe_draw_kind)(hash % 4);
    constraint->token = 7;
    constraint->mask[0] = (uint32_t)(hash >> 8) | 1U << 7;
    constraint->mask[1] = (uint32_t)(hash >> 40);
}

static void on_constrain(moe_request *request, int task, int choice, moe_constraint *constraint)
{
    const client *owner = request->owner;
    if (owner->constrained)
        constrain(&owner->tasks[task], &owner->replies[task][choice], constraint);
}

static moe_sampled solitary_draw(const client *owner, const moe_task *task, int choice,
                                 const reply *so_far)
{
    uint64_t hash = 0;
    for (int i = 0; i < task->prompt_count; i++)
        hash = fake_mix(hash, task->prompt[i]);
    for (int i = 0; i < so_far->count; i++)
        hash = fake_mix(hash, so_far->tokens[i]);
    float logits[FAKE_TOKENS];
    fake_logits(logits, hash, hash, task->prompt_count + so_far->count);

    uint32_t mask[2];
    moe_draw draw = {task, choice, so_far->tokens, so_far->count, {.mask = mask}};
    if (owner->constrained)
        constrain(task, so_far, &draw.constraint);
    moe_sampled sampled;
    assert_int_equal(moe_sample(world.sampler, &draw, logits, &sampled, &(moe_error){0}), 0);
    return sampled;
}

static bool on_token(moe_request *request, int task, int choice, const moe_sampled *sampled)
{
    client *owner = request->owner;
    reply *to = &owner->replies[task][choice];
    assert_true(owner->started && !owner->ended && !to->finished && !request->paused);
    const moe_sampled alone = solitary_draw(owner, &owner->tasks[task], choice, to);
    assert_int_equal(sampled->chosen.token, alone.chosen.token);
    assert_int_equal(sampled->overruled, alone.overruled);
    owner->overruled += sampled->overruled;
    assert_in_range(to->count, 0, LONGEST_REPLY - 1);
    to->tokens[to->count++] = sampled->chosen.token;
    owner->tokens++;
    return to->count == owner->stop_after;
}

static void on_finish(moe_request *request, int task, int choice, moe_finish finish,
                      const moe_timings *timings)
{
    client *owner = request->owner;
    const moe_task *of = &owner->tasks[task];
    reply *to = &owner->replies[task][choice];
    const bool stopped = to->tokens[to->count - 1] == STOP_TOKEN || to->count == owner->stop_after;
    const bool full = of->prompt_count + to->count == world.forward.quotas.context;
    assert_false(to->finished);
    assert_int_equal(finish, stopped ? MOE_FINISH_STOP : MOE_FINISH_LENGTH);
    assert_true(stopped || full || to->count == of->max_tokens);
    assert_true(to->count <= of->max_tokens);
    to->finished = true;
    to->timings = *timings;
}

static void on_ended(moe_request *request, const moe_error *err)
{
    client *owner = request->owner;
    assert_false(owner->ended);
    owner->ended = true;
    if (err)
        owner->err = *err;
    for (int task = 0; !err && task < request->task_count; task++)
        for (int choice = 0; choice < owner->tasks[task].choices; choice++)
            assert_true(owner->replies[task][choice].finished);
}

static void start_world(moe_quotas quotas)
{
    static const uint8_t kinds[FAKE_TOKENS] = {
        [5] = MOE_TOKEN_UNUSED, [FAKE_POISON] = MOE_TOKEN_UNUSED};
    static const moe_vocab vocab = {
        .count = FAKE_TOKENS, .kinds = (uint8_t *)kinds, .stop_count = 1, .stops = {STOP_TOKEN}};
    if (!world.sampler) {
        world.sampler = moe_sampler_new(&vocab);
        for (int i = 0; i < MOE_COUNT(world.text); i++)
            world.text[i] = (int32_t)(fake_mix(7, i) % FAKE_POISON);
        count_allocations();
    }
    quotas.logits = FAKE_TOKENS;
    quotas.page_bytes = sizeof(world.forward.pages[0]);
    quotas.state_bytes = world.stateless ? 0 : sizeof(world.forward.states[0]);
    moe_scheduler_free(world.scheduler);
    world.forward = (moe_forward){.quotas = quotas};
    world.scheduler = moe_scheduler_new(&quotas, &world.forward, &vocab, &world.home, fake_clock,
                                        &(moe_error){0});
    world.client_count = 0;
    world.key = 0;
    world.group = (moe_digest){0};
    world.weight = 1;
    world.now = world.ms_a_token = 0;
}

/* Each gets a prompt and a seed of its own. */
static moe_task make_task(int prompt_count, int max_tokens, int choices)
{
    static unsigned made;
    made++;
    return (moe_task){
        .prompt = world.text + made % 1000,
        .prompt_count = prompt_count,
        .choices = choices,
        .max_tokens = max_tokens,
        .ignore_eos = true,
        .sampling = {.temperature = 0.2F, .top_p = 1, .repetition_penalty = 1.1F},
        .seed = made,
        .top_logprobs = -1,
    };
}

static client *add_tasks(const moe_task *tasks, int count)
{
    static const moe_receiver receiver = {on_started, on_token, on_finish, on_ended,
                                          .constrain = on_constrain};
    client *added = &world.clients[world.client_count++];
    memset(added, 0, sizeof(*added));
    memcpy(added->tasks, tasks, count * sizeof(*tasks));
    added->request = (moe_request){.tasks = added->tasks,
                                   .task_count = count,
                                   .receiver = &receiver,
                                   .owner = added,
                                   .key = world.key,
                                   .weight = world.weight,
                                   .group = world.group};
    added->ended = moe_scheduler_add(world.scheduler, &added->request, &added->err) < 0;
    return added;
}

static inline client *add(int prompt_count, int max_tokens, int choices)
{
    const moe_task task = make_task(prompt_count, max_tokens, choices);
    return add_tasks(&task, 1);
}

static void cancel(client *leaving)
{
    moe_scheduler_cancel(world.scheduler, &leaving->request);
    leaving->ended = true;
}

static inline void stall(client *reader, bool stalled)
{
    moe_scheduler_pause(world.scheduler, &reader->request, stalled);
}

static inline int step(void)
{
    const long before = allocations;
    const int worked = moe_scheduler_step(world.scheduler, &(moe_error){0});
    assert_int_equal(allocations, before);
    assert_true(moe_scheduler_audit(world.scheduler));
    return worked;
}

static inline void run_until_idle(void)
{
    for (int steps = 0; step(); steps++)
        assert_true(steps < 1000000);
}

static void assert_served(const client *served)
{
    assert_true(served->ended);
    assert_string_equal(served->err.message, "");
}

/* With no cancels, the steps ran each prompt once, each reply but its end, and rejected drafts. */
static inline void assert_all_served_without_waste(void)
{
    long needed = 0;
    for (const client *next = world.clients; next < world.clients + world.client_count; next++) {
        assert_served(next);
        needed += next->tokens - (long)next->request.cached;
        for (int task = 0; task < next->request.task_count; task++)
            needed += next->tasks[task].prompt_count - next->tasks[task].choices;
    }
    assert_int_equal(world.forward.tokens - world.forward.drafted + world.forward.accepted, needed);
}

#endif
