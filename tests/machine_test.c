/* Finding a machine's cores and memory, in folders that stand for those of the kernel. */
#include <limits.h>
#include <sched.h>
#include <sys/stat.h>

#include "engine/plan/machine.h"
#include "tests/support/checks.h"
#include "tests/support/scratch.h"

#define GIB ((uint64_t)1 << 30)

static void write_under(const char *root, const char *name, const char *text)
{
    char path[PATH_MAX];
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
    char root[SCRATCH_PATH_SIZE], membership[PATH_MAX];
    assert_true(make_scratch(root));
    for (int i = 0; i < count; i++)
        write_under(root, files[i][0], files[i][1]);
    snprintf(membership, sizeof(membership), "%s/%s", root, files[0][0]);
    moe_machine machine = {16, 64 * GIB, 0};
    moe_machine_confine(&machine, membership, root);
    remove_tree(root);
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
    char root[SCRATCH_PATH_SIZE], online[16];
    assert_true(make_scratch(root));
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
    remove_tree(root);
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

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cgroups_of_both_versions_confine_the_machine),
        cmocka_unit_test(cores_follow_the_affinity_mask),
        cmocka_unit_test(efficiency_cores_are_told_by_their_clocks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
