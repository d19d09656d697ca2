#include "tools/moectl/bench_gauge.h"

#include <stdlib.h>
#include <string.h>

/* Several times the largest cache of a desktop processor. */
#define READ_BYTES ((size_t)512 << 20)
#define TURNS 5
#define LEAST_TURNS 3

static int by_value(const void *a, const void *b)
{
    const double left = *(const double *)a, right = *(const double *)b;
    return (left > right) - (left < right);
}

double gauge_median(double *values, int count)
{
    qsort(values, count, sizeof(double), by_value);
    return (values[(count - 1) / 2] + values[count / 2]) / 2;
}

static ceilings measure_ceilings(const gauge *g)
{
    return (ceilings){moe_cpu_read_rate(g->device, g->memory, READ_BYTES, g->pattern),
                      moe_cpu_multiply_rate(g->device, false),
                      moe_cpu_multiply_rate(g->device, true)};
}

static void choose_pattern(gauge *g)
{
    double found[MOE_READ_PATTERNS][LEAST_TURNS], integer[LEAST_TURNS], real[LEAST_TURNS];
    for (int turn = 0; turn < LEAST_TURNS; turn++) {
        for (int i = 0; i < MOE_READ_PATTERNS; i++)
            found[i][turn] = moe_cpu_read_rate(g->device, g->memory, READ_BYTES, i);
        integer[turn] = moe_cpu_multiply_rate(g->device, false);
        real[turn] = moe_cpu_multiply_rate(g->device, true);
    }
    g->at_start =
        (ceilings){0, gauge_median(integer, LEAST_TURNS), gauge_median(real, LEAST_TURNS)};
    for (int i = 0; i < MOE_READ_PATTERNS; i++) {
        if (gauge_median(found[i], LEAST_TURNS) > g->at_start.bytes) {
            g->at_start.bytes = gauge_median(found[i], LEAST_TURNS);
            g->pattern = i;
        }
    }
}

int gauge_open(gauge *g, const moe_cpu_options *options, double seconds, moe_error *err)
{
    *g = (gauge){.device = moe_cpu_open(options, &(moe_limits){.tokens = 1}), .seconds = seconds};
    if (!g->device)
        return moe_fail(err, MOE_E_SYSTEM, "cannot start %d threads", options->batch_threads);
    g->memory = g->device->ops->allocate(g->device, READ_BYTES);
    if (!g->memory) {
        gauge_close(g);
        return moe_fail_memory(err);
    }
    /* Pages that were never written are all the same page. */
    memset(g->memory, 1, READ_BYTES);
    choose_pattern(g);
    return 0;
}

void gauge_close(gauge *g)
{
    g->device->ops->close(g->device);
}

static void add_reading(moe_reading *to, const moe_reading *from, double factor)
{
    to->seconds += from->seconds * factor;
    to->bytes += from->bytes * factor;
    to->integer += from->integer * factor;
    to->real += from->real * factor;
    to->divided += from->divided * factor;
    to->dealt += from->dealt * factor;
    to->own += from->own * factor;
    to->phases += from->phases * factor;
}

moe_reading gauge_total(const moe_meter *meter)
{
    moe_reading total = {0};
    for (int i = 0; i < MOE_METER_PARTS; i++)
        add_reading(&total, &meter->parts[i], 1);
    return total;
}

double gauge_run(const workload *work, double seconds, moe_error *err)
{
    moe_reading *parts = work->meter->parts;
    memset(parts, 0, sizeof(work->meter->parts));
    const double start = moe_meter_clock();
    double taken;
    int steps = 0;
    do {
        if (work->step(work->context, err))
            return -1;
        steps++;
    } while ((taken = moe_meter_clock() - start) < seconds);

    for (int i = 0; i < MOE_METER_PARTS; i++) {
        const moe_reading sum = parts[i];
        parts[i] = (moe_reading){0};
        add_reading(&parts[i], &sum, 1.0 / steps);
    }
    return taken / steps;
}

int gauge_time(const gauge *g, const workload *work, rates *out, moe_error *err)
{
    double tokens[TURNS], bytes[TURNS], multiplies[TURNS], memory[TURNS], multipliers[TURNS];
    const double end = moe_meter_clock() + 4 * g->seconds;
    int turn = 0;
    for (; turn < TURNS && (turn < LEAST_TURNS || moe_meter_clock() < end); turn++) {
        const ceilings most = measure_ceilings(g);
        const double step = gauge_run(work, g->seconds / TURNS, err);
        if (step < 0)
            return -1;
        const moe_reading done = gauge_total(work->meter);
        tokens[turn] = work->tokens / step;
        bytes[turn] = done.bytes / step;
        multiplies[turn] = (done.integer + done.real) / step;
        memory[turn] = bytes[turn] / most.bytes;
        multipliers[turn] = (done.integer / most.integer + done.real / most.real) / step;
    }
    *out = (rates){gauge_median(tokens, turn), gauge_median(bytes, turn),
                   gauge_median(multiplies, turn), gauge_median(memory, turn),
                   gauge_median(multipliers, turn)};
    return 0;
}
