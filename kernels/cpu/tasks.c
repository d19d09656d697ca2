/* Hands an operation's tasks to as many of the device's threads as suit its size. */
#include <string.h>

#include "kernels/cpu/device.h"

/* From here on an operation is bound by arithmetic, not by memory. */
#define BATCH_TOKENS 32

#define COPY_PARTS 4
#define ROWS_A_TASK 8

int moe_cpu_threads(const moe_cpu *cpu, int tokens)
{
    return tokens >= BATCH_TOKENS && cpu->options.batch_threads ? cpu->options.batch_threads
                                                                : cpu->options.threads;
}

void moe_cpu_run(const moe_cpu *cpu, int tokens, moe_task_fn *fn, const void *job, int tasks)
{
    if (cpu->meter && cpu->meter->rehearses)
        moe_cpu_rehearse(cpu, moe_cpu_threads(cpu, tokens), fn, job, tasks);
    else
        moe_pool_run(cpu->pool, moe_cpu_threads(cpu, tokens), fn, job, tasks);
}

static void copy_task(const void *job, int task, int thread)
{
    const moe_piece *piece = (const moe_piece *)job + task / COPY_PARTS;
    const size_t each = moe_grains(piece->size / COPY_PARTS + 1), at = task % COPY_PARTS * each;
    (void)thread;
    if (at < piece->size)
        memcpy(piece->to + at, piece->from + at, piece->size - at < each ? piece->size - at : each);
}

void moe_cpu_copy(moe_device *device, const moe_piece *pieces, int count)
{
    moe_cpu_run((moe_cpu *)device, BATCH_TOKENS, copy_task, pieces, count * COPY_PARTS);
}

typedef struct row_job {
    moe_task_fn *fn;
    const void *job;
    int rows;
} row_job;

static void row_task(const void *argument, int task, int thread)
{
    const row_job *job = argument;
    for (int row = task * ROWS_A_TASK; row < imin(job->rows, (task + 1) * ROWS_A_TASK); row++)
        job->fn(job->job, row, thread);
}

void moe_cpu_each_row(const moe_cpu *cpu, moe_task_fn *fn, const void *job, int rows)
{
    moe_cpu_run(cpu, rows, row_task, &(row_job){fn, job, rows}, ceil_div(rows, ROWS_A_TASK));
}
