/* One line of a keys file. */
#ifndef MOE_KEYS_LINE_H
#define MOE_KEYS_LINE_H

#include <openssl/sha.h>

#include "engine/base/error.h"
#include "engine/base/str.h"

#define MOE_DIGEST_PREFIX "sha256:"

typedef struct moe_keyring_entry {
    unsigned char digest[SHA256_DIGEST_LENGTH];
    moe_api_key key;
} moe_keyring_entry;

/* Returns 1 for a key, whose `models` the caller frees, 0 for a line without one, or -1. */
int moe_keyring_read_line(moe_str line, moe_keyring_entry *entry, moe_error *err);

#endif
