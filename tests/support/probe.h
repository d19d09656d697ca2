/* What the programs of tests/probes/ share. Whatever fails here ends the program. */
#ifndef TESTS_SUPPORT_PROBE_H
#define TESTS_SUPPORT_PROBE_H

#include "engine/model/weights.h"
#include "kernels/gpu.h"

#define NO_LIMIT (1 << 28) /* the largest number that is read */

/* Prints a line after the program's name, and exits with 1. */
__attribute__((format(printf, 1, 2))) _Noreturn void die(const char *format, ...);

/* Zeroed, and never NULL. */
void *allocate(size_t count, size_t size);

/* Reads a number and the separator after it, unless the text ends there. */
int next_number(const char **text, char separator, int lowest);
int parse_number(const char *text, int lowest);

moe_buf read_file(const char *path);

/* The caller frees both. */
moe_weights *open_weights(const char *path, moe_checkpoint **checkpoint);

/* Lists its cards, of which there must be `wanted` or more. */
const moe_gpu_library *load_backend(const char *path, moe_gpu_info *cards, int wanted);

#endif
