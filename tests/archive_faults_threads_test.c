/* An archive among other users, other processes and stray files, and on a disk that fails. */
#include <sys/resource.h>

#include "tests/archive/folder.h"

#define STEM "0123456789abcdef0123456789abcdef-001"

static mode_t mode_of(const char *path)
{
    struct stat status;
    assert_int_equal(lstat(path, &status), 0);
    return status.st_mode & 0777;
}

TEST(all_is_private_whatever_the_umask)
{
    for (mode_t mask = 0; mask <= 0777; mask += 0777) {
        assert_int_equal(remove_tree(here.path), 0);
        close_archive();
        const mode_t usual = umask(mask);
        reopen();
        write_pages(ROOT, 1, 1);
        umask(usual);
        assert_int_equal(mode_of(here.path), 0700);
        assert_int_equal(mode_of(here.folder), 0700);
        assert_int_equal(mode_of(entry_path(1, 1)), 0600);
    }
    chmod(here.path, 0755);
    chmod(here.folder, 0777);
    reopen();
    assert_int_equal(mode_of(here.path), 0755);
    assert_int_equal(mode_of(here.folder), 0700);
}

static void assert_not_opened(const char *why)
{
    moe_error err;
    assert_null(moe_archive_open(&here.options, &err));
    assert_contains(err.message, why);
}

TEST(a_folder_that_is_not_ours_is_refused)
{
    assert_int_equal(symlink(".", here.folder), 0);
    assert_not_opened("is a link or a file");
    unlink(here.folder);
    disk.other_user = 1;
    assert_not_opened("belongs to another user");
    here.options.path = "/dev/null/cache";
    assert_not_opened("cannot make /dev/null/cache");
}

TEST(only_files_of_our_own_names_are_deleted_and_no_link_is_followed)
{
    const char *others[] = {"notes.txt",
                            "a.moe",
                            "a.tmp",
                            STEM,
                            STEM ".tmp",
                            STEM ".moe~",
                            "0" STEM ".moe",
                            STEM "1.moe",
                            STEM ".0000abcd.tmp.bak"};
    reopen();
    write_pages(ROOT, 1, 1);
    for (int i = 0; i < MOE_COUNT(others); i++)
        put_file(in_folder(others[i]), "mine", 4);
    put_file(in_folder(STEM ".0000abcd.tmp"), "MOE", 3);
    assert_int_equal(rename(entry_path(1, 1), in_folder("copy")), 0);
    assert_int_equal(symlink("copy", entry_path(1, 1)), 0);
    assert_int_equal(mkfifo(entry_path(2, 1), 0600), 0);
    assert_int_equal(mkdir(entry_path(3, 1), 0700), 0);

    reopen_with_blocks(0);
    assert_contains(here.log, "it is a link");
    assert_contains(here.log, "not a plain file");
    assert_logged(3, "half-written");
    assert_int_equal(folder_contents().files, MOE_COUNT(others) + 1);
    assert_true(exists(in_folder("copy")) && exists(entry_path(3, 1)));
}

TEST(another_models_entries_are_dropped_in_a_few_lines)
{
    for (int change = 0; change < 3; change++) {
        reopen();
        for (uint32_t i = 1; i <= 100; i++)
            write_pages(ROOT, i, 1);
        here.options.identity.bytes[15] += change == 0;
        here.options.page_bytes += change == 1;
        here.options.snapshot_bytes += change == 2;
        reopen();
        assert_contains(here.log, "another model");
        assert_logged(6, "dropped 95 more");
        assert_int_equal(folder_contents().files + has(1), 0);
    }
}

TEST(a_file_under_anothers_name_is_dropped)
{
    reopen();
    for (uint32_t i = 1; i <= 3; i++)
        write_pages(ROOT, i, 1);
    assert_int_equal(rename(entry_path(1, 1), entry_path(2, 1)), 0);
    assert_int_equal(read_back(2), 0);
    assert_logged(1, "another entry's name");
    assert_int_equal(rename(entry_path(3, 1), entry_path(4, 1)), 0);
    reopen();
    assert_logged(1, "another entry's name");
    assert_int_equal(folder_contents().files + has(3) + has(4), 0);
}

TEST(what_follows_a_lost_entry_serves_again_once_that_is_rewritten)
{
    reopen();
    write_pages(ROOT, 1, 1);
    write_pages(1, 2, 1);
    unlink(entry_path(1, 1));
    assert_int_equal(read_back(1) + has(1), 0);
    write_pages(ROOT, 1, 1);
    assert_int_equal(read_back(1) + read_back(2), 2);
    assert_logged(0, "");
}

static void assert_writes_fail(const char *why)
{
    assert_logged(1, why);
    assert_int_equal(folder_contents().files, 1);
    assert_true(!has(2) && !has(3) && read_back(1) == 1);
}

TEST(failing_writes_are_logged_once_and_leave_nothing)
{
    const int errors[] = {ENOSPC, EDQUOT, EROFS, EIO};
    reopen();
    write_pages(ROOT, 1, 1);
    for (int i = 0; i < 2 * MOE_COUNT(errors); i++) {
        atomic_int *error = i % 2 ? &disk.sync_error : &disk.write_error;
        *error = errors[i / 2];
        write_pages(1, 2, 1);
        write_pages(1, 3, 1);
        *error = 0;
        assert_writes_fail(strerror(errors[i / 2]));
        write_pages(1, 4, 1);
        assert_logged(1, "again");
        assert_int_equal(unlink(entry_path(4, 1)), 0);
    }
}

TEST(a_limit_on_the_size_of_files_does_not_end_the_process)
{
    reopen();
    write_pages(ROOT, 1, 1);
    struct rlimit usual;
    getrlimit(RLIMIT_FSIZE, &usual);
    setrlimit(RLIMIT_FSIZE, &(struct rlimit){1000, usual.rlim_max});
    write_pages(1, 2, 20);
    setrlimit(RLIMIT_FSIZE, &usual);
    assert_writes_fail(strerror(EFBIG));
}

TEST(a_read_only_disk_keeps_serving_what_it_has)
{
    reopen_with_blocks(1);
    write_pages(ROOT, 1, 1);
    disk.unlink_error = EROFS;
    write_pages(ROOT, 2, 1);
    write_pages(ROOT, 3, 1);
    assert_writes_fail(strerror(EROFS));
}

TEST(a_reserve_is_left_for_others)
{
    disk.blocks = 100;
    disk.others_blocks = 92;
    reopen();
    for (uint32_t i = 1; i <= 6; i++)
        write_pages(ROOT, i, 1);
    assert_true(!has(3) && has(4) && has(5) && has(6));
    assert_logged(0, "");

    disk.others_blocks = 96;
    write_pages(ROOT, 7, 1);
    assert_logged(1, strerror(ENOSPC));
    assert_true(has(4) && !has(7));
}

TEST(a_deleted_folder_is_made_again)
{
    reopen();
    write_pages(ROOT, 1, 1);
    assert_int_equal(remove_tree(here.path), 0);
    write_pages(ROOT, 2, 1);
    assert_logged(1, "was gone");
    assert_true(!has(1) && read_back(2) == 1 && mode_of(here.folder) == 0700);

    assert_int_equal(remove_tree(here.folder), 0);
    assert_int_equal(symlink(".", here.folder), 0);
    write_pages(ROOT, 3, 1);
    assert_int_equal(read_back(2) + has(3) + moe_archive_size(here.archive), 0);
    assert_logged(1, "is a link");
    unlink(here.folder);
    write_pages(ROOT, 3, 1);
    assert_int_equal(read_back(3), 1);
}

TEST(two_archives_in_one_folder_share_its_entries_and_its_size)
{
    reopen_with_blocks(4);
    moe_archive *other = start_archive();
    for (uint32_t i = 1; i <= 20; i += 2) {
        start_write(other, ROOT, i, 1, -1);
        moe_archive_wait(other);
        write_pages(ROOT, i + 1, 1);
        assert_int_equal(read_back(i), 1);
        assert_in_range(folder_contents().files, 2, 4);
        assert_int_equal(moe_archive_size(here.archive), folder_contents().bytes);
    }
    moe_archive_close(other);
    assert_logged(0, "");
}

TEST(anothers_temporary_file_is_left_until_it_is_stale)
{
    reopen();
    put_file(in_folder(STEM ".0000abcd.tmp"), "MOE", 3);
    write_pages(ROOT, 1, 1);
    assert_int_equal(folder_contents().files, 2);
    const struct timespec long_ago[2] = {{1000, 0}, {1000, 0}};
    utimensat(AT_FDCWD, in_folder(STEM ".0000abcd.tmp"), long_ago, 0);
    write_pages(ROOT, 2, 1);
    assert_logged(1, "half-written");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        IN_FOLDER(all_is_private_whatever_the_umask),
        IN_FOLDER(a_folder_that_is_not_ours_is_refused),
        IN_FOLDER(only_files_of_our_own_names_are_deleted_and_no_link_is_followed),
        IN_FOLDER(another_models_entries_are_dropped_in_a_few_lines),
        IN_FOLDER(a_file_under_anothers_name_is_dropped),
        IN_FOLDER(what_follows_a_lost_entry_serves_again_once_that_is_rewritten),
        IN_FOLDER(failing_writes_are_logged_once_and_leave_nothing),
        IN_FOLDER(a_limit_on_the_size_of_files_does_not_end_the_process),
        IN_FOLDER(a_read_only_disk_keeps_serving_what_it_has),
        IN_FOLDER(a_reserve_is_left_for_others),
        IN_FOLDER(a_deleted_folder_is_made_again),
        IN_FOLDER(two_archives_in_one_folder_share_its_entries_and_its_size),
        IN_FOLDER(anothers_temporary_file_is_left_until_it_is_stale),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
