/* Compares a GPU's kernels with the CPU's plain C on seeded data, or times them. */
#ifndef MOE_CHECK_H
#define MOE_CHECK_H

#include "kernels/gpu.h"

typedef struct moe_outcome {
    const char *name;
    bool passed;
    double error, tolerance; /* of the output nearest to failing; NAN if the case did not run */
    char detail[384];        /* which that was and where, or why the case could not run */
    double seconds;          /* of one call, if timed */
    double bytes, flops;     /* that one call must read, and do */
} moe_outcome;

typedef struct moe_checker {
    const moe_gpu_library *library;
    moe_gpu_options gpu; /* a case with a path for tensor cores also runs without them */
    moe_device *device;  /* serves every case; if NULL each opens its own, with its own limits */
    int threads;         /* of the CPU */
    bool timed;          /* instead of compared */
    bool brief;          /* for a few milliseconds, on one copy of the data, as `gpu` says only */
    bool (*wanted)(void *context, const char *name);
    void (*report)(void *context, const moe_outcome *outcome);
    void *context;
} moe_checker;

/* Ragged sizes, small enough for an emulator or a sanitizer. */
void moe_check_small(const moe_checker *checker);

/* The shapes of real models, and long contexts. */
void moe_check_large(const moe_checker *checker);

/* What Qwen3.5-35B-A3B asks of each operation in decode and prefill, for a timed checker. */
void moe_check_workload(const moe_checker *checker);

#endif
