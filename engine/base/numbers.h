/* The small arithmetic that C leaves out. */
#ifndef MOE_BASE_NUMBERS_H
#define MOE_BASE_NUMBERS_H

#include <stddef.h>

#define MOE_COUNT(array) ((int)(sizeof(array) / sizeof(*(array))))

static inline int moe_least(int a, int b)
{
    return a < b ? a : b;
}

static inline int moe_most(int a, int b)
{
    return a > b ? a : b;
}

static inline size_t moe_least_size(size_t a, size_t b)
{
    return a < b ? a : b;
}

static inline size_t moe_most_size(size_t a, size_t b)
{
    return a > b ? a : b;
}

#endif
