/*
 * Some clients send a thought back only by its `encrypted_content` or `signature`. The same client
 * can have it in clear, so there is nothing to hide: it is base64 after a mark, which any server of
 * ours can read at any time without a key.
 */
#include "engine/api/seal.h"

#include <openssl/evp.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/base/utf8.h"

#define MARK "moe1."

enum {
    PLAIN_PIECE = 768,
    CODED_PIECE = PLAIN_PIECE / 3 * 4
};

void moe_put_sealed(moe_buf *out, const char *before, moe_str thought)
{
    moe_buf_printf(out, "%s\"" MARK, before);
    for (size_t at = 0; at < thought.size; at += PLAIN_PIECE) {
        unsigned char coded[CODED_PIECE + 1];
        const int size = EVP_EncodeBlock(coded, (const unsigned char *)thought.data + at,
                                         (int)moe_least_size(thought.size - at, PLAIN_PIECE));
        moe_buf_add(out, coded, (size_t)size);
    }
    moe_buf_putc(out, '"');
}

static bool decode(moe_buf *out, moe_str coded)
{
    for (size_t at = 0; at < coded.size; at += CODED_PIECE) {
        unsigned char plain[PLAIN_PIECE];
        const size_t count = moe_least_size(coded.size - at, CODED_PIECE);
        const unsigned char *piece = (const unsigned char *)coded.data + at;
        const int size = EVP_DecodeBlock(plain, piece, (int)count);
        if (size <= 0 || (size_t)size * 4 != count * 3)
            return false;
        /* OpenSSL counts the padding as bytes. */
        moe_buf_add(out, plain,
                    (size_t)(size - (piece[count - 1] == '=') - (piece[count - 2] == '=')));
    }
    return true;
}

void moe_unseal(moe_buf *thought, moe_str sealed)
{
    const size_t mark = strlen(MARK);
    if (sealed.size <= mark || !moe_str_starts(sealed, MARK))
        return;
    moe_buf plain = {0};
    if (decode(&plain, (moe_str){sealed.data + mark, sealed.size - mark}) &&
        moe_utf8_valid(plain.data, plain.size))
        moe_buf_add(thought, plain.data, plain.size);
    thought->failed |= plain.failed;
    moe_buf_free(&plain);
}
