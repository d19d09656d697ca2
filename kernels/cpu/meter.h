/* Counts and times the CPU's operations, and measures the ceilings that they work under. */
#ifndef MOE_KERNELS_CPU_METER_H
#define MOE_KERNELS_CPU_METER_H

#include "kernels/cpu/cpu.h"

typedef enum {
    MOE_METER_ROWS, /* look-up, norms and routing */
    MOE_METER_PROJECT,
    MOE_METER_ATTENTION,
    MOE_METER_DELTANET,
    MOE_METER_MLP,
    MOE_METER_EXPERTS,
    MOE_METER_PARTS,
} moe_meter_part;

typedef struct moe_reading {
    double seconds;
    double bytes;         /* of weights, KV and states, each once in an operation */
    double integer, real; /* multiply-adds */
    /* Only in a rehearsal: */
    double divided; /* the seconds that were spent in phases of several tasks */
    double dealt;   /* what those phases take when each task goes to the first free thread */
    double own;     /* the rehearsal's own seconds, which are in none of the others */
    double phases;
} moe_reading;

typedef struct moe_meter {
    /* Work is cut up for all the device's threads, but the caller runs and times each task. */
    bool rehearses;
    moe_reading parts[MOE_METER_PARTS];
    moe_reading *current;
} moe_meter;

#define MOE_MOST_REHEARSED 256 /* threads */

/* From now on the device adds to `meter`, which must outlive it. */
void moe_cpu_attach_meter(moe_device *device, moe_meter *meter);

/* Seconds since some fixed time. */
double moe_meter_clock(void);

/* 1 to 8 streams a thread, and three ways to prefetch. The best depends on the processor. */
#define MOE_READ_PATTERNS 12

/* Bytes a second when all threads only read. `data` should be far larger than the caches. */
double moe_cpu_read_rate(moe_device *device, const uint8_t *data, size_t size, int pattern);

/* Multiply-adds a second when all threads only multiply, in registers. */
double moe_cpu_multiply_rate(moe_device *device, bool real);

#endif
