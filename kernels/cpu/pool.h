/* Threads that share out numbered tasks. They spin briefly between jobs, then sleep. */
#ifndef MOE_KERNELS_CPU_POOL_H
#define MOE_KERNELS_CPU_POOL_H

typedef struct moe_pool moe_pool;

/* `thread` is below the pool's size and is unique among the tasks that are running. */
typedef void moe_task_fn(const void *job, int task, int thread);

/* The caller counts as one of the threads. */
moe_pool *moe_pool_new(int threads);
void moe_pool_free(moe_pool *pool);

/*
 * Returns when every task has run. Each of `threads` takes its own range of tasks in rising
 * order, so a task can prefetch for the next; one that runs out takes from the end of another's.
 */
void moe_pool_run(moe_pool *pool, int threads, moe_task_fn *fn, const void *job, int tasks);

#endif
