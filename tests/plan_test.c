/* The planner on machines without a card, and finding what a machine has. */
#include <ftw.h>
#include <sched.h>
#include <sys/stat.h>

#include "tests/plan/planning.h"

#define RAM_OF_24_GIB ((uint64_t)24681188 * 1024) /* what the kernel leaves of it */

TEST(plenty_of_memory_gives_the_trained_context)
{
    assert_int_equal(allot_one(64 * GIB, ""), 0);
    assert_int_equal(plans->quotas.context, 262144);
    assert_int_equal(plans->quotas.aside_pages, plans->engines->capacity.pages);
    assert_int_equal(plans->quotas.parallel, 8);
    assert_int_equal(plans->quotas.batch, 1024);
    assert_int_equal(plans->key_type, MOE_F16);
    assert_int_equal(plans->engines->capacity.cpu.batch_threads, 8);
    assert_true(plans->lock);
}

TEST(the_35b_fits_24_gib_with_no_settings)
{
    assert_int_equal(allot_one(RAM_OF_24_GIB, ""), 0);
    assert_in_range(plans->quotas.context, 32768, 131072);
    assert_in_range(plans->quotas.parallel, 4, 8);
    assert_int_equal(plans->quotas.batch, 1024);
    assert_true(plans->lock);
}

TEST(every_size_of_memory_fits_or_is_refused)
{
    bool fitted = false;
    for (uint64_t memory = 21000 * MB; memory < 36000 * MB; memory += 37 * MB) {
        const bool fits = allot_one(memory, "") == 0;
        assert_true(fits || !fitted);
        fitted = fits;
        if (fits && plans->key_type == MOE_F16)
            assert_true(plans->quotas.context >= 32768);
    }
    assert_true(fitted);
}

TEST(settings_are_kept_and_q8_0_buys_their_context)
{
    assert_int_equal(allot_one(RAM_OF_24_GIB, "context 100000; parallel 2; batch 100"), 0);
    assert_int_equal(plans->quotas.context, 100000);
    assert_int_equal(plans->quotas.parallel, 2);
    assert_int_equal(plans->quotas.batch, 100);
    assert_int_equal(plans->value_type, MOE_Q8_0);

    assert_int_equal(allot_one(RAM_OF_24_GIB, "context 8k"), 0);
    assert_int_equal(plans->value_type, MOE_F16);
    assert_int_equal(allot_one(RAM_OF_24_GIB, "context 100000; kv_cache f16"), -1);
    assert_int_equal(allot_one(64 * GIB, "batch 2"), 0);
    assert_int_equal(plans->quotas.parallel, 2);
    assert_int_equal(allot_one(64 * GIB, "batch 2; parallel 3"), -1);
    assert_contains(err.message, "batch 2 is less than parallel 3");
}

/* From the model's config: 30 layers of 32 states and 3 taps of 8,192; 10 layers of KV in f16. */
#define SNAPSHOT_BYTES ((uint64_t)30 * (32 * 128 * 128 + 3 * 8192) * 4)
#define TOKEN_BYTES ((uint64_t)10 * 2 * 2 * 256 * 2)

TEST(saved_prompts_get_what_is_left_up_to_four_contexts)
{
    assert_int_equal(allot_one(RAM_OF_24_GIB, ""), 0);
    assert_true(plans->quotas.cache_bytes >= 6 * SNAPSHOT_BYTES);

    assert_int_equal(allot_one(256 * GIB, "context 32k"), 0);
    const uint64_t most = 4 * 32768 * TOKEN_BYTES + 64 * SNAPSHOT_BYTES;
    assert_in_range(plans->quotas.cache_bytes, most, most + most / 50);
}

TEST(cache_size_is_kept_and_divided_among_the_engines)
{
    assert_int_equal(allot_one(64 * GIB, "cache_size 10g; engines 2"), 0);
    assert_int_equal(plans->quotas.cache_bytes, 5 * GIB);
    assert_int_equal(allot_one(64 * GIB, "cache_size 0"), 0);
    assert_int_equal(plans->quotas.cache_bytes, 0);
    assert_int_equal(allot_one(RAM_OF_24_GIB, "cache_size 10g"), -1);
    assert_contains(err.message, "cache_size");
}

TEST(a_refusal_says_exactly_what_is_short)
{
    assert_int_equal(allot_one(21 * GIB, ""), -1);
    assert_contains(err.message, "the weights need 20.50 GiB");
    const uint64_t mib = strtoull(err.message + strlen("memory is short by "), NULL, 10);
    assert_int_equal(allot_one(21 * GIB + ((mib - 1) << 20), ""), -1);
    assert_int_equal(allot_one(21 * GIB + (mib << 20), ""), 0);
}

TEST(locking_leaves_two_gib)
{
    assert_int_equal(allot_one(22 * GIB, ""), 0);
    assert_false(plans->lock);
    assert_int_equal(allot_one(22 * GIB, "mlock on"), -1);
    assert_contains(err.message, "short of 2.00 GiB");
    assert_int_equal(allot_one(64 * GIB, "mlock off"), 0);
    assert_false(plans->lock);
}

TEST(models_share_equally_what_settings_leave)
{
    describe(0, "");
    describe(1, "threads 3 batch=5; context 64k");
    describe(2, "");
    assert_int_equal(allot(3, 8, 70 * GIB), 0);
    assert_int_equal(plans[0].engines->capacity.cpu.threads, 3);
    assert_int_equal(plans[1].engines->capacity.cpu.batch_threads, 5);
    assert_int_equal(plans[2].engines->capacity.cpu.threads, 2);
    assert_int_equal(plans[0].quotas.context, plans[2].quotas.context);
    assert_int_equal(plans[1].quotas.context, 65536);

    assert_int_equal(allot(3, 1, 70 * GIB), 0);
    assert_int_equal(plans[2].engines->capacity.cpu.threads, 1);
    assert_int_equal(allot(3, 8, 60 * GIB), -1);
    assert_int_equal(culprit, 2);

    plans[2].files = plans[0].files;
    assert_int_equal(allot(3, 8, 60 * GIB), 0);
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk)
{
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

static void write_under(const char *root, const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof(path), "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_true(file && fputs(text, file) >= 0 && fclose(file) == 0);
}

/* 16 cores and 64 GiB under these files: paths and their texts, the membership first. */
static moe_machine confined_by(const char *const files[][2], int count)
{
    char root[] = "/tmp/moe_cgroup_XXXXXX";
    char membership[256];
    assert_non_null(mkdtemp(root));
    for (int i = 0; i < count; i++)
        write_under(root, files[i][0], files[i][1]);
    snprintf(membership, sizeof(membership), "%s/%s", root, files[0][0]);
    moe_machine machine = {16, 64 * GIB, 0};
    moe_machine_confine(&machine, membership, root);
    nftw(root, remove_entry, 8, FTW_DEPTH);
    return machine;
}

TEST(cgroups_of_both_versions_confine_the_machine)
{
    static const char *const unified[][2] = {
        {"self", "0::/a/b\n"},
        {"a/b/memory.max", "max\n"},
        {"a/b/cpu.max", "250000 100000\n"},
        {"a/memory.max", "1073741824\n"},
        {"a/cpu.max", "max 100000\n"},
        {"other/memory.max", "4096\n"},
    };
    moe_machine machine = confined_by(unified, MOE_COUNT(unified));
    assert_int_equal(machine.cores, 2);
    assert_int_equal(machine.memory, GIB);

    static const char *const container[][2] = {
        {"self", "4:memory:/docker/x\n3:cpu,cpuacct:/docker/x\n2:cpu:/\n"},
        {"memory/memory.limit_in_bytes", "9223372036854771712\n"},
        {"cpu,cpuacct/cpu.cfs_quota_us", "50000\n"},
        {"cpu,cpuacct/cpu.cfs_period_us", "100000\n"},
        {"cpu/cpu.cfs_quota_us", "-1\n"},
    };
    machine = confined_by(container, MOE_COUNT(container));
    assert_int_equal(machine.cores, 1);
    assert_int_equal(machine.memory, 64 * GIB);
}

TEST(cores_follow_the_affinity_mask)
{
    cpu_set_t all, one = {0};
    assert_int_equal(sched_getaffinity(0, sizeof(all), &all), 0);
    assert_in_range(moe_machine_find().cores, 1, CPU_COUNT(&all));
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof(one), &one), 0);
    assert_int_equal(moe_machine_find().cores, 1);
    assert_int_equal(sched_setaffinity(0, sizeof(all), &all), 0);
}

typedef struct cluster {
    int cores, threads, megahertz;
} cluster;

static void write_of_cpu(const char *root, int cpu, const char *name, const char *format,
                         unsigned value)
{
    char path[128], text[32];
    snprintf(path, sizeof(path), "sys/devices/system/cpu/cpu%d/%s", cpu, name);
    snprintf(text, sizeof(text), format, value);
    write_under(root, path, text);
}

/* As Linux would show a processor of up to 32 threads. */
static moe_machine found_on(const cluster *clusters)
{
    char root[] = "/tmp/moe_sysfs_XXXXXX", online[16];
    assert_non_null(mkdtemp(root));
    int cpu = 0;
    for (const cluster *kind = clusters; kind->cores; kind++) {
        for (int i = 0; i < kind->cores * kind->threads; i++, cpu++) {
            const int first = cpu - i % kind->threads;
            write_of_cpu(root, cpu, "topology/core_cpus", "%08x\n",
                         ((1U << kind->threads) - 1) << first);
            write_of_cpu(root, cpu, "topology/core_id", "%u\n", first);
            write_of_cpu(root, cpu, "topology/package_cpus", "%08x\n", ~0U);
            if (kind->megahertz)
                write_of_cpu(root, cpu, "cpufreq/cpuinfo_max_freq", "%u\n", kind->megahertz * 1000);
        }
    }
    snprintf(online, sizeof(online), "0-%d\n", cpu - 1);
    write_under(root, "sys/devices/system/cpu/online", online);
    setenv("HWLOC_FSROOT", root, 1);
    const moe_machine machine = moe_machine_find();
    unsetenv("HWLOC_FSROOT");
    nftw(root, remove_entry, 8, FTW_DEPTH);
    return machine;
}

TEST(efficiency_cores_are_told_by_their_clocks)
{
    static const struct {
        cluster clusters[4];
        int cores, fast, decoding;
    } processors[] = {
        {{{16, 2, 5700}}, 16, 0, 16},
        {{{12, 2, 0}}, 12, 0, 12},
        {{{2, 2, 5800}, {6, 2, 5500}, {16, 1, 4300}}, 24, 8, 8},
        {{{2, 2, 4400}, {8, 1, 3300}}, 10, 2, 8},
        {{{6, 2, 4800}, {8, 1, 3800}, {2, 1, 2500}}, 14, 6, 8},
        {{{10, 1, 2808}, {10, 1, 3900}}, 20, 10, 10},
    };
    moe_machine quota = {1024, 0, 0};
    moe_machine_confine(&quota, "/proc/self/cgroup", "/sys/fs/cgroup");
    for (int i = 0; i < MOE_COUNT(processors); i++) {
        moe_machine machine = found_on(processors[i].clusters);
        const int cores = processors[i].cores;
        assert_int_equal(machine.cores, moe_least(cores, quota.cores));
        assert_int_equal(machine.fast_cores, processors[i].fast);
        machine.cores = cores;
        assert_int_equal(moe_decoding_cores(&machine), processors[i].decoding);
    }
}

TEST(efficiency_cores_join_prefill_and_a_quota_binds_both)
{
    fast_cores = 10;
    describe(0, "");
    describe(1, "");
    assert_int_equal(allot(2, 20, 70 * GIB), 0);
    assert_int_equal(plans[1].engines->capacity.cpu.threads, 5);
    assert_int_equal(plans[1].engines->capacity.cpu.batch_threads, 10);
    assert_int_equal(allot(1, 3, 70 * GIB), 0);
    assert_int_equal(plans->engines->capacity.cpu.threads, 3);
    describe(0, "threads 4");
    assert_int_equal(allot(1, 20, 70 * GIB), 0);
    assert_int_equal(plans->engines->capacity.cpu.batch_threads, 4);
    assert_int_equal(allot(2, 12, 70 * GIB), 0);
    assert_int_equal(plans[1].engines->capacity.cpu.threads, 8);
    fast_cores = 0;
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(plenty_of_memory_gives_the_trained_context),
        cmocka_unit_test(the_35b_fits_24_gib_with_no_settings),
        cmocka_unit_test(every_size_of_memory_fits_or_is_refused),
        cmocka_unit_test(settings_are_kept_and_q8_0_buys_their_context),
        cmocka_unit_test(saved_prompts_get_what_is_left_up_to_four_contexts),
        cmocka_unit_test(cache_size_is_kept_and_divided_among_the_engines),
        cmocka_unit_test(a_refusal_says_exactly_what_is_short),
        cmocka_unit_test(locking_leaves_two_gib),
        cmocka_unit_test(models_share_equally_what_settings_leave),
        cmocka_unit_test(cgroups_of_both_versions_confine_the_machine),
        cmocka_unit_test(cores_follow_the_affinity_mask),
        cmocka_unit_test(efficiency_cores_are_told_by_their_clocks),
        cmocka_unit_test(efficiency_cores_join_prefill_and_a_quota_binds_both),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
