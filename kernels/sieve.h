/*
 * A cheap way to a matrix's best outputs, for drafting. Rows are dealt into lots. One bit of each
 * weight estimates every row, and only the best of each lot is multiplied out.
 *
 * The rows' greatest spread lies along `axis`. An input x is split into that part, a = x . axis,
 * and a rest, r = (x - a * axis) * spread, which is rounded to 8 bits with one scale. A row's
 * estimate is along * a + size * (its signs . r).
 */
#ifndef MOE_KERNELS_SIEVE_H
#define MOE_KERNELS_SIEVE_H

#include "kernels/types.h"

#define MOE_MOST_LOTS 2048
#define MOE_LOT_STEP 8 /* a lot has room for a multiple of this many rows */

/* Place i of a lot has row i * lots + lot, so that neighbouring tokens do not compete. */
typedef struct moe_sieve {
    moe_matrix matrix;
    int lots, places;           /* in a lot */
    int words;                  /* of 32 columns, in a row */
    const float *axis, *spread; /* [column] */
    const uint32_t *signs;      /* [lot][word][place]; a set bit is +1, and a clear one -1 */
    const float *factors;       /* [lot][along, size][place] */
} moe_sieve;

/* So that a shift and a mask leave the bits of four neighbouring columns, one in each byte. */
static inline uint32_t moe_sign_bit(int column)
{
    return (uint32_t)1 << (column % 4 * 8 + column % 32 / 4);
}

static inline moe_sieve moe_sieve_for(const moe_matrix *matrix)
{
    const int groups = (matrix->rows + MOE_LOT_STEP - 1) / MOE_LOT_STEP;
    const int lots = groups < MOE_MOST_LOTS ? groups : MOE_MOST_LOTS;
    const moe_sieve sieve = {*matrix,
                             lots,
                             (groups + lots - 1) / lots * MOE_LOT_STEP,
                             (matrix->cols + 31) / 32,
                             NULL,
                             NULL,
                             NULL,
                             NULL};
    return sieve;
}

/* A lot's best row, and its true output. */
typedef struct moe_guess {
    int32_t token;
    float logit;
} moe_guess;

/* What the estimates need of an input, beside its rounded rest. */
typedef struct moe_sieve_input {
    float along, scale;
    int32_t total; /* of the rounded rest */
} moe_sieve_input;

#endif
