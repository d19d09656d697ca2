/* Times a workload in turns with the machine's ceilings, so that its drift cancels. */
#ifndef MOECTL_BENCH_GAUGE_H
#define MOECTL_BENCH_GAUGE_H

#include "engine/base/error.h"
#include "kernels/cpu/meter.h"

/* Bytes read and multiply-adds, in a second. */
typedef struct ceilings {
    double bytes, integer, real;
} ceilings;

typedef struct gauge {
    moe_device *device; /* with a thread for each core */
    uint8_t *memory;
    int pattern;
    ceilings at_start;
    double seconds; /* to spend on a workload, if its steps are short enough */
} gauge;

int gauge_open(gauge *g, const moe_cpu_options *options, double seconds, moe_error *err);
void gauge_close(gauge *g);

typedef struct workload {
    int (*step)(void *context, moe_error *err);
    void *context;
    double tokens;    /* in a step; a share of them where a step is one layer */
    moe_meter *meter; /* on the device that the step uses */
} workload;

/* Medians of several turns. */
typedef struct rates {
    double tokens, bytes, multiplies;
    double of_memory, of_multipliers;
} rates;

int gauge_time(const gauge *g, const workload *work, rates *out, moe_error *err);

/* Leaves the mean of a step in the meter, and gives its whole time, or -1. */
double gauge_run(const workload *work, double seconds, moe_error *err);

moe_reading gauge_total(const moe_meter *meter);

/* Sorts the values. */
double gauge_median(double *values, int count);

#endif
