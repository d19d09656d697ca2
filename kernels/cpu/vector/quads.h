/*
 * The order in which dot kernels read a panel: four rows at a time, with a prefetch a few rows
 * ahead, since the hardware's own stops at every 4 KB page. The lead is short because a thread's
 * last prefetch is wasted, and with many threads each has only a few panels.
 */
#ifndef MOE_KERNELS_CPU_VECTOR_QUADS_H
#define MOE_KERNELS_CPU_VECTOR_QUADS_H

#include "kernels/cpu/dsp.h"

typedef struct quad_walk {
    int quads, lead;
    int row_gap, quad_gap; /* in rows */
} quad_walk;

/* Addresses to prefetch are integers because they may pass the end of a mapping. */
typedef struct quad {
    const uint8_t *data[4];
    int rows[4]; /* the panel's last may repeat */
    uintptr_t ahead;
    size_t ahead_gap, ahead_step;
} quad;

/* With several streams a quad has a row of each quarter of the panel; with one, adjacent rows. */
ALWAYS_INLINE quad_walk walk_of(const moe_panel *panel)
{
    const int quads = ceil_div(panel->rows, 4);
    const int lead = imin(quads, (int)((size_t)(panel->lead - 1) / panel->stride) + 1);
    return panel->streams > 1 ? (quad_walk){quads, lead, quads, 1} : (quad_walk){quads, lead, 1, 4};
}

/* The kernel will read `bytes` of each row at a time. */
ALWAYS_INLINE quad quad_at(const moe_panel *panel, const quad_walk *walk, int index, size_t bytes)
{
    const int later = index + walk->lead, beyond = later >= walk->quads;
    quad q = {.ahead = (uintptr_t)(beyond ? panel->next : panel->data) +
                       (size_t)(later - beyond * walk->quads) * walk->quad_gap * panel->stride,
              .ahead_gap = panel->streams > 1 ? walk->row_gap * panel->stride : bytes,
              .ahead_step = panel->streams > 1 ? bytes : 4 * bytes};
    unrolled_for (int i = 0; i < 4; i++) {
        q.rows[i] = imin(index * walk->quad_gap + i * walk->row_gap, panel->rows - 1);
        q.data[i] = panel->data + q.rows[i] * panel->stride;
    }
    return q;
}

ALWAYS_INLINE void quad_prefetch_line(const quad *q, int row, size_t at)
{
    // NOLINTNEXTLINE(performance-no-int-to-ptr)
    __builtin_prefetch((const void *)(q->ahead + row * q->ahead_gap + at), 0, 3);
}

ALWAYS_INLINE void quad_prefetch(quad *q, size_t bytes)
{
    unrolled_for (size_t at = 0; at < bytes; at += 64)
        unrolled_for (int i = 0; i < 4; i++)
            quad_prefetch_line(q, i, at);
    q->ahead += q->ahead_step;
}

#endif
