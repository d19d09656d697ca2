#include "tests/support/probe_footprint.h"

#include <stdio.h>
#include <stdlib.h>

static void print_holding(const moe_holding *held)
{
    printf("{\"dense\": %zu, \"experts\": %zu, \"kv\": %zu, \"states\": %zu, \"work\": %zu, "
           "\"cache\": %zu}",
           held->dense, held->experts, held->kv, held->states, held->work, held->cache);
}

static void print_ranges(const char *file, const moe_weights *weights,
                         const moe_placement *placement, moe_residence residence)
{
    int count;
    moe_mapping *ranges = moe_placement_ranges(weights, placement, residence, &count);
    printf(", \"%s\": [", residence == MOE_READ_BY_CPU ? "read_by_cpu" : "on_gpu_only");
    for (int i = 0; i < count; i++)
        printf("%s[%td, %zu]", i ? ", " : "", (const char *)ranges[i].data - file, ranges[i].size);
    putchar(']');
    free(ranges);
}

void probe_describe(const moe_checkpoint *checkpoint, const moe_weights *weights,
                    const moe_capacity *capacity)
{
    const moe_footprint footprint = moe_forward_footprint(weights, capacity);
    printf("{\"ram\": %zu, \"pinned\": %zu, \"cpu\": ", footprint.ram, footprint.pinned);
    print_holding(&footprint.cpu);
    printf(", \"gpus\": [");
    for (int i = 0; i < capacity->placement.gpu_count; i++) {
        printf("%s", i ? ", " : "");
        print_holding(&footprint.gpus[i]);
    }
    putchar(']');

    int files;
    const char *file = moe_checkpoint_mappings(checkpoint, &files)->data;
    print_ranges(file, weights, &capacity->placement, MOE_READ_BY_CPU);
    print_ranges(file, weights, &capacity->placement, MOE_ON_GPU_ONLY);
    puts("}");
}
