/*
 * Requests that continue, edit and repeat each other, among cancels, stalls, evictions and reloads.
 * Every token is checked against a run without a cache, and the books after every step.
 */
#include "tests/run/chats.h"
#include "tests/run/random_clients.h"

#define LONGEST 700
#define SEEDS 120

/* A scheduler has a few dozen tasks in all, so the oldest of these is long out of use. */
static struct {
    int32_t tokens[LONGEST];
    moe_mark marks[8];
} prompts[256];
static int prompts_made;

/* Starts with some of an earlier prompt and its reply so far, or with all of them. */
static int copy_a_start(int32_t *to, int most)
{
    if (world.client_count == 0 || between(0, 7) == 0) {
        const int count = between(0, most);
        memcpy(to, world.text + between(0, 2), count * sizeof(*to));
        return count;
    }
    const client *earlier = &world.clients[between(0, world.client_count - 1)];
    const moe_task *task = &earlier->tasks[0];
    const reply *given = &earlier->replies[0][between(0, task->choices - 1)];
    const int all = task->prompt_count + given->count,
              wanted = between(0, 1) ? all : between(0, all);
    const int count = moe_least(wanted, most);
    for (int i = 0; i < count; i++)
        to[i] = i < task->prompt_count ? task->prompt[i] : given->tokens[i - task->prompt_count];
    return count;
}

static void share_a_start(moe_task *task)
{
    const int index = prompts_made++ % MOE_COUNT(prompts), most = world.forward.quotas.context - 1;
    int32_t *tokens = prompts[index].tokens;
    int count = copy_a_start(tokens, most);
    for (int more = between(count == 0, between(0, 2) ? 100 : 1); more > 0 && count < most; more--)
        tokens[count++] = between(0, FAKE_POISON - 1);
    task->prompt = tokens;
    task->prompt_count = count;
    task->marks = prompts[index].marks;
    for (int at = between(0, 100); at < count && task->mark_count < MOE_COUNT(prompts->marks);
         at += between(0, 150)) {
        const moe_mark mark = {at, task->mark_count, between(0, MOE_RANKS - 1)};
        prompts[index].marks[task->mark_count++] = mark;
    }
    world.group.bytes[0] = between(0, 9) == 0;
}

static void assert_within_size(uint64_t size)
{
    const uint64_t labels = CELLS(4) + size / 8;
    assert_in_range(ram_bytes(), 0, size + labels);
}

static void run_seeds(bool drafts)
{
    uint64_t cached = 0, evictions = 0, saves = 0, accepted = 0, rejected = 0;
    reshape_task = share_a_start;
    for (int seed = 0; seed < SEEDS; seed++) {
        srand48(seed);
        if (seed % 4 == 0) {
            forget_ram();
            world.stateless = between(0, 2) == 0;
        }
        moe_quotas quotas = random_quotas(LONGEST);
        quotas.cache_bytes = CELLS(between(1, between(0, 1) ? 12 : 120));
        if (drafts) {
            forget_ram();
            quotas.speculation = random_speculation();
        }
        run_random_mix(quotas, seed % 2, between(1, 3));
        for (int i = 0; i < world.client_count; i++)
            cached += world.clients[i].request.cached;
        evictions += moe_cache_count(cache()).evictions;
        saves += world.forward.saves;
        accepted += world.forward.accepted;
        rejected += world.forward.drafted - world.forward.accepted;
        const int ending = between(0, 3); /* or else it has crashed */
        if (ending == 1)
            moe_cache_spill(cache());
        if (ending > 1)
            moe_cache_bequeath(cache());
        assert_true(moe_scheduler_audit(world.scheduler));
        assert_within_size(quotas.cache_bytes);
    }
    assert_true(cached > 100000 && evictions > 1000 && saves > 100);
    assert_true(!drafts || (accepted > 10000 && rejected > 10000));
}

TEST(cached_results_equal_cold_ones_and_the_books_balance)
{
    run_seeds(false);
}

TEST(rejected_drafts_leave_nothing_in_what_is_saved)
{
    run_seeds(true);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cached_results_equal_cold_ones_and_the_books_balance),
        cmocka_unit_test(rejected_drafts_leave_nothing_in_what_is_saved),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
