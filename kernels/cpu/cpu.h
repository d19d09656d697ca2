/* The CPU as a device. */
#ifndef MOE_KERNELS_CPU_H
#define MOE_KERNELS_CPU_H

#include "kernels/backend.h"

/* Each tier overrides what it improves of the one before. */
typedef enum {
    MOE_CPU_PLAIN,
    MOE_CPU_AVX2,   /* with FMA and F16C */
    MOE_CPU_AVX512, /* F, BW, DQ, VL and VNNI */
} moe_cpu_tier;

moe_cpu_tier moe_cpu_best_tier(void);
const char *moe_cpu_tier_name(moe_cpu_tier tier);

typedef struct moe_cpu_options {
    moe_cpu_tier tier; /* at most moe_cpu_best_tier() */
    int threads;       /* the caller's included */
    int batch_threads; /* for operations over many tokens */
} moe_cpu_options;

/* Bytes that moe_cpu_open() reserves. */
size_t moe_cpu_workspace(const moe_cpu_options *options, const moe_limits *limits);

/* Returns NULL when memory or threads run out. One thread at a time may use the device. */
moe_device *moe_cpu_open(const moe_cpu_options *options, const moe_limits *limits);

#endif
