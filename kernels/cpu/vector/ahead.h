/* Prefetching of weights. The hardware's own prefetcher stops at every 4 KB page. */
#ifndef MOE_KERNELS_CPU_VECTOR_AHEAD_H
#define MOE_KERNELS_CPU_VECTOR_AHEAD_H

#include "kernels/cpu/dsp.h"

#define AHEAD_BYTES 4096

/* Prefetches may point past a mapping, where pointer arithmetic is undefined. */
ALWAYS_INLINE void prefetch_bytes(uintptr_t address, size_t size)
{
    for (size_t at = 0; at < size; at += 64)
        __builtin_prefetch((const void *)(address + at), 0, 2); // NOLINT(performance-no-int-to-ptr)
}

/* A dot kernel streams: while it reads one row it prefetches another, this many further on. */
ALWAYS_INLINE int rows_ahead(const moe_panel *panel)
{
    return imin(panel->rows, (int)((AHEAD_BYTES - 1) / panel->stride) + 1);
}

ALWAYS_INLINE uintptr_t row_ahead(const moe_panel *panel, int row)
{
    return row < panel->rows ? (uintptr_t)panel->data + row * panel->stride
                             : (uintptr_t)panel->next + (row - panel->rows) * panel->stride;
}

/* A tile kernel computes: it fetches the whole next panel in even steps meanwhile. */
typedef struct ahead {
    uintptr_t at;
    size_t step;
} ahead;

ALWAYS_INLINE ahead ahead_over(const moe_panel *panel, int steps)
{
    return (ahead){(uintptr_t)panel->next, (panel->rows * panel->stride - 1) / steps + 1};
}

ALWAYS_INLINE void ahead_step(ahead *cursor)
{
    prefetch_bytes(cursor->at, cursor->step);
    cursor->at += cursor->step;
}

#endif
