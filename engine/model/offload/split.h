/* Which of a layer's experts are worth sending to the GPU. It is only arithmetic on rates. */
#ifndef MOE_MODEL_OFFLOAD_SPLIT_H
#define MOE_MODEL_OFFLOAD_SPLIT_H

#include <stddef.h>

/* Steps of up to so many tokens are replayed, and are never streamed. */
#define MOE_NARROW_TOKENS 32

/* All are for a second. */
typedef struct moe_rates {
    double staged; /* bytes that the CPU copies to pinned RAM */
    double sent;   /* bytes over the bus */
    double read;   /* bytes of experts that the CPU applies to a lone token */
    double cpu_multiplies, gpu_multiplies;
} moe_rates;

/* Of six cores and a small card on PCIe 3, for where nothing can be timed. */
extern const moe_rates moe_usual_rates;

typedef struct moe_layer_work {
    double bytes, weights; /* of one expert */
    double row_bytes;      /* of all the step's tokens; they cross the bus if the CPU has a share */
    int load;              /* experts that cross the bus together */
    int certain;           /* choices of experts that the GPU has already */
    const int *counts;     /* choices of each of the others, the most first */
    int count;
} moe_layer_work;

/* Seconds that the CPU takes for one expert. */
double moe_cpu_expert_time(const moe_rates *rates, const moe_layer_work *work, int choices);

typedef struct moe_sharing {
    int sent; /* of the others, to the GPU, while the CPU computes the rest */
    double seconds;
} moe_sharing;

/* The sharing that takes the least time. */
moe_sharing moe_split(const moe_rates *rates, const moe_layer_work *work);

/* The fewest tokens in a step that is streamed. */
int moe_switch_point(const moe_rates *rates, double bytes, double weights);

#endif
