/* Seeded random inputs for kernel tests, and the comparison of their results. */
#ifndef MOE_TESTS_KERNEL_DATA_H
#define MOE_TESTS_KERNEL_DATA_H

#include "kernels/types.h"

void data_seed(uint64_t seed);
int data_int(int low, int high); /* both included */
float data_float(float low, float high);

/* These blocks are exact in size, so that ASan sees an overrun. data_release() frees them all. */
void *data_bytes(size_t size); /* 64-byte aligned, filled with NaN */
float *data_floats(size_t count, float low, float high);
void *data_copy(const void *from, size_t size);
void data_release(void);

/*
 * At an odd address or just before an unreadable page, with gaps between rows if `ragged`.
 * Quantized blocks use their full range.
 */
moe_matrix data_matrix(moe_type type, int rows, int cols, int ragged);

/* The largest difference, as a share of the largest expected value. NaN gives infinity. */
float data_error(const float *found, const float *expected, size_t count);

#endif
