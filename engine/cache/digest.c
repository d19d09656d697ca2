#include "engine/cache/digest.h"

/* The EVP functions allocate for each digest, which a step may not. */
#define OPENSSL_SUPPRESS_DEPRECATED
#include <openssl/sha.h>

moe_digest moe_digest_after(const moe_digest *before, const void *data, size_t size)
{
    SHA256_CTX context;
    uint8_t whole[SHA256_DIGEST_LENGTH];
    SHA256_Init(&context);
    SHA256_Update(&context, before, sizeof(*before));
    SHA256_Update(&context, data, size);
    SHA256_Final(whole, &context);

    moe_digest digest;
    memcpy(&digest, whole, sizeof(digest));
    return digest;
}
