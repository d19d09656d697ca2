/* What an archive keeps, in what order it lets go, and how its thread and owner take turns. */
#include "tests/archive/folder.h"
#include "tests/support/kernel_data.h"

TEST(a_read_brings_a_page_and_those_after_it_or_a_snapshot)
{
    reopen();
    write_pages(ROOT, 1, 256);
    write_entry(4, 1000, 1, 0);
    write_entry(4, 1001, 1, 17);
    for (int round = 0; round < 2; round++, reopen()) {
        assert_int_equal(read_back(1), 256);
        assert_int_equal(read_back(250), 7);
        assert_int_equal(read_back(1001), 1);
        assert_int_equal(read_back(257), 0);
        assert_int_equal(tails(4), 1 | 1 << 17);
        assert_int_equal(tails(5) | tails(ROOT), 0);
        assert_int_equal(moe_archive_size(here.archive), (10 + 2 + 2) * BLOCK);
    }
    close_archive();
    assert_int_equal(here.done, 3 + 3 + 8);
    assert_logged(0, "");
}

TEST(a_parcel_out_of_range_is_refused)
{
    reopen();
    write_pages(ROOT, 1, 0);
    write_entry(ROOT, 1, 1, 32);
    assert_logged(2, "cannot save");
    assert_int_equal(folder_contents().files, 0);
}

TEST(the_order_outlives_the_archive_and_holds_when_the_size_is_lowered)
{
    reopen();
    write_pages(ROOT, 1, 1);
    write_pages(1, 2, 1);
    write_pages(2, 3, 1);
    write_pages(ROOT, 10, 1);
    write_pages(1, 20, 1);
    write_pages(ROOT, 30, 1);
    touch(3);
    const uint32_t newest_first[] = {1, 2, 3, 30, 20, 10};
    for (int kept = MOE_COUNT(newest_first); kept >= 0; kept--) {
        reopen_with_blocks(kept);
        for (int i = 0; i < MOE_COUNT(newest_first); i++)
            assert_int_equal(has(newest_first[i]), i < kept);
        assert_int_equal(folder_contents().files, kept);
    }
}

TEST(a_prompt_that_outgrows_the_archive_keeps_its_start_and_drops_nothing_in_vain)
{
    reopen_with_blocks(3);
    write_pages(ROOT, 10, 1);
    write_pages(ROOT, 1, 1);
    write_pages(1, 2, 1);
    write_entry(2, 50, 1, 0);
    assert_true(has(10) && !has(50));
    write_pages(2, 3, 1);
    write_pages(3, 4, 1);
    assert_true(has(1) && has(2) && has(3) && !has(4) && !has(10));
    assert_logged(0, "");
}

TEST(a_key_in_two_entries_is_had_until_both_are_gone)
{
    reopen_with_blocks(3);
    write_pages(ROOT, 1, 2);
    write_pages(ROOT, 1, 4);
    assert_int_equal(read_back(1), 4);
    write_pages(2, 10, 1);
    write_pages(ROOT, 20, 1);
    assert_false(exists(entry_path(2, 2)));
    assert_int_equal(read_back(2), 3);
}

TEST(a_second_copy_stands_in_for_a_damaged_one_also_in_the_order)
{
    reopen_with_blocks(3);
    write_pages(ROOT, 1, 2);
    write_pages(ROOT, 1, 4);
    write_pages(2, 10, 1);
    assert_int_equal(truncate(entry_path(4, 4), 200), 0);
    assert_int_equal(read_back(1), 2);
    assert_logged(1, "cut short");
    write_pages(ROOT, 20, 1);
    write_pages(ROOT, 30, 1);
    assert_true(has(1) && !has(10));
}

TEST(entries_that_name_each_other_as_parents_do_no_harm)
{
    reopen();
    write_pages(2, 1, 1);
    write_pages(1, 2, 1);
    write_pages(3, 3, 1);
    reopen();
    touch(1);
    touch(3);
    reopen_with_blocks(1);
    assert_true(has(3) && !has(1) && !has(2));
}

TEST(the_disk_is_spared_what_it_has_and_a_prompts_touches_set_one_date_later)
{
    reopen();
    for (uint32_t first = 1; first < 100; first += 10)
        write_pages(first - 1, first, 10);
    write_pages(90, 91, 10);
    assert_int_equal(disk.syncs, 10);
    assert_int_equal(read_back(91), 10);
    assert_int_equal(disk.uncached, 11);

    write_pages(ROOT, 200, 1);
    reopen();
    disk.dates_set = 0;
    for (uint32_t page = 1; page <= 100; page++)
        touch(page);
    await(&disk.dates_set, 1);
    close_archive();
    assert_int_equal(disk.dates_set, 1);
}

TEST(the_owner_goes_on_during_a_write_which_stays_within_the_size_and_is_finished)
{
    reopen_with_blocks(2);
    write_pages(ROOT, 1, 1);
    write_pages(ROOT, 2, 1);
    disk.held = true;
    start_write(here.archive, ROOT, 3, 1, -1);
    await(&disk.waiting, 1);
    assert_null(moe_archive_parcel(here.archive));
    touch(2);
    assert_true(has(2) && !has(3) && !tails(2) && !exists(entry_path(3, 1)));
    assert_int_equal(folder_contents().bytes, 2 * BLOCK);
    disk.held = false;

    start_write(here.archive, 3, 4, 1, -1);
    reopen();
    assert_int_equal(read_back(3) + read_back(4), 2);
}

TEST(closing_does_not_wait_for_the_listing)
{
    reopen();
    for (uint32_t i = 1; i <= 50; i++)
        write_pages(ROOT, i, 1);
    close_archive();
    disk.uncached = 0;
    disk.slow = true;
    here.options.max_size = 0;
    here.archive = start_archive();
    await(&disk.uncached, 1);
    close_archive();
    assert_int_equal(folder_contents().files, 50);
    assert_in_range(disk.uncached, 1, 49);
}

TEST(the_index_is_bounded_whatever_the_size)
{
    assert_true(moe_archive_bytes(128, 128, UINT64_MAX) < 48 << 20);
    assert_in_range(moe_archive_bytes(1 << 20, 64 << 20, (uint64_t)50 << 30), 64 << 20, 72 << 20);

    here.options.page_bytes = 1;
    reopen_with_blocks(1 << 30);
    const uint32_t most_keys = 1 << 19;
    for (uint32_t first = 1; first <= most_keys + 256; first += 256)
        write_pages(ROOT, first, 256);
    assert_true(!has(256) && has(257) && has(most_keys + 256));
    assert_int_equal(folder_contents().files, most_keys / 256);
}

/* The model: a list from the newest to the oldest. Entry N has the keys from 100 N on. */

#define STEPS 800

static struct {
    struct {
        uint32_t parent;
        int count, tail;
        uint64_t bytes;
    } entries[STEPS + 1];
    int order[STEPS + 1], kept, made;
} model;

static int place_of(int entry)
{
    for (int i = 0; i < model.kept; i++)
        if (model.order[i] == entry)
            return i;
    return -1;
}

/* Returns what the entries on the way take. */
static uint64_t model_touch(int entry)
{
    const int place = place_of(entry);
    if (place < 0)
        return 0;
    memmove(model.order + 1, model.order, place * sizeof(int));
    model.order[0] = entry;
    return model.entries[entry].bytes + model_touch((int)model.entries[entry].parent / 100);
}

static uint64_t model_trim(uint64_t most)
{
    uint64_t size = 0;
    for (int i = 0; i < model.kept; i++) {
        if (size + model.entries[model.order[i]].bytes > most)
            model.kept = i;
        else
            size += model.entries[model.order[i]].bytes;
    }
    return size;
}

static uint32_t some_key_of(int entry)
{
    return entry * 100 + data_int(0, model.entries[entry].count - 1);
}

static void write_to_both(int after)
{
    const int entry = ++model.made, tail = data_int(0, 3) ? -1 : data_int(0, 31);
    const int count = tail < 0 ? data_int(1, 70) : 1;
    const uint32_t parent = after && model.entries[after].tail < 0 ? some_key_of(after) : ROOT;
    const uint64_t length = 104 + 16 * count + (tail < 0 ? 128 * count : 5000);
    const uint64_t bytes = (length + BLOCK - 1) / BLOCK * BLOCK;
    model.entries[entry].parent = parent;
    model.entries[entry].count = count;
    model.entries[entry].tail = tail;
    model.entries[entry].bytes = bytes;
    if (model_touch((int)parent / 100) + bytes <= here.options.max_size) {
        model_trim(here.options.max_size - bytes);
        model.order[model.kept++] = entry;
        model_touch(entry);
    }
    write_entry(parent, entry * 100, count, tail);
}

static void assert_same_as_model(void)
{
    const uint64_t size = model_trim(here.options.max_size);
    assert_int_equal(moe_archive_size(here.archive), size);
    assert_int_equal(folder_contents().bytes, size);
    for (int i = 0; i < model.kept; i++) {
        const int entry = model.order[i];
        uint32_t expected = 0;
        for (int j = 0; j < model.kept; j++)
            if (model.entries[model.order[j]].parent == model.entries[entry].parent &&
                model.entries[model.order[j]].tail >= 0)
                expected |= 1u << model.entries[model.order[j]].tail;
        assert_true(has(some_key_of(entry)));
        assert_int_equal(tails(model.entries[entry].parent), expected);
    }
}

TEST(random_work_agrees_with_a_simple_model)
{
    data_seed(1);
    reopen_with_blocks(40);
    for (int step = 0; step < STEPS; step++) {
        const int action = data_int(0, 99);
        const int kept = model.kept ? model.order[data_int(0, model.kept - 1)] : 0;
        if (action < 50 || !kept) {
            write_to_both(action < 8 ? 0 : kept);
        } else if (action < 80) {
            touch(some_key_of(kept));
            model_touch(kept);
        } else if (action < 94) {
            const int entry = action % 2 ? kept : data_int(1, model.made);
            const uint32_t first = some_key_of(entry);
            assert_int_equal(read_back(first),
                             place_of(entry) < 0 ? 0 : model.entries[entry].count - first % 100);
        } else {
            reopen_with_blocks(data_int(6, 60));
        }
        assert_same_as_model();
    }
    assert_logged(0, "");
}

TEST(touches_during_writes_never_cost_an_entry_its_parent)
{
    data_seed(2);
    reopen_with_blocks(12);
    uint32_t parents[401] = {0};
    for (uint32_t page = 1; page < MOE_COUNT(parents); page++) {
        const uint32_t wanted = data_int(moe_most((int)page - 8, 0), (int)page - 1);
        parents[page] = has(wanted) ? wanted : ROOT;
        start_write(here.archive, parents[page], page, 1, -1);
        for (int i = 0; i < 200 && !moe_archive_parcel(here.archive); i++)
            touch(data_int(moe_most((int)page - 20, 0), (int)page));
        moe_archive_wait(here.archive);
        for (uint32_t child = 1; child <= page; child++)
            assert_true(!has(child) || parents[child] == ROOT || has(parents[child]));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(a_read_brings_a_page_and_those_after_it_or_a_snapshot),
        IN_FOLDER(a_parcel_out_of_range_is_refused),
        IN_FOLDER(the_order_outlives_the_archive_and_holds_when_the_size_is_lowered),
        IN_FOLDER(a_prompt_that_outgrows_the_archive_keeps_its_start_and_drops_nothing_in_vain),
        IN_FOLDER(a_key_in_two_entries_is_had_until_both_are_gone),
        IN_FOLDER(a_second_copy_stands_in_for_a_damaged_one_also_in_the_order),
        IN_FOLDER(entries_that_name_each_other_as_parents_do_no_harm),
        IN_FOLDER(the_disk_is_spared_what_it_has_and_a_prompts_touches_set_one_date_later),
        IN_FOLDER(the_owner_goes_on_during_a_write_which_stays_within_the_size_and_is_finished),
        IN_FOLDER(closing_does_not_wait_for_the_listing),
        IN_FOLDER(the_index_is_bounded_whatever_the_size),
        IN_FOLDER(random_work_agrees_with_a_simple_model),
        IN_FOLDER(touches_during_writes_never_cost_an_entry_its_parent),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
