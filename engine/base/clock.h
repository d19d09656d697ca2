#ifndef MOE_BASE_CLOCK_H
#define MOE_BASE_CLOCK_H

#include <time.h>

/* Milliseconds from an arbitrary start, which setting the date does not move. */
static inline double moe_now_ms(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec / 1e6;
}

#endif
