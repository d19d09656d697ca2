#include "engine/cache/entry_checksum.h"

#include <openssl/evp.h>

#include "engine/base/numbers.h"

#define MOST_A_CALL ((size_t)1 << 30) /* OpenSSL counts in ints */

static const uint8_t zeros[16];

moe_summer *moe_summer_new(void)
{
    EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    if (context && EVP_EncryptInit_ex(context, EVP_aes_128_gcm(), NULL, zeros, zeros))
        return context;
    EVP_CIPHER_CTX_free(context);
    return NULL;
}

void moe_summer_free(moe_summer *summer)
{
    EVP_CIPHER_CTX_free(summer);
}

/* None of these calls fails once the key is set. */
moe_digest moe_checksum(moe_summer *summer, const uint8_t *data, size_t size)
{
    moe_digest sum = {0};
    int taken;
    EVP_EncryptInit_ex(summer, NULL, NULL, NULL, zeros);
    for (size_t at = 0; at < size; at += MOST_A_CALL) {
        const size_t part = moe_least_size(size - at, MOST_A_CALL);
        EVP_EncryptUpdate(summer, NULL, &taken, data + at, (int)part);
    }
    EVP_EncryptFinal_ex(summer, sum.bytes, &taken);
    EVP_CIPHER_CTX_ctrl(summer, EVP_CTRL_GCM_GET_TAG, sizeof(sum), sum.bytes);
    return sum;
}
