/* The operations of a vision tower. */
#include <math.h>
#include <string.h>

#include "kernels/cpu/device.h"

#define STRETCH 1024 /* values of a row that are worked on at once */

typedef struct norm_job {
    const moe_cpu *cpu;
    const moe_layer_norm *norm;
} norm_job;

static void norm_row(const void *argument, int row, int thread)
{
    const norm_job *job = argument;
    const moe_layer_norm *norm = job->norm;
    const moe_dsp *dsp = &job->cpu->dsp;
    const int width = norm->width;
    const size_t at = (size_t)row * width;
    float *x = norm->x + at;
    (void)thread;
    if (norm->addend) {
        dsp->add_scaled(x, norm->addend + at, 1, width);
        dsp->add_scaled(x, norm->addend_bias, 1, width);
    }
    if (!norm->out)
        return;

    float *out = norm->out + at, total = 0;
    for (int i = 0; i < width; i++)
        total += x[i];
    for (int i = 0; i < width; i++)
        out[i] = x[i] - total / (float)width;
    moe_cpu_rms_norm(job->cpu, out, out, norm->gain, norm->eps, width);
    dsp->add_scaled(out, norm->bias, 1, width);
}

void moe_cpu_layer_norm(moe_device *device, const moe_layer_norm *norm, int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_each_row(cpu, norm_row, &(norm_job){cpu, norm}, tokens);
}

typedef struct curve_job {
    const moe_cpu *cpu;
    float *rows;
    const float *bias;
    moe_curve curve;
    int width;
} curve_job;

static void gelu_tanh(const moe_dsp *dsp, float *x, int count)
{
    float gates[STRETCH];
    for (int i = 0; i < count; i++)
        gates[i] = moe_gelu_gate(x[i]);
    dsp->sigmoid_gate(x, gates, x, count);
}

static void curve_row(const void *argument, int row, int thread)
{
    const curve_job *job = argument;
    float *x = job->rows + (size_t)row * job->width;
    (void)thread;
    job->cpu->dsp.add_scaled(x, job->bias, 1, job->width);
    for (int at = 0; job->curve == MOE_GELU_TANH && at < job->width; at += STRETCH)
        gelu_tanh(&job->cpu->dsp, x + at, imin(STRETCH, job->width - at));
    for (int i = 0; job->curve == MOE_GELU_ERF && i < job->width; i++)
        x[i] *= 0.5f + 0.5f * erff(x[i] * (float)M_SQRT1_2);
}

void moe_cpu_activate(moe_device *device, float *rows, const float *bias, moe_curve curve,
                      int width, int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_each_row(cpu, curve_row, &(curve_job){cpu, rows, bias, curve, width}, tokens);
}

typedef struct patch_job {
    const moe_cpu *cpu;
    const moe_patches *patches;
    const float *in;
    float *out;
    int first, count;
} patch_job;

static void turn_head(float *head, const float *turns, int size, float scale)
{
    for (int i = 0; i < size / 2; i++) {
        const float a = head[i] * scale, b = head[i + size / 2] * scale;
        head[i] = a * turns[2 * i] - b * turns[2 * i + 1];
        head[i + size / 2] = b * turns[2 * i] + a * turns[2 * i + 1];
    }
}

static void store_row(const void *argument, int row, int thread)
{
    const patch_job *job = argument;
    const moe_patches *p = job->patches;
    const int size = p->head_size, padded = moe_patch_width(p), patch = job->first + row;
    (void)thread;
    for (int i = 0; i < 3 * p->heads; i++) {
        const int which = i / p->heads;
        const size_t at = moe_patch_at(p, i % p->heads, patch);
        float head[MOE_MAX_PATCH_HEAD + MOE_HEAD_STEP] = {0};
        memcpy(head, job->in + ((size_t)row * 3 * p->heads + i) * size, size * sizeof(float));
        job->cpu->dsp.add_scaled(head, p->bias + i * size, 1, size);
        if (which < 2)
            turn_head(head, p->turns + (size_t)patch * size, size,
                      which ? 1 : 1 / sqrtf((float)size));
        if (which)
            moe_encode_row(MOE_F16, (which == 1 ? p->keys : p->values) + at, head, padded);
        else
            memcpy(p->queries + at, head, padded * sizeof(float));
    }
}

void moe_cpu_store_patches(moe_device *device, const moe_patches *patches, const float *in,
                           int first, int count)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_each_row(cpu, store_row, &(patch_job){cpu, patches, in, NULL, first, count}, count);
}

static moe_kv_plane plane_of(const moe_patches *patches, const uint16_t *halves, int head)
{
    return (moe_kv_plane){MOE_F16, (const uint8_t *)(halves + moe_patch_at(patches, head, 0)),
                          sizeof(*halves) * MOE_PAGE_TOKENS * moe_patch_width(patches)};
}

static void attend_task(const void *argument, int task, int thread)
{
    const patch_job *job = argument;
    const moe_patches *p = job->patches;
    const int blocks = ceil_div(job->count, MOE_ATTEND_ROWS), head = task / blocks;
    const int first = task % blocks * MOE_ATTEND_ROWS;
    int32_t pages[MOE_MAX_PATCHES / MOE_PAGE_TOKENS];
    moe_attend block = {.rows = imin(MOE_ATTEND_ROWS, job->count - first),
                        .head_size = moe_patch_width(p),
                        .keys = plane_of(p, p->keys, head),
                        .values = plane_of(p, p->values, head),
                        .pages = pages,
                        .end_page = ceil_div(p->count, MOE_PAGE_TOKENS)};
    for (int page = 0; page < block.end_page; page++)
        pages[page] = page;
    for (int row = 0; row < block.rows; row++) {
        block.queries[row] = p->queries + moe_patch_at(p, head, job->first + first + row);
        block.visible[row] = p->count;
    }

    float *scratch = moe_cpu_scratch(job->cpu, thread), *sums = scratch + MOE_ATTEND_SCRATCH;
    float peaks[MOE_ATTEND_ROWS], totals[MOE_ATTEND_ROWS];
    job->cpu->dsp.attend(&(moe_attended){sums, peaks, totals}, &block, scratch);
    for (int row = 0; row < block.rows; row++)
        job->cpu->dsp.scale(job->out + ((size_t)(first + row) * p->heads + head) * p->head_size,
                            sums + row * block.head_size, 1 / totals[row], NULL, p->head_size);
}

void moe_cpu_attend_patches(moe_device *device, const moe_patches *patches, float *out, int first,
                            int count)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_cpu_run(cpu, count, attend_task, &(patch_job){cpu, patches, NULL, out, first, count},
                patches->heads * ceil_div(count, MOE_ATTEND_ROWS));
}
