/*
 * Prefetching of weights; the hardware's own prefetcher stops at every 4 KB page. While a kernel
 * works on one panel it fetches the next in even steps, taking turns among the panel's streams.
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

ALWAYS_INLINE void ahead_fetch(ahead *cursor, size_t bytes, bool to_first_level)
{
    const uintptr_t start = cursor->at + cursor->turn * cursor->stream_bytes;
    for (size_t at = 0; at < bytes; at += 64) {
        const void *line = (const void *)(start + at); // NOLINT(performance-no-int-to-ptr)
        if (to_first_level)
            __builtin_prefetch(line, 0, 3);
        else
            __builtin_prefetch(line, 0, 2);
    }
    cursor->turn = (cursor->turn + 1) & cursor->last_turn;
    cursor->at += cursor->turn ? 0 : cursor->step;
}

/* For tile kernels, whose first-level cache is taken. */
ALWAYS_INLINE void ahead_step(ahead *cursor)
{
    ahead_fetch(cursor, cursor->step, false);
}

/* For dot kernels, which fetch about as many bytes as they have just read. */
ALWAYS_INLINE void ahead_stream(ahead *cursor, size_t bytes)
{
    ahead_fetch(cursor, bytes, true);
}

#endif
