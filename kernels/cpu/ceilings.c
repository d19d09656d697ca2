/* How fast the device's threads can read and multiply when they do nothing else. */
#include "kernels/cpu/device.h"

#define READ_PIECE ((size_t)4 << 20)
#define READ_AHEAD 1024
#define MULTIPLY_ROUNDS 20000
#define MULTIPLY_TASKS 256 /* a thread */

typedef struct read_job {
    const uint8_t *data;
    size_t piece;
    int streams;
    int level; /* of the cache that it prefetches to, or 0 */
} read_job;

/* One byte of a line brings all of it. */
static void read_task(const void *argument, int task, int thread)
{
    const read_job job = *(const read_job *)argument;
    const size_t part = job.piece / job.streams / MOE_CACHE_LINE * MOE_CACHE_LINE;
    const uint8_t *start = job.data + task * job.piece;
    (void)thread;
    for (size_t at = 0; at < part; at += MOE_CACHE_LINE) {
        const size_t ahead = at + READ_AHEAD < part ? READ_AHEAD : 0;
        for (const uint8_t *line = start + at; line < start + job.streams * part; line += part) {
            if (job.level == 1)
                __builtin_prefetch(line + ahead, 0, 3);
            else if (job.level == 2)
                __builtin_prefetch(line + ahead, 0, 2);
            (void)*(const volatile uint8_t *)line;
        }
    }
}

double moe_cpu_read_rate(moe_device *device, const uint8_t *data, size_t size, int pattern)
{
    const size_t piece = size < READ_PIECE ? size : READ_PIECE, tasks = size / piece;
    const read_job job = {data, piece, 1 << pattern / 3, pattern % 3};
    const double start = moe_meter_clock();
    moe_cpu_run((moe_cpu *)device, 1, read_task, &job, (int)tasks);
    return (double)(tasks * piece) / (moe_meter_clock() - start);
}

static void multiply_task(const void *argument, int task, int thread)
{
    (void)task, (void)thread;
    (*(moe_idle_fn *const *)argument)(MULTIPLY_ROUNDS);
}

double moe_cpu_multiply_rate(moe_device *device, bool real)
{
    const moe_cpu *cpu = (moe_cpu *)device;
    moe_idle_fn *const multiply = real ? cpu->dsp.multiply_reals : cpu->dsp.multiply_integers;
    const int tasks = MULTIPLY_TASKS * moe_cpu_threads(cpu, MOE_BLOCK_TOKENS);
    const double start = moe_meter_clock();
    moe_cpu_run(cpu, MOE_BLOCK_TOKENS, multiply_task, &multiply, tasks);
    return (double)multiply(1) * MULTIPLY_ROUNDS * tasks / (moe_meter_clock() - start);
}
