/* A second table of operations, which counts each and passes it on. */
#include "kernels/cpu/meter.h"

#include <time.h>

#include "kernels/cpu/device.h"

double moe_meter_clock(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec + 1e-9 * (double)now.tv_nsec;
}

static moe_reading *begin(moe_device *device, moe_meter_part part)
{
    moe_meter *meter = ((moe_cpu *)device)->meter;
    meter->current = &meter->parts[part];
    return meter->current;
}

#define TIMED(reading, call)                         \
    do {                                             \
        moe_reading *const timed = (reading);        \
        const double start = moe_meter_clock();      \
        call;                                        \
        timed->seconds += moe_meter_clock() - start; \
    } while (0)

static void count_matrix(moe_reading *reading, const moe_matrix *matrix, int tokens)
{
    const bool real = moe_input_form_of(matrix->type) == MOE_INPUT_FLOAT;
    reading->bytes += (double)matrix->rows * (double)moe_row_bytes(matrix->type, matrix->cols);
    reading->bytes += (double)moe_scale_bytes(matrix);
    *(real ? &reading->real : &reading->integer) += (double)matrix->rows * matrix->cols * tokens;
}

static void count_mlp(moe_reading *reading, const moe_mlp *mlp, int tokens)
{
    count_matrix(reading, &mlp->gate, tokens);
    count_matrix(reading, &mlp->up, tokens);
    count_matrix(reading, &mlp->down, tokens);
}

static void lookup(moe_device *device, float *out, const moe_matrix *table, const int32_t *ids,
                   int count)
{
    TIMED(begin(device, MOE_METER_ROWS), moe_cpu_lookup(device, out, table, ids, count));
}

static void add_norm(moe_device *device, float *out, float *x, const float *addend,
                     const float *gain, float eps, int width, int tokens)
{
    TIMED(begin(device, MOE_METER_ROWS),
          moe_cpu_add_norm(device, out, x, addend, gain, eps, width, tokens));
}

static void route(moe_device *device, moe_choice *choices, const float *logits, int experts,
                  int used, bool renormalize, int tokens)
{
    TIMED(begin(device, MOE_METER_ROWS),
          moe_cpu_route(device, choices, logits, experts, used, renormalize, tokens));
}

static void project(moe_device *device, const moe_product *products, int count, const float *in,
                    int tokens)
{
    moe_reading *reading = begin(device, MOE_METER_PROJECT);
    TIMED(reading, moe_cpu_project(device, products, count, in, tokens));
    for (int i = 0; i < count; i++)
        count_matrix(reading, products[i].matrix, tokens);
}

static void attention(moe_device *device, const moe_attention *layer, const moe_step *step)
{
    moe_reading *reading = begin(device, MOE_METER_ATTENTION);
    TIMED(reading, moe_cpu_attention(device, layer, step));
    const size_t pair = moe_row_bytes(layer->key_type, layer->head_size) +
                        moe_row_bytes(layer->value_type, layer->head_size);
    for (const moe_run *run = step->runs; run < step->runs + step->run_count; run++) {
        const double seen = run->count * (run->past + (run->count + 1) / 2.0);
        reading->bytes += (double)(run->past + run->count) * layer->kv_heads * (double)pair;
        reading->real += 2 * seen * layer->heads * layer->head_size;
    }
}

static void deltanet(moe_device *device, const moe_deltanet *layer, const moe_step *step)
{
    moe_reading *reading = begin(device, MOE_METER_DELTANET);
    TIMED(reading, moe_cpu_deltanet(device, layer, step));
    const double cells = (double)layer->value_heads * layer->head_size * layer->head_size;
    reading->bytes += cells * sizeof(float) * step->run_count;
    reading->real += 4 * cells * step->tokens; /* decay, recall, update and read */
}

static void mlp(moe_device *device, float *sum, const moe_mlp *weights, const float *gates,
                const float *in, int tokens)
{
    moe_reading *reading = begin(device, MOE_METER_MLP);
    TIMED(reading, moe_cpu_mlp(device, sum, weights, gates, in, tokens));
    count_mlp(reading, weights, tokens);
}

static void experts(moe_device *device, float *sum, const moe_experts *all,
                    const moe_choice *choices, int used, const float *in, int tokens)
{
    moe_reading *reading = begin(device, MOE_METER_EXPERTS);
    TIMED(reading, moe_cpu_experts(device, sum, all, choices, used, in, tokens));
    const int *ends = ((moe_cpu *)device)->expert_ends;
    for (int i = 0, start = 0; i < all->count; start = ends[i++])
        if (ends[i] > start)
            count_mlp(reading, &all->views[i], ends[i] - start);
}

static void sift(moe_device *device, moe_guess *out, const moe_sieve *sieve, const float *in,
                 int tokens)
{
    moe_reading *reading = begin(device, MOE_METER_PROJECT);
    TIMED(reading, moe_cpu_sift(device, out, sieve, in, tokens));
    const double places = (double)sieve->lots * sieve->places;
    reading->bytes += places * (sieve->words + 2) * sizeof(uint32_t);
    reading->integer += places * sieve->matrix.cols * tokens;
    moe_matrix best = sieve->matrix;
    best.rows = sieve->lots * tokens;
    count_matrix(reading, &best, 1);
}

void moe_cpu_attach_meter(moe_device *device, moe_meter *meter)
{
    moe_cpu *cpu = (moe_cpu *)device;
    moe_backend *ops = &cpu->metered;
    *ops = *device->ops;
    ops->lookup = lookup;
    ops->add_norm = add_norm;
    ops->route = route;
    ops->project = project;
    ops->attention = attention;
    ops->deltanet = deltanet;
    ops->mlp = mlp;
    ops->experts = experts;
    ops->sift = sift;
    device->ops = ops;
    cpu->meter = meter;
}

typedef struct rehearsal {
    moe_task_fn *fn;
    const void *job;
    int threads;
    double *busy; /* [thread] */
} rehearsal;

static void rehearse_task(const void *argument, int task, int thread)
{
    const rehearsal *r = argument;
    const double start = moe_meter_clock();
    r->fn(r->job, task, thread);
    const double taken = moe_meter_clock() - start;
    double *first_free = r->busy;
    for (int i = 1; i < r->threads; i++)
        first_free = r->busy[i] < *first_free ? &r->busy[i] : first_free;
    *first_free += taken;
}

void moe_cpu_rehearse(const moe_cpu *cpu, int threads, moe_task_fn *fn, const void *job, int tasks)
{
    double busy[MOE_MOST_REHEARSED] = {0}, longest = 0, all = 0;
    const rehearsal r = {fn, job, imin(threads, MOE_MOST_REHEARSED), busy};
    const double start = moe_meter_clock();
    moe_pool_run(cpu->pool, 1, rehearse_task, &r, tasks);
    for (int i = 0; i < r.threads; i++) {
        longest = busy[i] > longest ? busy[i] : longest;
        all += busy[i];
    }
    moe_reading *reading = cpu->meter->current;
    const double own = moe_meter_clock() - start - all;
    reading->own += own;
    reading->seconds -= own;
    if (tasks > 1) {
        reading->divided += all;
        reading->dealt += longest;
        reading->phases++;
    }
}
