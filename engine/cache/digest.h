/*
 * Names of saved things. Each is a SHA-256 of the name before it and of what it adds, so a name
 * stands for a model, a cache group and every token from the start.
 */
#ifndef MOE_CACHE_DIGEST_H
#define MOE_CACHE_DIGEST_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>
#include <string.h>

typedef struct moe_digest {
    uint8_t bytes[16];
} moe_digest;

/* Allocates nothing. */
moe_digest moe_digest_after(const moe_digest *before, const void *data, size_t size);

static inline bool moe_digests_equal(const moe_digest *a, const moe_digest *b)
{
    return memcmp(a, b, sizeof(*a)) == 0;
}

/* As good as any hash of it. */
static inline uint64_t moe_digest_number(const moe_digest *digest)
{
    uint64_t number;
    memcpy(&number, digest->bytes, sizeof(number));
    return number;
}

#endif
