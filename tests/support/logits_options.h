/* The command line of tests/probes/logits.c. A mistake in it ends the program. */
#ifndef TESTS_SUPPORT_LOGITS_OPTIONS_H
#define TESTS_SUPPORT_LOGITS_OPTIONS_H

#include "tests/support/probe_gpus.h"

#define MAX_SEQUENCES 64

typedef struct numbers {
    int32_t *at;
    int count;
} numbers;

typedef struct logits_options {
    numbers chunks;
    int outputs, parallel, shuffle;
    bool move, strays, shortlists, describe;
    const char *marks;
    probe_gpus gpus;
    moe_capacity capacity; /* but for its sizes */
    const char *model, *output;
    char **sequences; /* up to a NULL */
} logits_options;

/* Reads N,N,... The caller frees `at`. */
numbers parse_list(const char *text, int lowest);

void parse_options(logits_options *o, int argc, char **argv);

#endif
