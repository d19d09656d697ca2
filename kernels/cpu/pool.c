#include "kernels/cpu/pool.h"

#include <pthread.h>
#include <sched.h>
#include <semaphore.h>
#include <stdalign.h>
#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#ifdef __x86_64__
#include <xmmintrin.h>
#endif

/* Long enough to bridge the sampling between two steps; waking a sleeper costs far more. */
#define SPIN_NANOSECONDS 1000000
/* A yield can cost a whole time slice, so it waits until a thread seems to lack a core. */
#define YIELD_NANOSECONDS 100000
/* Less than the turn that Linux gives a thread which shares its core. */
#define TURN_NANOSECONDS 2000000

typedef struct worker {
    alignas(64) atomic_uint_least64_t range; /* the next task, and in the high half the end */
    atomic_bool called, asleep;
    sem_t bell;
    pthread_t thread;
    moe_pool *pool;
    int index;
    alignas(64) int64_t turn_began;
} worker;

struct moe_pool {
    moe_task_fn *fn;
    const void *job;
    atomic_int active, caller_cpu;
    atomic_bool closing;
    int size;
    alignas(64) atomic_int unfinished;
    worker workers[];
};

#ifdef __x86_64__
/* A decaying recurrent state passes through the subnormals, which x86 handles in microcode. */
static unsigned flush_subnormals(void)
{
    const unsigned flush_to_zero = 0x8000, subnormals_are_zero = 0x40, mode = _mm_getcsr();
    _mm_setcsr(mode | flush_to_zero | subnormals_are_zero);
    return mode;
}

static void restore_float_mode(unsigned mode)
{
    _mm_setcsr(mode);
}

static void relax(void)
{
    _mm_pause();
}
#else
static unsigned flush_subnormals(void)
{
    return 0;
}

static void restore_float_mode(unsigned mode)
{
    (void)mode;
}

static void relax(void)
{
#ifdef __aarch64__
    __asm__ volatile("isb"); /* `yield` does nothing on a core with one thread */
#endif
}
#endif

static int64_t nanoseconds(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * INT64_C(1000000000) + now.tv_nsec;
}

static int claim(worker *owner, bool from_end)
{
    uint_least64_t range = atomic_load_explicit(&owner->range, memory_order_relaxed);
    for (;;) {
        const uint32_t next = (uint32_t)range, end = (uint32_t)(range >> 32);
        if (next >= end)
            return -1;
        const uint_least64_t rest = from_end ? range - (UINT64_C(1) << 32) : range + 1;
        if (atomic_compare_exchange_weak(&owner->range, &range, rest))
            return (int)(from_end ? end - 1 : next);
    }
}

/* The caller starts every job, so whoever takes turns with it holds up all the others. */
static void leave_callers_cpu(const moe_pool *pool)
{
    const int cpu = sched_getcpu();
    cpu_set_t allowed, others;
    if (cpu < 0 || cpu != atomic_load_explicit(&pool->caller_cpu, memory_order_relaxed) ||
        sched_getaffinity(0, sizeof(allowed), &allowed))
        return;
    others = allowed;
    CPU_CLR(cpu, &others);
    if (!sched_setaffinity(0, sizeof(others), &others))
        sched_setaffinity(0, sizeof(allowed), &allowed);
}

/* Lets a rival have the core now. Later it would take it in the middle of a task. */
static void end_turn(worker *self)
{
    leave_callers_cpu(self->pool);
    sched_yield();
    self->turn_began = nanoseconds();
}

/*
 * A job ends when its tasks have, not when every thread has seen it, so a descheduled thread
 * stalls nobody unless it holds a task. A latecomer reads `fn` only after it has claimed one.
 */
static void work(moe_pool *pool, int self)
{
    const int active = atomic_load_explicit(&pool->active, memory_order_relaxed);
    int done = 0;
    for (int i = 0; i < active; i++) {
        const int owner = (self + i) % active;
        for (int task; (task = claim(&pool->workers[owner], owner != self)) >= 0;) {
            pool->fn(pool->job, task, self);
            done++;
            if (self && nanoseconds() - pool->workers[self].turn_began > TURN_NANOSECONDS) {
                atomic_fetch_sub(&pool->unfinished, done);
                done = 0;
                end_turn(&pool->workers[self]);
            }
        }
    }
    if (done)
        atomic_fetch_sub(&pool->unfinished, done);
}

/* One short wait of a spin that began at `start`. Returns how long the spin has lasted. */
static int64_t spin(int64_t start)
{
    const int64_t spent = nanoseconds() - start;
    if (spent < YIELD_NANOSECONDS)
        relax();
    else
        sched_yield();
    return spent;
}

static void await_call(worker *self)
{
    const int64_t start = nanoseconds();
    do {
        if (atomic_load_explicit(&self->called, memory_order_relaxed))
            return;
    } while (spin(start) < SPIN_NANOSECONDS);

    atomic_store(&self->asleep, true);
    /* Whoever clears `asleep` decides whether the bell rings. */
    if (atomic_load(&self->called) && atomic_exchange(&self->asleep, false))
        return;
    while (sem_wait(&self->bell))
        continue;
    leave_callers_cpu(self->pool);
    self->turn_began = nanoseconds();
}

static void call(worker *other)
{
    atomic_store(&other->called, true);
    if (atomic_load(&other->asleep) && atomic_exchange(&other->asleep, false))
        sem_post(&other->bell);
}

static void *worker_main(void *argument)
{
    worker *self = argument;
    flush_subnormals();
    for (;;) {
        await_call(self);
        atomic_store(&self->called, false);
        if (atomic_load(&self->pool->closing))
            return NULL;
        work(self->pool, self->index);
    }
}

moe_pool *moe_pool_new(int threads)
{
    const size_t size = sizeof(moe_pool) + (size_t)threads * sizeof(worker);
    moe_pool *pool = aligned_alloc(alignof(moe_pool), size);
    if (!pool)
        return NULL;
    memset(pool, 0, size);

    for (pool->size = 1; pool->size < threads; pool->size++) {
        worker *added = &pool->workers[pool->size];
        added->pool = pool;
        added->index = pool->size;
        sem_init(&added->bell, 0, 0);
        if (pthread_create(&added->thread, NULL, worker_main, added)) {
            sem_destroy(&added->bell);
            moe_pool_free(pool);
            return NULL;
        }
        pthread_setname_np(added->thread, "moe-compute");
    }
    return pool;
}

void moe_pool_free(moe_pool *pool)
{
    if (!pool)
        return;
    atomic_store(&pool->closing, true);
    for (int i = 1; i < pool->size; i++) {
        call(&pool->workers[i]);
        pthread_join(pool->workers[i].thread, NULL);
        sem_destroy(&pool->workers[i].bell);
    }
    free(pool);
}

static void share(moe_pool *pool, int threads, int tasks)
{
    atomic_store_explicit(&pool->unfinished, tasks, memory_order_relaxed);
    atomic_store_explicit(&pool->caller_cpu, sched_getcpu(), memory_order_relaxed);
    atomic_store_explicit(&pool->active, threads, memory_order_relaxed);
    for (int i = 0; i < threads; i++) {
        const uint64_t first = (uint64_t)tasks * i / threads;
        const uint64_t end = (uint64_t)tasks * (i + 1) / threads;
        atomic_store_explicit(&pool->workers[i].range, first | end << 32, memory_order_release);
    }
    for (int i = 1; i < threads; i++)
        call(&pool->workers[i]);

    work(pool, 0);
    const int64_t start = nanoseconds();
    while (atomic_load(&pool->unfinished))
        spin(start);
}

void moe_pool_run(moe_pool *pool, int threads, moe_task_fn *fn, const void *job, int tasks)
{
    const unsigned mode = flush_subnormals();
    if (threads > 1 && tasks > 1) {
        pool->fn = fn;
        pool->job = job;
        share(pool, threads < tasks ? threads : tasks, tasks);
    } else {
        for (int task = 0; task < tasks; task++)
            fn(job, task, 0);
    }
    restore_float_mode(mode);
}
