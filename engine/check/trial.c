#include "engine/check/trial.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "kernels/cpu/cpu.h"
#include "kernels/cpu/meter.h"

#define WINDOW 32
#define GUARD_BYTES ((size_t)MOE_GRAIN)
#define GUARD 0xa5
#define MOST_RESULTS 16

#define BEYOND_CACHE 256e6 /* bytes */
#define MOST_COPIES 256
#define TIMED_SECONDS 0.02
#define BRIEF_SECONDS 0.002

typedef struct block {
    struct block *next;
    max_align_t data[];
} block;

typedef struct guard {
    const struct guard *next;
    const uint8_t *at;
} guard;

typedef struct proceeding {
    moe_trial trial;
    jmp_buf escape;
    moe_outcome outcome;
    block *blocks;
    const guard *guards;

    const void *recorded[MOST_RESULTS];
    int results;

    int round, batch, batch_end;
    double batch_start, long_enough;
} proceeding;

static void note_failure(proceeding *p, double error, const char *why)
{
    p->outcome.passed = false;
    p->outcome.error = error;
    snprintf(p->outcome.detail, sizeof(p->outcome.detail), "%s", why);
}

void moe_trial_fail(moe_trial *trial, const char *why)
{
    proceeding *p = (proceeding *)trial;
    const char *fault = trial->device ? trial->ops->wait(trial->device) : NULL;
    note_failure(p, NAN, fault ? fault : why);
    longjmp(p->escape, 1);
}

static void settle(moe_trial *trial)
{
    const char *fault = trial->ops->wait(trial->device);
    if (fault)
        moe_trial_fail(trial, fault);
}

/* Memory */

void *moe_trial_host(moe_trial *trial, size_t size)
{
    proceeding *p = (proceeding *)trial;
    block *added = calloc(1, sizeof(block) + size);
    if (!added)
        moe_trial_fail(trial, "out of RAM");
    added->next = p->blocks;
    p->blocks = added;
    return added->data;
}

static void free_blocks(proceeding *p, const block *kept)
{
    while (p->blocks != kept) {
        block *next = p->blocks->next;
        free(p->blocks);
        p->blocks = next;
    }
}

static uint8_t *allocate(moe_trial *trial, size_t size)
{
    uint8_t *memory = trial->ops->allocate(trial->device, size);
    if (!memory)
        moe_trial_fail(trial, "out of memory");
    return memory;
}

static void fill(moe_trial *trial, uint8_t *to, int byte, size_t size)
{
    uint8_t bytes[16384];
    const size_t first = moe_least_size(size, sizeof(bytes));
    trial->ops->write(trial->device, to, memset(bytes, byte, first), first);
    for (size_t done = first; done < size; done *= 2)
        trial->ops->copy(trial->device, to + done, to, moe_least_size(size - done, done));
}

static void *set(moe_trial *trial, uint8_t *to, const void *host, size_t size)
{
    if (host)
        trial->ops->write(trial->device, to, host, size);
    else
        fill(trial, to, 0xff, size);
    return to;
}

void *moe_trial_input(moe_trial *trial, const void *host, size_t size)
{
    return set(trial, allocate(trial, size), host, size);
}

static void add_guard(moe_trial *trial, uint8_t *at)
{
    proceeding *p = (proceeding *)trial;
    guard *added = moe_trial_host(trial, sizeof(guard));
    *added = (guard){p->guards, at};
    p->guards = added;
    fill(trial, at, GUARD, GUARD_BYTES);
}

void *moe_trial_output(moe_trial *trial, const void *host, size_t size)
{
    uint8_t *memory = allocate(trial, size + 2 * GUARD_BYTES);
    add_guard(trial, memory);
    add_guard(trial, memory + GUARD_BYTES + size);
    return set(trial, memory + GUARD_BYTES, host, size);
}

static void check_guards(moe_trial *trial)
{
    for (const guard *each = ((proceeding *)trial)->guards; each; each = each->next) {
        const uint8_t *bytes = moe_trial_fetch(trial, each->at, GUARD_BYTES);
        for (size_t i = 0; i < GUARD_BYTES; i++)
            if (bytes[i] != GUARD)
                note_failure((proceeding *)trial, INFINITY, "it wrote outside an output");
    }
}

uint8_t *moe_trial_repeated(moe_trial *trial, const void *host, size_t size, size_t stride,
                            int count)
{
    uint8_t *memory = set(trial, allocate(trial, (count - 1) * stride + size), host, size);
    for (int i = 1; i < count; i++)
        trial->ops->copy(trial->device, memory + i * stride, memory, size);
    return memory;
}

float *moe_trial_host_floats(moe_trial *trial, size_t count, float low, float high)
{
    float *values = moe_trial_host(trial, count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        values[i] = moe_seeded_float(&trial->seed, low, high);
    return values;
}

float *moe_trial_floats(moe_trial *trial, size_t count, float low, float high)
{
    return moe_trial_input(trial, moe_trial_host_floats(trial, count, low, high),
                           count * sizeof(float));
}

void *moe_trial_fetch(moe_trial *trial, const void *from, size_t size)
{
    void *host = moe_trial_host(trial, size);
    trial->ops->read(trial->device, host, from, size);
    settle(trial);
    return host;
}

/* Timing */

/* After one round to warm up, batches grow until one is long enough. Launching is included. */
bool moe_trial_round(moe_trial *trial)
{
    proceeding *p = (proceeding *)trial;
    if (!trial->timed)
        return (p->round ^= 1);

    if (p->round == p->batch_end) {
        settle(trial);
        const double taken = moe_meter_clock() - p->batch_start;
        if (p->batch > 1 && taken >= p->long_enough) {
            p->outcome.seconds = taken / p->batch;
            return false;
        }
        p->batch = p->batch ? 2 * p->batch : 1;
        p->batch_end += p->batch;
        p->batch_start = moe_meter_clock();
    }
    trial->copy = p->round++ % trial->copies;
    return true;
}

/* Comparing */

double moe_difference(const float *found, const float *expected, int count, int *where)
{
    double size = 0, worst = 0;
    *where = 0;
    for (int first = 0; first < count; first += WINDOW) {
        double squares = 0, peak = 0;
        int peak_at = first;
        for (int i = first; i < first + WINDOW && i < count; i++) {
            if (!isfinite(found[i]) != !isfinite(expected[i])) {
                *where = i;
                return INFINITY;
            }
            if (!isfinite(expected[i]))
                continue;
            const double gap = fabs((double)found[i] - expected[i]);
            size += (double)expected[i] * expected[i];
            squares += gap * gap;
            peak_at = gap > peak ? i : peak_at;
            peak = gap > peak ? gap : peak;
        }
        *where = squares > worst ? peak_at : *where;
        worst = squares > worst ? squares : worst;
    }
    return worst ? sqrt(worst / WINDOW / fmax(size / count, count < WINDOW)) : 0;
}

static bool nearer_to_failing(const moe_outcome *outcome, double error, double tolerance)
{
    if (!outcome->passed)
        return false;
    return error > tolerance || !outcome->error ||
           error * outcome->tolerance > outcome->error * tolerance;
}

static void compare(proceeding *p, const uint8_t *found, const uint8_t *expected,
                    const moe_result *result)
{
    moe_outcome *outcome = &p->outcome;
    const size_t bytes = moe_row_bytes(result->type, result->width);
    float *ours = moe_trial_host(&p->trial, 2 * sizeof(float) * result->width);
    float *theirs = ours + result->width;
    if (!outcome->error && !outcome->tolerance)
        outcome->tolerance = result->tolerance;

    for (size_t row = 0; row < result->rows; row++, found += bytes, expected += bytes) {
        if (!memcmp(found, expected, bytes))
            continue;
        moe_decode_row(result->type, ours, found, result->width);
        moe_decode_row(result->type, theirs, expected, result->width);
        int at;
        const double error = moe_difference(ours, theirs, result->width, &at);
        if (!nearer_to_failing(outcome, error, result->tolerance))
            continue;
        outcome->error = error;
        outcome->tolerance = result->tolerance;
        outcome->passed = error <= result->tolerance;
        snprintf(outcome->detail, sizeof(outcome->detail),
                 "%s[%zu][%d] is %.7g, and %.7g on the CPU", result->name, row, at, ours[at],
                 theirs[at]);
    }
}

void moe_trial_expect_host(moe_trial *trial, const void *host, moe_result result)
{
    proceeding *p = (proceeding *)trial;
    if (trial->timed)
        return;
    if (p->results == MOST_RESULTS)
        moe_trial_fail(trial, "the case has too many outputs");
    if (!trial->library)
        p->recorded[p->results] = host;
    else
        compare(p, host, p->recorded[p->results], &result);
    p->results++;
}

void moe_trial_expect(moe_trial *trial, const void *on_device, moe_result result)
{
    const size_t size = result.rows * moe_row_bytes(result.type, result.width);
    if (!trial->timed)
        moe_trial_expect_host(trial, moe_trial_fetch(trial, on_device, size), result);
}

/* Running */

static void run_on(proceeding *p, moe_device *device, const moe_case *test)
{
    p->trial.device = device;
    p->trial.ops = device ? device->ops : NULL;
    p->trial.seed = (moe_seed){(uint64_t)test->limits.tokens << 32 | test->limits.inputs};
    p->guards = NULL;
    p->results = p->round = p->batch = p->batch_end = 0;
    if (setjmp(p->escape))
        return;
    test->run(&p->trial, test->shape);
    if (!device)
        return;
    settle(&p->trial);
    check_guards(&p->trial);
}

static void record(proceeding *p, const moe_checker *checker, const moe_case *test)
{
    const moe_cpu_options options = {MOE_CPU_PLAIN, checker->threads, checker->threads};
    moe_device *cpu = NULL;
    if (!test->opens_devices && !(cpu = moe_cpu_open(&options, &test->limits))) {
        note_failure(p, NAN, "out of RAM or threads");
        return;
    }
    p->trial.library = NULL;
    run_on(p, cpu, test);
    if (cpu)
        cpu->ops->close(cpu);
}

static void run_on_gpu(proceeding *p, const moe_checker *checker, const moe_gpu_options *options,
                       const moe_case *test)
{
    moe_gpu_error err = {0};
    moe_device *own = NULL;
    if (!test->opens_devices && !checker->device &&
        !(own = checker->library->open(options, &test->limits, &err))) {
        note_failure(p, NAN, err.message);
        return;
    }
    const block *recorded = p->blocks;
    p->trial.library = checker->library;
    p->trial.gpu = *options;
    run_on(p, own ? own : checker->device, test);
    free_blocks(p, recorded);
    if (own)
        own->ops->close(own);
}

void moe_check(const moe_checker *checker, const moe_case *test, const char *name, ...)
{
    char stem[160], full[192];
    va_list arguments;
    va_start(arguments, name);
    vsnprintf(stem, sizeof(stem), name, arguments);
    va_end(arguments);

    proceeding p = {.trial = {.timed = checker->timed, .copies = 1}};
    p.long_enough = checker->brief ? BRIEF_SECONDS : TIMED_SECONDS;
    if (checker->timed && !checker->brief && test->bytes)
        p.trial.copies = (int)fmin(ceil(BEYOND_CACHE / test->bytes), MOST_COPIES);

    const bool both = test->tensor_cores && !checker->device && !checker->brief &&
                      MOE_TENSOR_VARIANTS & ~checker->gpu.variants.without;
    bool ready = checker->timed;
    for (int without = 0; without <= both; without++) {
        snprintf(full, sizeof(full), "%s%s", stem, without ? "/no-tensor-cores" : "");
        if (checker->wanted && !checker->wanted(checker->context, full))
            continue;
        p.outcome = (moe_outcome){full, true, .bytes = test->bytes, .flops = test->flops};
        if (!ready)
            record(&p, checker, test);
        ready = p.outcome.passed;

        moe_gpu_options options = checker->gpu;
        options.variants.without |= without ? MOE_TENSOR_VARIANTS : 0;
        if (ready)
            run_on_gpu(&p, checker, &options, test);
        checker->report(checker->context, &p.outcome);
    }
    free_blocks(&p, NULL);
}
