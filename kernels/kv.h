/* The types of the KV cache, and the rotation that most are stored in. */
#ifndef MOE_KERNELS_KV_H
#define MOE_KERNELS_KV_H

#include "kernels/kv_formats.h"

/* As `kv_cache` spells it; NULL for a type that no cache has. */
const char *moe_kv_name(moe_type type);

/* In any case of letters; MOE_TYPE_COUNT if there is none. */
moe_type moe_kv_named(const char *name);

/* The values that go with keys of a type. TBQP3's sketch serves only products with queries. */
static inline moe_type moe_kv_values_for(moe_type keys)
{
    return keys == MOE_TBQP3 ? MOE_TBQ3 : keys;
}

/*
 * A fixed rotation of one head, which spreads outliers evenly. Rotated keys meet rotated queries,
 * and a weighted sum of rotated values is rotated back once.
 */
void moe_kv_rotate(float *head, int size);
void moe_kv_rotate_back(float *head, int size);

/* moe_decode_row and moe_encode_row for the types that only a cache has. */
void moe_kv_decode(moe_type type, float *out, const uint8_t *row, int size);
void moe_kv_encode(moe_type type, uint8_t *row, const float *in, int size);

#endif
