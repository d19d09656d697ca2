/*
 * Prefetching for tile kernels. While one works on a panel it fetches the next in even steps,
 * taking turns among the panel's streams.
 */
#ifndef MOE_KERNELS_CPU_VECTOR_AHEAD_H
#define MOE_KERNELS_CPU_VECTOR_AHEAD_H

#include "kernels/cpu/dsp.h"

/* Addresses are integers because they may pass the end of a mapping. */
typedef struct ahead {
    uintptr_t at;
    size_t step, stream_bytes;
    unsigned turn, last_turn;
} ahead;

ALWAYS_INLINE ahead ahead_over(const moe_panel *panel, int steps)
{
    const size_t bytes = panel->rows * panel->stride;
    return (ahead){(uintptr_t)panel->next, (bytes - 1) / steps + 1, bytes / panel->streams, 0,
                   panel->streams - 1};
}

/* To the second-level cache, since the tile takes the first. */
ALWAYS_INLINE void ahead_step(ahead *cursor)
{
    const uintptr_t start = cursor->at + cursor->turn * cursor->stream_bytes;
    for (size_t at = 0; at < cursor->step; at += 64)
        __builtin_prefetch((const void *)(start + at), 0, 2); // NOLINT(performance-no-int-to-ptr)
    cursor->turn = (cursor->turn + 1) & cursor->last_turn;
    cursor->at += cursor->turn ? 0 : cursor->step;
}

#endif
