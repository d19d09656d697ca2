/* Makes a matrix's sieve, on the host. */
#ifndef MOE_MODEL_SIEVE_H
#define MOE_MODEL_SIEVE_H

#include "kernels/backend.h"

/* A sieve's arrays lie in one block. */
size_t moe_sieve_bytes(const moe_matrix *matrix);
moe_sieve moe_sieve_in(const void *block, const moe_matrix *matrix);

/* Reads the whole matrix into a zeroed block. Returns false when memory runs out. */
bool moe_sieve_fill(void *block, const moe_matrix *matrix);

#endif
