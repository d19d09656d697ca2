#include "engine/plan/machine.h"

#include <hwloc.h>
#include <limits.h>
#include <stdbool.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"

/*
 * Shares of the fastest core's clock. Favoured cores lead their like by a few percent. The lowest
 * are a laptop's idle island, which lies outside the shared cache.
 */
#define FAST_CLOCK 0.85
#define USEFUL_CLOCK 0.6

/* About as many as it takes to saturate two channels of memory. */
#define CORES_THAT_FILL_THE_BUS 8

/* 0 if it is not known. */
static long top_megahertz(hwloc_topology_t topology, hwloc_obj_t core)
{
    unsigned count = 0;
    struct hwloc_info_s *facts;
    const int kind = hwloc_cpukinds_get_by_cpuset(topology, core->cpuset, 0);
    if (kind < 0 || hwloc_cpukinds_get_info(topology, kind, NULL, NULL, &count, &facts, 0) < 0)
        return 0;
    for (unsigned i = 0; i < count; i++)
        if (!strcmp(facts[i].name, "FrequencyMaxMHz"))
            return strtol(facts[i].value, NULL, 10);
    return 0;
}

static hwloc_obj_t next_core(hwloc_topology_t topology, hwloc_cpuset_t allowed, hwloc_obj_t core)
{
    const int depth = hwloc_get_type_or_below_depth(topology, HWLOC_OBJ_CORE);
    return hwloc_get_next_obj_covering_cpuset_by_depth(topology, allowed, depth, core);
}

static void count_cores(moe_machine *machine, hwloc_topology_t topology, hwloc_cpuset_t allowed)
{
    /* This component would move the calling thread to each processor in turn. */
    hwloc_topology_set_components(topology, HWLOC_TOPOLOGY_COMPONENTS_FLAG_BLACKLIST, "x86");
    if (hwloc_topology_load(topology) < 0)
        return;
    if (hwloc_get_cpubind(topology, allowed, HWLOC_CPUBIND_THREAD) < 0)
        hwloc_bitmap_fill(allowed);

    long top = 0;
    for (hwloc_obj_t core = NULL; (core = next_core(topology, allowed, core));)
        top = top_megahertz(topology, core) > top ? top_megahertz(topology, core) : top;
    for (hwloc_obj_t core = NULL; (core = next_core(topology, allowed, core));) {
        const long clock = top_megahertz(topology, core);
        const double share = clock ? (double)clock / (double)top : 1;
        machine->cores += share >= USEFUL_CLOCK;
        machine->fast_cores += share >= FAST_CLOCK;
    }
    if (machine->fast_cores == machine->cores)
        machine->fast_cores = 0;
}

static void find_cores(moe_machine *machine)
{
    hwloc_topology_t topology;
    hwloc_cpuset_t allowed = hwloc_bitmap_alloc();
    if (allowed && hwloc_topology_init(&topology) == 0) {
        count_cores(machine, topology, allowed);
        hwloc_topology_destroy(topology);
    }
    hwloc_bitmap_free(allowed);
    if (!machine->cores)
        machine->cores = 1;
}

int moe_decoding_cores(const moe_machine *machine)
{
    const int fast = machine->fast_cores ? machine->fast_cores : machine->cores;
    return moe_least(moe_most(fast, CORES_THAT_FILL_THE_BUS), machine->cores);
}

/* The first two numbers in a file. Each is 0 if it is absent, negative or "max". */
typedef struct numbers {
    uint64_t first, second;
} numbers;

static numbers read_numbers(const char *folder, const char *name)
{
    char path[PATH_MAX + 32];
    char line[64];
    snprintf(path, sizeof(path), "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file)
        return (numbers){0};
    const bool found = fgets(line, sizeof(line), file) && line[0] != '-';
    fclose(file);
    if (!found)
        return (numbers){0};

    char *rest;
    const uint64_t first = strtoull(line, &rest, 10);
    return (numbers){first, strtoull(rest, NULL, 10)};
}

static void apply_group(moe_machine *machine, const char *folder)
{
    static const char *const limits[] = {"memory.max", "memory.high", "memory.limit_in_bytes"};
    for (int i = 0; i < MOE_COUNT(limits); i++) {
        const uint64_t limit = read_numbers(folder, limits[i]).first;
        if (limit && limit < machine->memory)
            machine->memory = limit;
    }

    numbers quota = read_numbers(folder, "cpu.max");
    if (!quota.first)
        quota = (numbers){read_numbers(folder, "cpu.cfs_quota_us").first,
                          read_numbers(folder, "cpu.cfs_period_us").first};
    /* Rounded down: a throttled thread holds up all the others at each barrier. */
    if (quota.first && quota.second && quota.first / quota.second < (uint64_t)machine->cores)
        machine->cores = quota.first < quota.second ? 1 : (int)(quota.first / quota.second);
}

/* A container may show its own group as the root, under a name that it does not have there. */
static void apply_ancestry(moe_machine *machine, const char *mount, const char *hierarchy,
                           char *group)
{
    for (char *end = group + strlen(group); end; end = strrchr(group, '/')) {
        *end = '\0';
        char folder[PATH_MAX];
        if (snprintf(folder, sizeof(folder), "%s/%s%s", mount, hierarchy, group) < PATH_MAX)
            apply_group(machine, folder);
    }
}

void moe_machine_confine(moe_machine *machine, const char *membership, const char *mount)
{
    FILE *file = fopen(membership, "re");
    if (!file)
        return;
    /* "NUMBER:CONTROLLERS:GROUP"; a hierarchy is mounted under its controllers' names. */
    char line[PATH_MAX];
    while (fgets(line, sizeof(line), file)) {
        char *rest = line;
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":");
        if (rest)
            apply_ancestry(machine, mount, controllers, strsep(&rest, "\n"));
    }
    fclose(file);
}

moe_machine moe_machine_find(void)
{
    moe_machine machine = {
        .memory = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE),
    };
    find_cores(&machine);
    moe_machine_confine(&machine, "/proc/self/cgroup", "/sys/fs/cgroup");
    return machine;
}
