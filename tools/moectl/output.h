/*
 * A file that appears whole or not at all. It is written under a temporary name, which an error
 * or a signal removes, and then renamed over its path. A process has one at a time.
 */
#ifndef MOECTL_OUTPUT_H
#define MOECTL_OUTPUT_H

#include <stdio.h>

#include "engine/base/error.h"

typedef struct output {
    const char *path;
    FILE *stream;
    uint64_t size;
} output;

int output_open(output *out, const char *path, moe_error *err);
int output_write(output *out, const void *data, size_t size, moe_error *err);

/* Each ends the output, also when it fails. */
int output_commit(output *out, moe_error *err);
void output_discard(output *out);

#endif
