/* Chooses among a card's variants by timing them, since its kind does not tell which is faster. */
#ifndef MOE_CHECK_TUNING_H
#define MOE_CHECK_TUNING_H

#include "kernels/gpu.h"

/* The most that timing takes of the card, while it lasts. */
#define MOE_TUNING_BYTES ((size_t)96 << 20)

typedef enum {
    MOE_TIMED_PROBE, /* a product that any card does in well under a millisecond */
    MOE_TIMED_BYTES, /* of quantized weights */
    MOE_TIMED_HALVES,
    MOE_TIMED_ATTENTION,
} moe_timed;

/* Seconds, or NAN if it could not be run. */
typedef double moe_timer(void *context, moe_timed what, int tokens, const moe_variants *variants);

/* Returns false, and leaves `chosen` as it is, if the card is too busy for times to mean much. */
bool moe_choose_variants(moe_timer *timer, void *context, moe_variants *chosen);

/* The same on a card. Attention is timed with these heads and keys. */
bool moe_tune(const moe_gpu_library *library, moe_gpu_options *card, int head_size, moe_type keys);

typedef struct moe_variants_text {
    char text[200];
} moe_variants_text;

/* Of variants that timing has settled. */
moe_variants_text moe_describe_variants(const moe_variants *variants);

#endif
