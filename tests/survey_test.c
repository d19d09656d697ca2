/* Looking at the cards from a child process, and what an engine does with what was found. */
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <semaphore.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <sys/vfs.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <linux/magic.h>

#include "engine/files/mapping.h"
#include "engine/model.h"
#include "tests/run/model_file.h"
#include "tests/support/scratch.h"

#define MIB ((uint64_t)1 << 20)
#define NOBODY 65534

static moe_library_file mock;
static moe_cards cards;
static char folder[PATH_MAX / 2];

static const char *in_folder(const char *name)
{
    static char path[PATH_MAX];
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    return path;
}

static const char *copy_to_folder(const char *from, const char *name)
{
    moe_mapping whole;
    assert_int_equal(moe_map_file(&whole, from, &(moe_error){0}), 0);
    const int file = open(in_folder(name), O_WRONLY | O_CREAT | O_TRUNC, 0755);
    assert_int_equal(write(file, whole.data, whole.size), whole.size);
    assert_true(fchmod(file, 0755) == 0 && fsync(file) == 0 && close(file) == 0);
    moe_unmap_file(&whole);
    return in_folder(name);
}

/* Only its owner may enter the folder. It is beside the build, since /tmp may be RAM. */
static int set_up(void **unused __attribute__((unused)))
{
    char built[PATH_MAX];
    snprintf(built, sizeof(built), "%s/tests/mock_backend.so", build_folder());
    snprintf(folder, sizeof(folder), "%s/tests/survey_XXXXXX", build_folder());
    if (!mkdtemp(folder))
        return -1;
    moe_library_open(&mock, copy_to_folder(built, "mock.so"));
    return mock.error;
}

static int tear_down(void **unused __attribute__((unused)))
{
    moe_library_close(&mock);
    return remove_tree(folder);
}

static void look_within(int patience_ms, const char *mode, moe_site site)
{
    char variable[64];
    snprintf(variable, sizeof(variable), "MOCK_CARD=%s", mode);
    site.environment = (char *const[]){variable, NULL};
    moe_cards_find(&cards, &mock, &site, patience_ms);
    assert_true(waitpid(-1, NULL, WNOHANG) < 0 && errno == ECHILD);
}

static uint64_t free_mib(const char *mode, moe_site site)
{
    look_within(MOE_SURVEY_MS, mode, site);
    assert_int_equal(cards.count, 1);
    return cards.list[0].free / MIB;
}

TEST(the_library_and_its_environment_stay_in_the_child)
{
    assert_int_equal(free_mib("5000", (moe_site){0}), 5000);
    assert_string_equal(cards.list[0].uuid, "GPU-0123");
    assert_null(dlopen(mock.path, RTLD_NOW | RTLD_NOLOAD));
    assert_null(getenv("MOCK_CARD"));
}

TEST(the_child_is_the_workers_user_even_if_that_cannot_reach_the_library)
{
    free_mib("5000", (moe_site){.user = "nobody", .uid = NOBODY, .gid = NOBODY});
    char expected[32];
    snprintf(expected, sizeof(expected), "seen by %d", geteuid() ? (int)geteuid() : NOBODY);
    assert_string_equal(cards.list[0].name, expected);
}

TEST(root_makes_the_device_nodes_and_names_a_user_who_may_not_open_them)
{
    if (geteuid() != 0) {
        print_message("only root can look at the cards as another user\n");
        skip();
    }
    const moe_site site = {.user = "nobody", .uid = NOBODY, .gid = NOBODY};
    char nodes[] = "/tmp/survey_XXXXXX", node[48];
    assert_true(mkdtemp(nodes) && chmod(nodes, 0755) == 0);

    snprintf(node, sizeof(node), "%s/uvm", nodes);
    look_within(MOE_SURVEY_MS, node, site);
    assert_int_equal(cards.count, 1);
    assert_string_equal(cards.list[0].name, "seen by 65534");
    assert_int_equal(unlink(node), 0);

    snprintf(node, sizeof(node), "%s/private", nodes);
    look_within(MOE_SURVEY_MS, node, site);
    assert_int_equal(cards.count, 0);
    assert_contains(cards.why_none, "root finds a card, but the user nobody does not");
    assert_contains(cards.why_none, "/dev/nvidia*: unknown error");
    assert_true(unlink(node) == 0 && rmdir(nodes) == 0);

    look_within(MOE_SURVEY_MS, "none", site);
    assert_string_equal(cards.why_none, "no driver here");
}

TEST(a_driver_that_is_absent_hangs_or_crashes_leaves_a_reason)
{
    look_within(MOE_SURVEY_MS, "none", (moe_site){0});
    assert_string_equal(cards.why_none, "no driver here");
    look_within(50, "hang", (moe_site){0});
    assert_string_equal(cards.why_none, "the NVIDIA driver did not answer within 0.05 s");
    look_within(MOE_SURVEY_MS, "die", (moe_site){0});
    assert_string_equal(cards.why_none, "the process that looked at the cards died: Killed");
    assert_int_equal(cards.count, 0);
}

TEST(a_file_that_is_no_back_end_is_named)
{
    const char *const cases[][2] = {
        {"/nowhere/libmoe_cuda.so", "/nowhere/libmoe_cuda.so: there is no such file"},
        {folder, "Is a directory"},
        {model_path(), "hello.gguf: invalid ELF header"},
        {NULL, "/tests/libmoe_cuda.so: there is no such file"}, /* beside this program */
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        moe_library_file file;
        moe_library_open(&file, cases[i][0]);
        moe_cards_find(&cards, &file, &(moe_site){0}, MOE_SURVEY_MS);
        moe_library_close(&file);
        assert_int_equal(cards.count, 0);
        assert_contains(cards.why_none, cases[i][1]);
    }
}

TEST(a_reload_remembers_cards_but_not_their_absence)
{
    const moe_site site = {.survey = moe_survey_new()};
    look_within(MOE_SURVEY_MS, "none", site);
    assert_int_equal(free_mib("5000", site), 5000);
    assert_int_equal(free_mib("die", site), 5000);
    moe_survey_free(site.survey);
}

TEST(held_cards_count_as_they_were_recorded_or_as_idle)
{
    const char *record = in_folder("record");
    const moe_site held = {.cards_held = true, .record = record};
    assert_int_equal(free_mib("10", held), 8192 - MOE_GPU_CONTEXT_BYTES / MIB);
    assert_int_equal(free_mib("5000", (moe_site){.record = record}), 5000);
    assert_int_equal(free_mib("10", held), 5000);
    assert_int_equal(free_mib("6000", held), 6000);
    assert_int_equal(free_mib("exclusive", held), 5000);
    assert_string_equal(cards.list[0].unusable, "");
    assert_int_equal(free_mib("10", (moe_site){.record = record}), 10);

    static const char *const damaged[] = {"GPU-0123 52", "GPU-0123 99999999999999\n",
                                          "GPU-01234 5\n"};
    for (int i = 0; i < MOE_COUNT(damaged); i++) {
        FILE *file = fopen(record, "w");
        assert_true(file && fputs(damaged[i], file) >= 0 && fclose(file) == 0);
        assert_int_equal(free_mib("10", held), 8192 - MOE_GPU_CONTEXT_BYTES / MIB);
    }
}

static moe_model *plan_on(const char *mode, const char *path, const char *directives)
{
    moe_error err;
    int culprit;
    char variable[64];
    snprintf(variable, sizeof(variable), "MOCK_CARD=%s", mode);
    const moe_site site = {.backend = mock.path, .environment = (char *const[]){variable, NULL}};
    moe_model *model = open_model(path, directives, &err);
    if (!model || moe_plan(&model, 1, &site, &culprit, &err) < 0)
        fail_msg("%s", err.message);
    return model;
}

static bool is_resident(const moe_model *model, const moe_matrix *matrix)
{
    const uint8_t *middle = matrix->data + matrix->stride * (size_t)matrix->rows / 2;
    int count;
    const moe_mapping *ranges = moe_model_resident(model, &count);
    for (int i = 0; i < count; i++)
        if ((uintptr_t)middle - (uintptr_t)ranges[i].data < ranges[i].size)
            return true;
    return false;
}

TEST(only_what_the_cpu_reads_is_resident)
{
    moe_model *model = plan_on("5000", model_path(), "context 512; gpu_layers 3; cpu_experts 2");
    const moe_layer *layers = model->weights->layers;
    assert_string_equal(moe_model_card(model, 0, 0), "GPU-0123");
    for (int i = 0; i < 4; i++) {
        assert_int_equal(is_resident(model, &layers[i].dense.up), i == 0);
        assert_int_equal(is_resident(model, &layers[i].experts[3].down), i == 0 || i == 3);
    }
    assert_true(is_resident(model, &model->weights->embedding));
    assert_false(is_resident(model, &model->weights->head));
    moe_model_close(model);
}

static moe_model *plan_on_cached_file(const char *mode)
{
    moe_model *model = plan_on(mode, copy_to_folder(model_path(), "model.gguf"), "context 512");
    int count;
    const moe_mapping file = *moe_checkpoint_mappings(model->checkpoint, &count);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = file.size / page;
    for (size_t i = 0; i < pages; i++)
        (void)((const volatile char *)file.data)[i * page];
    return model;
}

/* The share of its file that is in the page cache. */
static double cached_share(const moe_model *model)
{
    int count;
    const moe_mapping file = *moe_checkpoint_mappings(model->checkpoint, &count);
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), pages = file.size / page;
    unsigned char *present = calloc(pages, 1);
    assert_true(present && mincore((void *)file.data, pages * page, present) == 0);
    size_t cached = 0;
    for (size_t i = 0; i < pages; i++)
        cached += present[i] & 1;
    free(present);
    return (double)cached / (double)pages;
}

static double cached_after_release(const char *mode)
{
    moe_model *model = plan_on_cached_file(mode);
    moe_residence_release(&model->residence, model->checkpoint);
    const double share = cached_share(model);
    moe_model_close(model);
    return share;
}

static void skip_on_tmpfs(void)
{
    struct statfs system;
    if (statfs(folder, &system) == 0 && system.f_type == TMPFS_MAGIC) {
        print_message("the build is on tmpfs, whose files are nothing but page cache\n");
        skip();
    }
}

TEST(unified_memory_keeps_no_second_copy_in_the_page_cache)
{
    skip_on_tmpfs();
    assert_true(cached_after_release("unified") < 0.25);
    assert_true(cached_after_release("5000") > 0.9);
}

static sem_t waiting;

static void on_changed(void *context)
{
    (void)context;
    sem_post(&waiting);
}

static void await(void)
{
    assert_int_equal(sem_timedwait(&waiting, &(struct timespec){time(NULL) + GIVE_UP_S, 0}), 0);
}

static void on_waiting(void *context, moe_log_level level, const char *line)
{
    (void)context, (void)level;
    if (strstr(line, "waiting for the GPU's memory"))
        sem_post(&waiting);
}

/* These two are last, since they load the library into this process. */
TEST(unified_memory_is_asked_for_only_once_the_file_has_left_the_page_cache)
{
    skip_on_tmpfs();
    moe_model *model = plan_on_cached_file("unified");
    moe_status status = {0};
    sem_init(&waiting, 0, 0);
    assert_true(cached_share(model) > 0.9);
    moe_engine *engine = moe_engine_start(
        model, 0, &(moe_host){.log = on_waiting, .status = &status}, &(moe_error){0});
    assert_non_null(engine);
    await();
    assert_true(cached_share(model) < 0.25);
    moe_engine_stop(engine);
    moe_model_close(model);
    sem_destroy(&waiting);
}

TEST(an_engine_waits_for_taken_memory_until_it_is_stopped_or_gives_up)
{
    moe_model *model = plan_on("5000", model_path(), "context 512");
    moe_status status = {0};
    moe_error err;
    sem_init(&waiting, 0, 0);
    assert_null(moe_engine_start(model, 1, &(moe_host){.status = &status}, &err));
    moe_engine *engine =
        moe_engine_start(model, 0, &(moe_host){.log = on_waiting, .status = &status}, &err);
    assert_non_null(engine);
    await();
    moe_engine_stop(engine);
    assert_int_equal(status.state, MOE_STATE_LOADING);

    engine =
        moe_engine_start(model, 0, &(moe_host){.changed = on_changed, .status = &status}, &err);
    assert_non_null(engine);
    await();
    assert_int_equal(status.state, MOE_STATE_LOST);
    assert_contains(status.cause, "when the plan was made is taken");
    moe_engine_stop(engine);
    moe_model_close(model);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_library_and_its_environment_stay_in_the_child),
        cmocka_unit_test(the_child_is_the_workers_user_even_if_that_cannot_reach_the_library),
        cmocka_unit_test(root_makes_the_device_nodes_and_names_a_user_who_may_not_open_them),
        cmocka_unit_test(a_driver_that_is_absent_hangs_or_crashes_leaves_a_reason),
        cmocka_unit_test(a_file_that_is_no_back_end_is_named),
        cmocka_unit_test(a_reload_remembers_cards_but_not_their_absence),
        cmocka_unit_test(held_cards_count_as_they_were_recorded_or_as_idle),
        cmocka_unit_test(only_what_the_cpu_reads_is_resident),
        cmocka_unit_test(unified_memory_keeps_no_second_copy_in_the_page_cache),
        cmocka_unit_test(unified_memory_is_asked_for_only_once_the_file_has_left_the_page_cache),
        cmocka_unit_test(an_engine_waits_for_taken_memory_until_it_is_stopped_or_gives_up),
    };
    return cmocka_run_group_tests(tests, set_up, tear_down);
}
