/* RoPE's settings, and the frequencies that follow from them. */
#ifndef MOE_MODEL_ROPE_H
#define MOE_MODEL_ROPE_H

#include <stdbool.h>

typedef enum {
    MOE_ROPE_PLAIN,
    MOE_ROPE_LINEAR,
    MOE_ROPE_LLAMA3,
    MOE_ROPE_YARN,
} moe_rope_scaling;

typedef struct moe_rope {
    double base;
    moe_rope_scaling scaling;
    double factor;
    double original_context;
    double low_factor, high_factor; /* of llama3; for YaRN, its beta_slow and beta_fast */
    bool ragged_ramp;               /* YaRN's need not start and end at whole pairs */
    double turn_scale;
    int sections[4]; /* of M-RoPE, which only images need */
} moe_rope;

/* Writes rotary / 2 frequencies, rounding at each step as transformers does. */
void moe_rope_frequencies(float *out, const moe_rope *rope, int rotary);

/* YaRN's usual factor on cosines and sines is this with a `weight` of 1. */
double moe_yarn_scale(double factor, double weight);

#endif
