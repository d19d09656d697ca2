#include "engine/model/offload/split.h"

#include <math.h>

/* A layer's busiest experts are each chosen by about one token in so many. */
#define BUSIEST 8

#define NEVER (1 << 30)

const moe_rates moe_usual_rates = {
    .staged = 14e9, .sent = 12e9, .read = 30e9, .cpu_multiplies = 200e9, .gpu_multiplies = 2e12};

double moe_cpu_expert_time(const moe_rates *rates, const moe_layer_work *work, int choices)
{
    return fmax(work->bytes / rates->read, choices * work->weights / rates->cpu_multiplies);
}

/* The CPU, the bus and the GPU work side by side, once the first load is staged and has crossed. */
static double time_of(const moe_rates *rates, const moe_layer_work *work, int sent, double computed,
                      double choices)
{
    const double rows = sent < work->count ? work->row_bytes : 0;
    const double first = fmin(sent, work->load) * work->bytes;
    const double cpu = (sent * work->bytes + 2 * rows) / rates->staged + computed;
    const double bus = first / rates->staged + (sent * work->bytes + rows) / rates->sent;
    const double each = work->weights / rates->gpu_multiplies;
    const double idle = fmax(work->certain * each, first / rates->staged + first / rates->sent);
    return fmax(fmax(cpu, bus), idle + choices * each);
}

moe_sharing moe_split(const moe_rates *rates, const moe_layer_work *work)
{
    double computed = 0, choices = 0;
    moe_sharing best = {0, INFINITY};
    for (int i = 0; i < work->count; i++)
        choices += work->counts[i];
    for (int sent = work->count; sent >= 0; sent--) {
        const double time = time_of(rates, work, sent, computed, choices);
        if (time <= best.seconds)
            best = (moe_sharing){sent, time};
        if (sent) {
            computed += moe_cpu_expert_time(rates, work, work->counts[sent - 1]);
            choices -= work->counts[sent - 1];
        }
    }
    return best;
}

int moe_switch_point(const moe_rates *rates, double bytes, double weights)
{
    const double moving = bytes / fmin(rates->staged, rates->sent);
    const double tokens = BUSIEST * moving / (weights / rates->cpu_multiplies);
    return (int)fmin(fmax(tokens, MOE_NARROW_TOKENS + 1), NEVER);
}
