/* Operations that treat each token's row alone: look-up, norms and routing. */
#include <math.h>

#include "kernels/cpu/device.h"

float moe_sigmoid(float x)
{
    return 1 / (1 + expf(-x));
}

void moe_cpu_rms_norm(const moe_cpu *cpu, float *out, const float *in, const float *gain, float eps,
                      int count)
{
    const float mean_square = cpu->dsp.square_sum(in, count) / (float)count;
    cpu->dsp.scale(out, in, 1 / sqrtf(mean_square + eps), gain, count);
}

typedef struct lookup_job {
    const moe_cpu *cpu;
    float *out;
    const moe_matrix *table;
    const int32_t *ids;
} lookup_job;

static void lookup_row(const void *argument, int row, int thread)
{
    const lookup_job *job = argument;
    const moe_matrix *table = job->table;
    float *out = job->out + (size_t)row * table->cols;
    (void)thread;
    moe_decode_matrix_row(out, table, job->ids[row]);
    if (table->scale != 1)
        job->cpu->dsp.scale(out, out, table->scale, NULL, table->cols);
}

void moe_cpu_lookup(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                    int count)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_each_row(cpu, lookup_row, &(lookup_job){cpu, out, table, ids}, count);
}

typedef struct norm_job {
    const moe_cpu *cpu;
    float *out, *x;
    const float *addend, *gain;
    float eps;
    int width;
} norm_job;

static void norm_row(const void *argument, int row, int thread)
{
    const norm_job *job = argument;
    const size_t at = (size_t)row * job->width;
    (void)thread;
    if (job->addend)
        job->cpu->dsp.add_scaled(job->x + at, job->addend + at, 1, job->width);
    moe_cpu_rms_norm(job->cpu, job->out + at, job->x + at, job->gain, job->eps, job->width);
}

void moe_cpu_add_norm(moe_device *device, float *out, float *x, const float *addend,
                      const float *gain, float eps, int width, int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_each_row(cpu, norm_row, &(norm_job){cpu, out, x, addend, gain, eps, width}, tokens);
}

typedef struct route_job {
    moe_choice *choices;
    const float *logits;
    int experts, used;
    bool renormalize;
} route_job;

/* Best first; of two equal logits the lower expert wins. Even NaN leaves valid experts. */
static void choose(moe_choice *best, const float *logits, int experts, int used, int token)
{
    for (int expert = 0; expert < experts; expert++) {
        if (expert >= used && !(logits[expert] > best[used - 1].weight))
            continue;
        int at = imin(expert, used - 1);
        for (; at > 0 && logits[expert] > best[at - 1].weight; at--)
            best[at] = best[at - 1];
        best[at] = (moe_choice){token, expert, logits[expert]};
    }
}

static bool holds_nan(const float *values, int count)
{
    int found = 0;
    for (int i = 0; i < count; i++)
        found |= isnan(values[i]);
    return found;
}

static void route_row(const void *argument, int token, int thread)
{
    const route_job *job = argument;
    const float *logits = job->logits + (size_t)token * job->experts;
    moe_choice *best = job->choices + (size_t)token * job->used;
    (void)thread;
    choose(best, logits, job->experts, job->used, token);

    const float peak = best[0].weight;
    /* A damaged router must reach the sampler as NaN, not just lose an expert. */
    float total = holds_nan(logits, job->experts) ? NAN : 0;
    for (int i = 0; i < (job->renormalize ? job->used : job->experts); i++)
        total += expf((job->renormalize ? best[i].weight : logits[i]) - peak);
    for (int i = 0; i < job->used; i++)
        best[i].weight = expf(best[i].weight - peak) / total;
}

void moe_cpu_route(moe_device *device, moe_choice *choices, const float *logits, int experts,
                   int used, bool renormalize, int tokens)
{
    moe_cpu_each_row((moe_cpu *)device, route_row,
                     &(route_job){choices, logits, experts, used, renormalize}, tokens);
}
