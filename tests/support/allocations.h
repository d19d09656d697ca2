/* Counts calls of malloc() and its kin, through a hook of the sanitizers. */
#ifndef TESTS_SUPPORT_ALLOCATIONS_H
#define TESTS_SUPPORT_ALLOCATIONS_H

#include <stdbool.h>

/* Starts the count, once. False in a build without a sanitizer, where it stays at 0. */
bool count_allocations(void);

extern volatile long allocations;

#endif
