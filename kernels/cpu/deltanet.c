/*
 * Gated DeltaNet. A task takes one value head of one run from its projections to its gated
 * output, a few tokens at a time, so that all between stays in the core's cache.
 */
#include <assert.h>
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define STRETCH 32
#define HISTORY_CHANNELS 1024 /* in a task */

typedef struct deltanet_job {
    const moe_cpu *cpu;
    const moe_deltanet *layer;
    const moe_step *step;
    size_t channels, slot_floats;
} deltanet_job;

static float *state_of(const deltanet_job *job, int slot, int head)
{
    const size_t size = job->layer->head_size;
    assert(job->layer->states);
    return job->layer->states + slot * job->slot_floats + head * size * size;
}

/* The last conv_taps - 1 rows of `mixed`, oldest first, follow a slot's matrices. */
static float *history_of(const deltanet_job *job, int slot)
{
    return state_of(job, slot, job->layer->value_heads);
}

/* A run's token, or one before the run if negative. NULL before the sequence began. */
static const float *mixed_row(const deltanet_job *job, const moe_run *run, int token)
{
    if (token >= 0)
        return job->layer->mixed + (run->first + token) * job->channels;
    if (!run->past)
        return NULL;
    return history_of(job, run->slot) + (job->layer->conv_taps - 1 + token) * job->channels;
}

/* Convolves one head's channels; `head` counts through queries, keys and values. */
static void convolve_head(const deltanet_job *job, const moe_run *run, int first, int count,
                          int head, float *out)
{
    static const float silence[MOE_MAX_HEAD];
    const int size = job->layer->head_size, taps = job->layer->conv_taps;
    const size_t channel = (size_t)head * size;

    const float *rows[STRETCH + MOE_MAX_CONV_TAPS];
    for (int i = 0; i < count + taps - 1; i++) {
        const float *row = mixed_row(job, run, first + i - (taps - 1));
        rows[i] = row ? row + channel : silence;
    }
    for (int i = 0; i < count; i++)
        job->cpu->dsp.convolve(out + i * size, rows + i, job->layer->conv + channel, job->channels,
                               taps, size);
}

static void to_length(const moe_dsp *dsp, float *vector, float length, int size)
{
    dsp->scale(vector, vector, length / sqrtf(dsp->square_sum(vector, size) + MOE_UNIT_EPS), NULL,
               size);
}

static float softplus(float x)
{
    return x > 20 ? x : log1pf(expf(x));
}

static void advance(const deltanet_job *job, const moe_run *run, int head, float *state, int first,
                    int count, float *scratch)
{
    const moe_deltanet *layer = job->layer;
    const moe_dsp *dsp = &job->cpu->dsp;
    const int size = layer->head_size, ratio = layer->value_heads / layer->key_heads;
    const int key_head = layer->grouped_heads ? head / ratio : head % layer->key_heads;
    float *queries = scratch, *keys = queries + STRETCH * size, *values = keys + STRETCH * size;
    float *out = values + STRETCH * size, decay[STRETCH], beta[STRETCH];

    convolve_head(job, run, first, count, key_head, queries);
    convolve_head(job, run, first, count, layer->key_heads + key_head, keys);
    convolve_head(job, run, first, count, 2 * layer->key_heads + head, values);
    for (int i = 0; i < count; i++) {
        const size_t at = (size_t)(run->first + first + i) * layer->value_heads + head;
        to_length(dsp, queries + i * size, 1 / sqrtf((float)size), size);
        to_length(dsp, keys + i * size, 1, size);
        decay[i] = expf(layer->decay[head] * softplus(layer->alpha[at] + layer->dt_bias[head]));
        beta[i] = moe_sigmoid(layer->beta[at]);
    }

    dsp->delta_rule(state, &(moe_delta){count, size, queries, keys, values, decay, beta, out});

    for (int i = 0; layer->out && i < count; i++) {
        const size_t at = ((size_t)(run->first + first + i) * layer->value_heads + head) * size;
        moe_cpu_rms_norm(job->cpu, out + i * size, out + i * size, layer->gain, layer->eps, size);
        dsp->swiglu(layer->out + at, layer->gates + at, out + i * size, size);
    }
}

static void advance_to(const deltanet_job *job, const moe_run *run, int head, float *state,
                       int *done, int end, int thread)
{
    while (*done < end) {
        const int count = imin(STRETCH, end - *done);
        advance(job, run, head, state, *done, count, moe_cpu_scratch(job->cpu, thread));
        *done += count;
    }
}

static void head_task(const void *argument, int task, int thread)
{
    const deltanet_job *job = argument;
    const moe_run *run = &job->step->runs[task % job->step->run_count];
    const int head = task / job->step->run_count;
    const size_t bytes = sizeof(float) * job->layer->head_size * job->layer->head_size;
    float *state = state_of(job, run->slot, head);
    if (!run->past)
        memset(state, 0, bytes);

    int done = 0;
    for (int i = run->first_save; i < run->first_save + run->saves; i++) {
        advance_to(job, run, head, state, &done, job->step->saves[i].after, thread);
        memcpy(state_of(job, job->step->saves[i].slot, head), state, bytes);
    }
    advance_to(job, run, head, state, &done, run->count - run->drafts, thread);
    if (run->drafts && job->layer->out) {
        float *copy = job->cpu->drafted_states + thread * (bytes / sizeof(float));
        advance_to(job, run, head, memcpy(copy, state, bytes), &done, run->count, thread);
    }
}

/* Oldest first, so a run shorter than its history can shift that in place. */
static void keep_history(const deltanet_job *job, const moe_run *run, int after, int slot,
                         int first)
{
    const int rows = job->layer->conv_taps - 1;
    const size_t bytes = imin(HISTORY_CHANNELS, (int)job->channels - first) * sizeof(float);
    for (int i = 0; i < rows; i++) {
        const float *from = mixed_row(job, run, after - rows + i);
        float *to = history_of(job, slot) + i * job->channels + first;
        if (from)
            memmove(to, from + first, bytes);
        else
            memset(to, 0, bytes);
    }
}

static void note_drafts(const deltanet_job *job, const moe_run *run, int first)
{
    const moe_deltanet *layer = job->layer;
    const moe_journal *journal = &layer->journal;
    const size_t from = run->first + run->count - run->drafts, to = run->first_draft;
    const size_t heads = layer->value_heads;
    for (int i = 0; i < run->drafts; i++)
        memcpy(journal->mixed + (to + i) * job->channels + first,
               layer->mixed + (from + i) * job->channels + first,
               imin(HISTORY_CHANNELS, (int)job->channels - first) * sizeof(float));
    if (first)
        return;
    const size_t bytes = run->drafts * heads * sizeof(float);
    memcpy(journal->alpha + to * heads, layer->alpha + from * heads, bytes);
    memcpy(journal->beta + to * heads, layer->beta + from * heads, bytes);
}

static void history_task(const void *argument, int task, int thread)
{
    const deltanet_job *job = argument;
    const moe_run *run = &job->step->runs[task % job->step->run_count];
    const int first = task / job->step->run_count * HISTORY_CHANNELS;
    (void)thread;
    for (int i = run->first_save; i < run->first_save + run->saves; i++)
        keep_history(job, run, job->step->saves[i].after, job->step->saves[i].slot, first);
    keep_history(job, run, run->count - run->drafts, run->slot, first);
    if (run->drafts && job->layer->out)
        note_drafts(job, run, first);
}

void moe_cpu_deltanet(moe_device *device, const moe_deltanet *layer, const moe_step *step)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    const deltanet_job job = {
        cpu,
        layer,
        step,
        moe_deltanet_channels(layer->key_heads, layer->value_heads, layer->head_size),
        moe_deltanet_state(layer->key_heads, layer->value_heads, layer->head_size,
                           layer->conv_taps),
    };
    moe_cpu_run(cpu, step->tokens, head_task, &job, step->run_count * layer->value_heads);
    /* Several heads read each key's history, so it changes only after all are done. */
    moe_cpu_run(cpu, step->tokens, history_task, &job,
                step->run_count * ceil_div((int)job.channels, HISTORY_CHANNELS));
}
