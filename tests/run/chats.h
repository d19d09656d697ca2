/* Conversations for the fake clients, and a scheduler with a cache that can be reloaded. */
#ifndef TESTS_RUN_CHATS_H
#define TESTS_RUN_CHATS_H

#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

#include "tests/run/fake_clients.h"

#define MOST_MESSAGES 128
#define HEADER 3 /* tokens that open a reply */
#define SLACK 64

/* The fake model's pages and snapshots are so small that each takes one page of memory. */
#define CELLS(count) ((uint64_t)(count) * (uint64_t)sysconf(_SC_PAGESIZE))

typedef struct chat {
    int32_t tokens[FAKE_PAGES * MOE_PAGE_TOKENS];
    int count;
    moe_mark marks[MOST_MESSAGES];
    int messages;
} chat;

/* The same seed gives the same text. */
static inline void say(chat *in, int seed, int tokens)
{
    in->marks[in->messages] = (moe_mark){in->count, in->messages, MOE_RANK_WAYPOINT};
    in->messages++;
    for (int i = 0; i < tokens; i++)
        in->tokens[in->count++] = (int32_t)(fake_mix(fake_mix(seed, i), 0) % FAKE_POISON);
}

static inline void cut_from(chat *in, int message)
{
    in->count = in->marks[message].at;
    in->messages = message;
}

/* Adds the start of a reply. The chat must stay as it is until that has ended. */
static inline client *ask(chat *in, int max_tokens)
{
    say(in, 0, HEADER);
    for (int i = 0; i < in->messages; i++)
        in->marks[i].rank = i == 1                  ? MOE_RANK_TRUNK
                            : i == in->messages - 1 ? MOE_RANK_PROMPT
                            : i >= in->messages - 3 ? MOE_RANK_RECENT
                                                    : MOE_RANK_WAYPOINT;
    moe_task task = make_task(in->count, max_tokens, 1);
    task.prompt = in->tokens;
    task.marks = in->marks;
    task.mark_count = in->messages;
    return add_tasks(&task, 1);
}

static inline void take_reply(chat *in, const client *from)
{
    assert_served(from);
    const reply *given = &from->replies[0][0];
    memcpy(in->tokens + in->count, given->tokens, given->count * sizeof(int32_t));
    in->count += given->count;
}

/* Runs a whole turn. The result holds until the next. */
static inline const client *turn(chat *in, int max_tokens)
{
    const client *asker = ask(in, max_tokens);
    run_until_idle();
    take_reply(in, asker);
    world.client_count--;
    return asker;
}

static inline void assert_computed(const client *of, int minimum, moe_cache_verdict verdict)
{
    assert_in_range(of->request.computed, 1, minimum + SLACK);
    assert_int_equal(of->request.computed + of->request.cached, of->tasks[0].prompt_count);
    assert_int_equal(of->replies[0][0].timings.cached_tokens, of->request.cached);
    assert_int_equal(of->request.outcome.verdict, verdict);
}

static inline moe_quotas quotas_with(int context, int parallel, uint64_t cache_bytes)
{
    return (moe_quotas){.context = context,
                        .parallel = parallel,
                        .batch = 256,
                        .aside_pages = moe_pages_for(context),
                        .aside_states = parallel,
                        .cache_bytes = cache_bytes};
}

static inline moe_cache *cache(void)
{
    return moe_scheduler_cache(world.scheduler);
}

static inline uint64_t ram_bytes(void)
{
    struct stat status;
    assert_int_equal(fstat(world.home.file, &status), 0);
    return (uint64_t)status.st_blocks * 512;
}

static inline void forget_ram(void)
{
    moe_scheduler_free(world.scheduler);
    world.scheduler = NULL;
    if (world.home.file)
        close(world.home.file);
    world.home.file = memfd_create("saved prompts", 0);
}

#endif
