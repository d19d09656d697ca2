/*
 * The checksum of entries: the tag of AES-128-GCM under a key and an IV of zeros, with the bytes as
 * its additional data. It finds damage, not forgery, several times as fast as SHA-256.
 */
#ifndef MOE_CACHE_ENTRY_CHECKSUM_H
#define MOE_CACHE_ENTRY_CHECKSUM_H

#include "engine/cache/digest.h"

typedef struct evp_cipher_ctx_st moe_summer;

moe_summer *moe_summer_new(void); /* NULL if OpenSSL cannot */
void moe_summer_free(moe_summer *summer);

/* Allocates nothing. */
moe_digest moe_checksum(moe_summer *summer, const uint8_t *data, size_t size);

#endif
