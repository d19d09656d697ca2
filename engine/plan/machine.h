/* What the machine offers this process. Totals, not what is free, so a reload finds the same. */
#ifndef MOE_PLAN_MACHINE_H
#define MOE_PLAN_MACHINE_H

#include <stdint.h>

typedef struct moe_machine {
    int cores; /* physical, without any that are too slow to help */
    uint64_t memory;
    int fast_cores; /* where the others are efficiency cores; otherwise 0 */
} moe_machine;

/* Prefill is bound by arithmetic and takes all cores. Decoding needs only to fill the bus. */
int moe_decoding_cores(const moe_machine *machine);

/* The cores in the affinity mask and the RAM, within the limits of the process's cgroups. */
moe_machine moe_machine_find(void);

/*
 * Lowers `machine` to the limits, of cgroup version 1 or 2, of the groups named in the file
 * `membership` and of their ancestors. Their hierarchies are under the folder `mount`.
 */
void moe_machine_confine(moe_machine *machine, const char *membership, const char *mount);

#endif
