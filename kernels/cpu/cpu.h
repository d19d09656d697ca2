/* The CPU as a device. */
#ifndef MOE_KERNELS_CPU_H
#define MOE_KERNELS_CPU_H

#include "kernels/backend.h"

/* Sets of kernels, from the slowest to the fastest of each architecture. */
typedef enum {
    MOE_CPU_PLAIN,
    MOE_CPU_AVX2,    /* with FMA and F16C */
    MOE_CPU_AVXVNNI, /* which most processors with AVX-512 lack */
    MOE_CPU_AVX512,  /* F, BW, DQ, VL and VNNI */
    MOE_CPU_DOTPROD,
    MOE_CPU_I8MM,
    MOE_CPU_TIERS,
} moe_cpu_tier;

bool moe_cpu_has_tier(moe_cpu_tier tier);
moe_cpu_tier moe_cpu_best_tier(void);
const char *moe_cpu_tier_name(moe_cpu_tier tier);

/* MOE_CPU_TIERS if this processor has none of that name. */
moe_cpu_tier moe_cpu_tier_named(const char *name);

#define MOE_EACH_TIER(tier)                                                   \
    for (moe_cpu_tier tier = MOE_CPU_PLAIN; (tier) < MOE_CPU_TIERS; (tier)++) \
        if (moe_cpu_has_tier(tier))

typedef struct moe_cpu_options {
    moe_cpu_tier tier; /* one that the processor has */
    int threads;       /* the caller's included */
    int batch_threads; /* for operations over many tokens */
} moe_cpu_options;

/* Bytes that moe_cpu_open() reserves. */
size_t moe_cpu_workspace(const moe_cpu_options *options, const moe_limits *limits);

/* Returns NULL when memory or threads run out. One thread at a time may use the device. */
moe_device *moe_cpu_open(const moe_cpu_options *options, const moe_limits *limits);

typedef struct moe_piece {
    uint8_t *to;
    const uint8_t *from;
    size_t size;
} moe_piece;

/* With all of the device's threads, since one cannot keep a bus busy. */
void moe_cpu_copy(moe_device *device, const moe_piece *pieces, int count);

#endif
