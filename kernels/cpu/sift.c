/* The best row of each lot of a sieve. A task takes a few lots, for every token. */
#include <math.h>

#include "kernels/cpu/product.h"

#define LOTS_A_TASK 8

typedef struct sift_job {
    const moe_cpu *cpu;
    const moe_sieve *sieve;
    moe_input input;
    int tokens;
    moe_guess *out;
} sift_job;

static int8_t *rest_of(const sift_job *job, int token)
{
    return job->cpu->rests + (size_t)token * job->sieve->words * 32;
}

static void split_input(const sift_job *job, int token)
{
    const moe_sieve *sieve = job->sieve;
    const int cols = sieve->matrix.cols;
    const float *x = moe_input_row(&job->input, MOE_INPUT_FLOAT, token);
    float along = 0, peak = 0, *rest = moe_cpu_scratch(job->cpu, 0);
    for (int i = 0; i < cols; i++)
        along += x[i] * sieve->axis[i];
    for (int i = 0; i < cols; i++) {
        rest[i] = (x[i] - along * sieve->axis[i]) * sieve->spread[i];
        peak = fabsf(rest[i]) > peak ? fabsf(rest[i]) : peak;
    }

    const bool sound = peak > MOE_SMALLEST_PEAK && isfinite(peak) && isfinite(along);
    int8_t *rounded = rest_of(job, token);
    int32_t total = 0;
    for (int i = 0; i < sieve->words * 32; i++) {
        rounded[i] = (int8_t)(sound && i < cols ? lrintf(rest[i] * (127 / peak)) : 0);
        total += rounded[i];
    }
    job->cpu->sifted[token] = (moe_sieve_input){along, peak / 127, total};
}

static int best_row(const sift_job *job, int lot, int token, int32_t *sums)
{
    const moe_sieve *sieve = job->sieve;
    const moe_sieve_input *input = &job->cpu->sifted[token];
    const float *along = sieve->factors + (size_t)lot * 2 * sieve->places;
    const float *size = along + sieve->places;
    job->cpu->dsp.sum_marked(sums, sieve->signs + (size_t)lot * sieve->words * sieve->places,
                             rest_of(job, token), sieve->words, sieve->places);
    int best = lot;
    float peak = -INFINITY;
    for (int row = lot, i = 0; row < sieve->matrix.rows; row += sieve->lots, i++) {
        const float rest = input->scale * (float)(2 * sums[i] - input->total);
        const float estimate = along[i] * input->along + size[i] * rest;
        if (estimate > peak) {
            peak = estimate;
            best = row;
        }
    }
    return best;
}

/* The rows lie anywhere, so each is fetched while later lots are estimated. */
static void sift_task(const void *argument, int task, int thread)
{
    const sift_job *job = argument;
    const moe_sieve *sieve = job->sieve;
    const int first = task * LOTS_A_TASK, end = imin(first + LOTS_A_TASK, sieve->lots);
    float *scratch = moe_cpu_scratch(job->cpu, thread);
    for (int lot = first; lot < end; lot++) {
        for (int token = 0; token < job->tokens; token++) {
            const int row = best_row(job, lot, token, (int32_t *)scratch);
            job->out[token * sieve->lots + lot].token = row;
            for (size_t at = 0; at < sieve->matrix.stride; at += MOE_CACHE_LINE)
                __builtin_prefetch(moe_matrix_row(&sieve->matrix, row) + at, 0, 2);
        }
    }

    for (int token = 0; token < job->tokens; token++) {
        const void *in = moe_input_row(&job->input, moe_input_form_of(sieve->matrix.type), token);
        for (int lot = first; lot < end; lot++) {
            moe_guess *guess = &job->out[token * sieve->lots + lot];
            const moe_matrix row = moe_rows_of(sieve->matrix, guess->token, 1);
            moe_multiply_strip(job->cpu, scratch, moe_strip_at(&row, 0, MOE_LOW_PANEL), &in, 1);
            guess->logit = *scratch;
        }
    }
}

void moe_cpu_sift(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                  int tokens)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    sift_job job = {cpu, sieve, moe_cpu_input(cpu, in, sieve->matrix.cols), tokens, out};
    moe_input_need(&job.input, &sieve->matrix);
    moe_input_prepare(cpu, &job.input, tokens);
    for (int token = 0; token < tokens; token++)
        split_input(&job, token);
    moe_cpu_run(cpu, tokens, sift_task, &job, ceil_div(sieve->lots, LOTS_A_TASK));
}
