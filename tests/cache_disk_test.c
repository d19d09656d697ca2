/* Saved prompts on their way to the disk and back. The files themselves have their own tests. */
#include <glob.h>

#include "tests/run/chats.h"
#include "tests/support/scratch.h"

#define ROOMY ((uint64_t)64 << 20)

static char folder[SCRATCH_PATH_SIZE];
static chat talk, other;

static void ignore_line(void *context, moe_log_level level, const char *line)
{
    (void)context, (void)level, (void)line;
}

static void ignore_done(void *context)
{
    (void)context;
}

static void stop(void)
{
    forget_ram();
    if (world.home.archive)
        moe_archive_close(world.home.archive);
    world.home.archive = NULL;
}

static void restart(uint64_t cache_bytes, uint64_t max_size)
{
    stop();
    const size_t page = sizeof(world.forward.pages[0]);
    const moe_archive_options options = {
        .path = folder,
        .folder = world.stateless ? "stateless" : "hybrid",
        .max_size = max_size,
        .page_bytes = page,
        .snapshot_bytes = page + (world.stateless ? 0 : sizeof(world.forward.states[0])),
        .log = ignore_line,
        .done = ignore_done,
    };
    world.home.archive = moe_archive_open(&options, &(moe_error){0});
    world.home.disk_size = max_size;
    assert_non_null(world.home.archive);
    start_world(quotas_with(8192, 4, cache_bytes));
}

static int step_after_disk(void)
{
    moe_archive_wait(world.home.archive);
    return moe_scheduler_step(world.scheduler, &(moe_error){0});
}

/* As the step thread would, with no time passing. Steps beside a busy archive are not counted. */
static void settle(void)
{
    for (int rounds = 0;; rounds++) {
        assert_true(rounds < 10000);
        if (step_after_disk())
            continue;
        assert_true(moe_scheduler_audit(world.scheduler));
        moe_archive_wait(world.home.archive);
        if (moe_scheduler_deadline(world.scheduler) > fake_clock())
            return;
    }
}

static void wait_for_writes(void)
{
    world.now += 2000;
    settle();
}

static const client *answer(chat *in, int max_tokens)
{
    const client *asker = ask(in, max_tokens);
    settle();
    take_reply(in, asker);
    return asker;
}

static void begin(chat *in, int seed, int tokens)
{
    *in = (chat){0};
    say(in, seed, 300);
    say(in, seed + 1, tokens);
}

static int make_folder(void **unused)
{
    (void)unused;
    world.stateless = false;
    return make_scratch(folder) ? 0 : -1;
}

static int remove_folder(void **unused)
{
    (void)unused;
    stop();
    return remove_tree(folder);
}

TEST(a_turn_after_a_crash_or_a_stop_comes_from_the_disk)
{
    for (int stateless = 0; stateless < 2; stateless++) {
        world.stateless = stateless;
        restart(CELLS(500), ROOMY);
        begin(&talk, 1, 3000);
        answer(&talk, 100);
        for (int i = 0; i < 4; i++) {
            if (i % 2)
                moe_cache_flush(cache());
            else
                wait_for_writes();
            restart(CELLS(500), ROOMY);
            if (i >= 2) /* the reply comes back altered */
                cut_from(&talk, talk.messages - 1);
            say(&talk, 20 + i, 80);
            assert_computed(answer(&talk, 100), 80, MOE_CACHE_DISK);
        }
    }
}

TEST(what_ram_has_evicted_comes_back)
{
    restart(CELLS(180), ROOMY);
    begin(&talk, 1, 4000);
    answer(&talk, 100);
    wait_for_writes();
    for (int i = 0; i < 2; i++) {
        begin(&other, 10 + 2 * i, 7500);
        answer(&other, 100);
    }
    say(&talk, 20, 80);
    assert_computed(answer(&talk, 100), 80, MOE_CACHE_DISK);
}

TEST(a_prompt_that_waits_for_room_is_read_once_there_is_some)
{
    for (int in_ram = 0; in_ram < 2; in_ram++) {
        restart(CELLS(8), ROOMY);
        begin(&talk, 1 + 2 * in_ram, 4000);
        answer(&talk, 100);
        moe_cache_flush(cache());
        if (!in_ram)
            restart(CELLS(8), ROOMY);
        begin(&other, 10 + 2 * in_ram, 7500);
        const client *busy = ask(&other, 100);
        while (busy->request.computed == 0)
            step_after_disk();
        say(&talk, 20, 80);
        assert_computed(answer(&talk, 100), 80, MOE_CACHE_DISK);
    }
}

TEST(many_entries_are_read_between_two_long_steps)
{
    restart(CELLS(500), ROOMY);
    begin(&talk, 1, 100);
    for (int i = 0; i < 12; i++) {
        answer(&talk, 40);
        wait_for_writes();
        say(&talk, 20 + i, 40);
    }
    restart(CELLS(500), ROOMY);
    world.ms_a_token = 10;
    begin(&other, 10, 6000);
    const client *busy = ask(&other, 1);
    while (busy->request.computed == 0)
        step_after_disk();
    const uint64_t before = busy->request.computed;
    const client *returning = ask(&talk, 1);
    while (returning->request.cached == 0)
        step_after_disk();
    assert_in_range(busy->request.computed - before, 0, world.forward.quotas.batch);
    settle();
    assert_computed(returning, 40, MOE_CACHE_DISK);
}

TEST(pages_are_written_once_and_outdated_snapshots_never)
{
    const uint64_t page = sizeof(world.forward.pages[0]), snapshot = page + sizeof(uint64_t);
    restart(CELLS(500), ROOMY);
    begin(&talk, 1, 3000);
    for (int i = 0; i < 10; i++) {
        answer(&talk, 100);
        say(&talk, 20 + i, 80);
    }
    assert_int_equal(moe_cache_count(cache()).written, 0);
    wait_for_writes();
    const uint64_t pages = (uint64_t)(talk.count - 81) / MOE_PAGE_TOKENS;
    assert_int_equal(moe_cache_count(cache()).written, pages * page + 3 * snapshot);
    assert_true(isinf(moe_scheduler_deadline(world.scheduler)));

    answer(&talk, 100);
    wait_for_writes();
    const uint64_t more = (uint64_t)(talk.count - 1) / MOE_PAGE_TOKENS;
    assert_int_equal(moe_cache_count(cache()).written, more * page + 5 * snapshot);
}

TEST(a_stop_writes_again_what_the_disk_has_lost)
{
    restart(CELLS(500), CELLS(40));
    begin(&talk, 1, 3000);
    answer(&talk, 100);
    wait_for_writes();
    const uint64_t written = moe_cache_count(cache()).written;
    for (int i = 0; i < 12; i++) {
        begin(&other, 10 + 2 * i, 100);
        answer(&other, 100);
        wait_for_writes();
    }
    const uint64_t before = moe_cache_count(cache()).written;
    moe_cache_flush(cache());
    assert_true(moe_cache_count(cache()).written - before >= written / 2);
}

TEST(any_damaged_entry_only_costs_tokens)
{
    for (size_t damaged = 0, count = 1; damaged < count; damaged++) {
        assert_int_equal(remove_folder(NULL) || make_folder(NULL), 0);
        restart(CELLS(500), ROOMY);
        begin(&talk, 1, 2000);
        answer(&talk, 100);
        moe_cache_flush(cache());
        restart(CELLS(500), ROOMY);
        settle();

        char pattern[SCRATCH_PATH_SIZE + 16];
        glob_t files;
        snprintf(pattern, sizeof(pattern), "%s/hybrid/*", folder);
        assert_int_equal(glob(pattern, 0, NULL, &files), 0);
        count = files.gl_pathc;
        assert_true(count >= 4);
        assert_int_equal(truncate(files.gl_pathv[damaged], 100), 0);
        globfree(&files);
        say(&talk, 20, 80);
        answer(&talk, 100);
    }
}

TEST(little_ram_is_enough_and_a_small_folder_stays_small)
{
    restart(CELLS(500), ROOMY);
    begin(&talk, 1, 4000);
    answer(&talk, 100);
    moe_cache_flush(cache());
    restart(CELLS(4), ROOMY);
    say(&talk, 20, 80);
    assert_computed(answer(&talk, 100), 80, MOE_CACHE_DISK);

    restart(CELLS(500), CELLS(3));
    begin(&other, 10, 7000);
    answer(&other, 100);
    wait_for_writes();
    assert_in_range(moe_cache_count(cache()).disk, 0, CELLS(3));
    assert_true(isinf(moe_scheduler_deadline(world.scheduler)));
}

TEST(fetches_take_turns_and_survive_a_cancel)
{
    restart(CELLS(500), ROOMY);
    begin(&talk, 1, 3000);
    begin(&other, 10, 3000);
    answer(&talk, 100);
    answer(&other, 100);
    moe_cache_flush(cache());
    restart(CELLS(500), ROOMY);
    settle();

    say(&talk, 20, 80);
    say(&other, 21, 80);
    client *leaving = ask(&talk, 10);
    const client *staying = ask(&other, 10);
    for (int i = 0; i < 2; i++)
        assert_int_equal(moe_scheduler_step(world.scheduler, &(moe_error){0}), 0);
    cancel(leaving);
    memset(leaving, 0xFF, sizeof(*leaving));
    settle();
    assert_computed(staying, 80, MOE_CACHE_DISK);

    world.group.bytes[0] = 1;
    begin(&talk, 1, 3000);
    assert_int_equal(answer(&talk, 10)->request.cached, 0);
}

#define IN_A_FOLDER(test) cmocka_unit_test_setup_teardown(test, make_folder, remove_folder)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_A_FOLDER(a_turn_after_a_crash_or_a_stop_comes_from_the_disk),
        IN_A_FOLDER(what_ram_has_evicted_comes_back),
        IN_A_FOLDER(a_prompt_that_waits_for_room_is_read_once_there_is_some),
        IN_A_FOLDER(many_entries_are_read_between_two_long_steps),
        IN_A_FOLDER(pages_are_written_once_and_outdated_snapshots_never),
        IN_A_FOLDER(a_stop_writes_again_what_the_disk_has_lost),
        IN_A_FOLDER(any_damaged_entry_only_costs_tokens),
        IN_A_FOLDER(little_ram_is_enough_and_a_small_folder_stays_small),
        IN_A_FOLDER(fetches_take_turns_and_survive_a_cancel),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
