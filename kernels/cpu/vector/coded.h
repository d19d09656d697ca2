/* What the processors' kernels for coded types share: finding a chunk, and its unpacked form. */
#ifndef MOE_KERNELS_CPU_VECTOR_CODED_H
#define MOE_KERNELS_CPU_VECTOR_CODED_H

#include <string.h>

#include "kernels/cpu/dsp.h"

/* Of an unpacked chunk: its bytes, and those with up to 16 scales and 16 offsets after them. */
#define VALUE_WORDS (MOE_CHUNK / 4)
#define CHUNK_WORDS (VALUE_WORDS + 32)

/*
 * Writes a chunk of a panel's row: 256 bytes, each its integer plus `lift`; each part's scale; and
 * each part's offset, which takes the lift back too. Past the row's end the scales are zero.
 */
typedef void moe_unpack_fn(float *words, const moe_panel *panel, int row, int chunk, int lift);

/* Defined by the lowest vector tier of each architecture. */
extern moe_unpack_fn *const moe_unpack_coded[MOE_WEIGHT_TYPES];

#define CHUNK_SCALE_BYTES 16 /* in E2M1's plane */

typedef struct coded_chunk {
    const uint8_t *data, *scales;
} coded_chunk;

typedef struct padded_chunk {
    uint8_t data[MOE_CHUNK], scales[CHUNK_SCALE_BYTES];
} padded_chunk;

ALWAYS_INLINE size_t coded_bytes(moe_type type, int values)
{
    return (size_t)(values / moe_coding_of(type).block_values) * moe_coding_of(type).block_bytes;
}

/* The first chunk of a row. */
ALWAYS_INLINE coded_chunk coded_row(moe_type type, const moe_panel *panel, int row)
{
    const moe_matrix *matrix = panel->matrix;
    return (coded_chunk){
        panel->data + row * panel->stride,
        type == MOE_E2M1 ? matrix->scales + (panel->first + row) * matrix->scale_stride : NULL};
}

/* A row's ragged end is copied to `room`, with blocks of zeros after it. */
ALWAYS_INLINE coded_chunk coded_chunk_at(moe_type type, coded_chunk row, int chunk, int cols,
                                         padded_chunk *room)
{
    const int left = cols - chunk * MOE_CHUNK;
    row.data += chunk * coded_bytes(type, MOE_CHUNK);
    if (type == MOE_E2M1)
        row.scales += chunk * CHUNK_SCALE_BYTES;
    if (moe_coding_of(type).block_values == MOE_CHUNK || __builtin_expect(left >= MOE_CHUNK, 1))
        return row;

    memset(room, 0, sizeof(*room));
    memcpy(room->data, row.data, coded_bytes(type, left));
    if (type == MOE_E2M1)
        memcpy(room->scales, row.scales, left / 16);
    return (coded_chunk){room->data, room->scales};
}

/* Stamps out the including file's unpack() once a type, and the table of them. */
#define DEFINE_UNPACK(name, ...)                                                                  \
    static void unpack_##name(float *words, const moe_panel *panel, int row, int chunk, int lift) \
    {                                                                                             \
        padded_chunk room;                                                                        \
        unpack(MOE_##name, words,                                                                 \
               coded_chunk_at(MOE_##name, coded_row(MOE_##name, panel, row), chunk, panel->cols,  \
                              &room),                                                             \
               lift);                                                                             \
    }
#define LIST_UNPACK(name, ...) [MOE_##name] = unpack_##name,
#define DEFINE_UNPACKS                 \
    MOE_EACH_CODED_TYPE(DEFINE_UNPACK) \
    moe_unpack_fn *const moe_unpack_coded[MOE_WEIGHT_TYPES] = {MOE_EACH_CODED_TYPE(LIST_UNPACK)}

#endif
