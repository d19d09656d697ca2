/* Half the Walsh-Hadamard transform of each byte's bits, where a set bit stands for -1. */
#include "kernels/cpu/sketch.h"

#define TERM(byte, row) (4 - __builtin_popcount((byte) ^ (MOE_KV_WALSH_ROW(row) & 0xff)))
#define FOUR_TERMS(b, row) TERM(b, row), TERM(b, (row) + 1), TERM(b, (row) + 2), TERM(b, (row) + 3)
#define BYTES_1(b) {FOUR_TERMS(b, 0), FOUR_TERMS(b, 4)},
#define BYTES_4(b) BYTES_1(b) BYTES_1((b) + 1) BYTES_1((b) + 2) BYTES_1((b) + 3)
#define BYTES_16(b) BYTES_4(b) BYTES_4((b) + 4) BYTES_4((b) + 8) BYTES_4((b) + 12)
#define BYTES_64(b) BYTES_16(b) BYTES_16((b) + 16) BYTES_16((b) + 32) BYTES_16((b) + 48)

const int8_t moe_sketch_of_byte[256][8] = {BYTES_64(0) BYTES_64(64) BYTES_64(128) BYTES_64(192)};
