/* Seeded matrices and inputs, for the cases of products. */
#ifndef MOE_CHECK_MATRICES_H
#define MOE_CHECK_MATRICES_H

#include "engine/check/cases.h"
#include "engine/check/trial.h"

typedef struct moe_tolerance {
    double exact, rounded, mlp;
} moe_tolerance;

moe_tolerance moe_tolerance_of(moe_type type);

extern const char *const moe_layout_names[], *const moe_input_names[];

/* Matrices of one shape, each `step` bytes after the last. */
typedef struct moe_stack {
    moe_matrix first;
    size_t step;
} moe_stack;

moe_matrix moe_matrix_at(const moe_stack *matrices, int index);
moe_stack moe_seeded_stack(moe_trial *trial, moe_type type, int rows, int cols, moe_layout layout,
                           int count);
moe_stack moe_for_inexact_inputs(moe_trial *trial, moe_stack matrices, int count);
const float *moe_seeded_inputs(moe_trial *trial, int tokens, int cols, moe_inputs kind, int span,
                               float largest);
double moe_matrix_bytes(moe_type type, int rows, int cols);

#endif
