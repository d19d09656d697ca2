/* A seeded generator that gives the same numbers on every machine. */
#ifndef TESTS_SUPPORT_RANDOM_H
#define TESTS_SUPPORT_RANDOM_H

#include <stddef.h>
#include <stdint.h>

static inline uint32_t random_bits(uint64_t *state)
{
    *state = *state * 6364136223846793005U + 1442695040888963407U;
    return (uint32_t)(*state >> 32);
}

/* 0 for a bound of 0. */
static inline uint32_t random_below(uint64_t *state, size_t bound)
{
    const uint32_t bits = random_bits(state) >> 1;
    return bound ? (uint32_t)(bits % bound) : 0;
}

#endif
