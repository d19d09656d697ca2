/* Before the first step: timing the CPU, the bus and the GPU on experts, and filling the cache. */
#include <math.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"
#include "kernels/cpu/meter.h"

/* An idle card has slowed its clocks and its link, and takes a while to speed them up. */
#define TIMED_SECONDS 0.4
#define FEWEST_ROUNDS 4
#define TIMED_TOKENS 256

void moe_set_offload_rates(moe_offload *o, const moe_rates *rates)
{
    o->rates = *rates;
    o->switch_point =
        moe_switch_point(rates, (double)o->heat.bytes[0], moe_expert_weights(o->guests->in_ram));
}

void moe_forward_set_rates(moe_forward *forward, const moe_rates *rates)
{
    MOE_EACH_OFFLOAD (stage, forward)
        moe_set_offload_rates(stage->offload, rates);
}

/* Notes the rate of what was done since `*start`, if it is the best so far, and starts again. */
static void lap(double *best, double amount, double *start)
{
    const double now = moe_meter_clock();
    *best = fmax(*best, amount / fmax(now - *start, 1e-9));
    *start = now;
}

typedef struct timing {
    moe_offload *o;
    const moe_stage *cpu, *gpu;
    int tokens;
    moe_rates rates;
} timing;

/* Tokens take turns among `count` experts from `first` on. */
static moe_choice *choose(const timing *t, int tokens, int first, int count)
{
    const moe_limits *limits = &t->o->limits;
    moe_choice *choices =
        (moe_choice *)((uint8_t *)t->cpu->normed + moe_rows_span(tokens, limits->width));
    for (int i = 0; i < tokens * limits->used; i++)
        choices[i] = (moe_choice){i / limits->used, (first + i % count) % limits->experts, 1};
    return choices;
}

/* Each round reads other experts, which no cache has. */
static void time_cpu(timing *t, int round)
{
    const moe_offload *o = t->o;
    const int used = o->limits.used, guest = (round + 1) % o->heat.layers;
    const moe_mlp *in_ram = o->guests[guest].in_ram;
    const moe_experts experts = {o->heat.experts, in_ram, in_ram};
    for (int wide = 0; wide < 2; wide++) {
        const int tokens = wide ? MOE_NARROW_TOKENS : 1;
        memset(t->cpu->normed, 0, moe_rows_span(tokens, o->limits.width));
        const moe_choice *choices = choose(t, tokens, (2 * round + wide) * used, used);
        double start = moe_meter_clock();
        o->cpu->ops->experts(o->cpu, t->cpu->mixed, &experts, choices, used, t->cpu->normed,
                             tokens);
        if (wide)
            lap(&t->rates.cpu_multiplies, tokens * used * moe_expert_weights(in_ram), &start);
        else
            lap(&t->rates.read, used * (double)o->heat.bytes[guest], &start);
    }
}

static int time_load(timing *t, int round, moe_error *err)
{
    const moe_offload *o = t->o;
    const moe_backend *ops = o->gpu->ops;
    const moe_mlp *in_ram = o->guests->in_ram;
    uint8_t *buffer = o->staged + round % MOE_STAGED_LOADS * o->load_bytes;
    int experts[MOE_MOST_LOADED];
    for (int i = 0; i < o->load; i++)
        experts[i] = (round * o->load + i) % o->heat.experts;
    const size_t rows = moe_rows_span(t->tokens, o->limits.width);
    const int choices = t->tokens * o->limits.used;
    memset(t->cpu->normed, 0, rows);
    choose(t, t->tokens, 0, o->load);
    ops->upload(o->gpu, t->gpu->normed, t->cpu->normed, rows + choices * sizeof(moe_choice));

    double start = moe_meter_clock();
    moe_stage_load(o, 0, experts, o->load, buffer, o->landed);
    lap(&t->rates.staged, o->load * (double)o->heat.bytes[0], &start);
    ops->upload(o->gpu, o->landed, buffer, o->load_bytes);
    if (moe_stage_wait(t->gpu, err))
        return -1;
    lap(&t->rates.sent, (double)o->load_bytes, &start);
    ops->experts(o->gpu, t->gpu->x,
                 &(moe_experts){o->load, (const moe_mlp *)buffer, (const moe_mlp *)o->landed},
                 (const moe_choice *)((uint8_t *)t->gpu->normed + rows), o->limits.used,
                 t->gpu->normed, t->tokens);
    if (moe_stage_wait(t->gpu, err))
        return -1;
    lap(&t->rates.gpu_multiplies, choices * moe_expert_weights(in_ram), &start);
    return 0;
}

int moe_forward_measure_rates(moe_forward *forward, moe_error *err)
{
    const int widest = forward->capacity.tokens;
    MOE_EACH_OFFLOAD (stage, forward) {
        if (!stage->offload->staged || widest <= MOE_NARROW_TOKENS)
            continue;
        timing t = {stage->offload, forward->stages, stage,
                    .tokens = moe_least(widest, TIMED_TOKENS)};
        const double end = moe_meter_clock() + TIMED_SECONDS;
        for (int round = 0; round < FEWEST_ROUNDS || moe_meter_clock() < end; round++) {
            time_cpu(&t, round);
            if (time_load(&t, round, err))
                return -1;
        }
        moe_set_offload_rates(t.o, &t.rates);
    }
    return 0;
}

static void fill_slot(moe_offload *o, int index)
{
    const int key = index % o->heat.layers * o->heat.experts + index / o->heat.layers;
    moe_piece pieces[MOE_EXPERT_PIECES];
    const int count = moe_expert_pieces(moe_expert_of(o, key), o->heat.slots[index].memory, pieces);
    for (const moe_piece *piece = pieces; piece < pieces + count; piece++)
        o->gpu->ops->write(o->gpu, piece->to, piece->from, piece->size);
    moe_heat_seat(&o->heat, index, key);
    moe_note_moved(o, key);
}

int moe_forward_fill_cache(moe_forward *forward, moe_error *err)
{
    MOE_EACH_OFFLOAD (stage, forward) {
        const moe_heat *heat = &stage->offload->heat;
        for (int i = 0; i < heat->slot_count; i++) {
            if (forward->unwanted && forward->unwanted(forward->context))
                return moe_fail(err, MOE_E_UNAVAILABLE, "loading was interrupted");
            if (!heat->slots[i].recalled)
                fill_slot(stage->offload, i);
        }
    }
    return moe_wait_for_all(forward, err);
}
