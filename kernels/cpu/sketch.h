/*
 * For moe_kv_sketch_term() on a whole chunk. The transform of 32 signs is that of each byte, from
 * this table, followed by one across the four bytes.
 */
#ifndef MOE_KERNELS_CPU_SKETCH_H
#define MOE_KERNELS_CPU_SKETCH_H

#include "kernels/kv_formats.h"

extern const int8_t moe_sketch_of_byte[256][8];

/* The terms, as bits, in which a byte counts negatively. */
#define MOE_SKETCH_NEGATIVES(byte) (MOE_KV_WALSH_ROW(8 * (byte)) ^ MOE_KV_SKETCH_FLIPS)

#endif
