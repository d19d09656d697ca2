/* Taking apart the words of a keys file or of a limit. Each `take` moves past what it matched. */
#ifndef MOE_KEYS_WORDS_H
#define MOE_KEYS_WORDS_H

#include <stdint.h>

#include "engine/base/str.h"

static inline void moe_skip(moe_str *text, size_t count)
{
    text->data += count;
    text->size -= count;
}

static inline bool moe_take(moe_str *text, const char *prefix)
{
    if (!moe_str_starts(*text, prefix))
        return false;
    moe_skip(text, strlen(prefix));
    return true;
}

/* Fails without a digit, or above `most`, which must be under 2^60. */
static inline bool moe_take_number(moe_str *text, uint64_t most, uint64_t *number)
{
    const size_t before = text->size;
    for (*number = 0; text->size && *text->data >= '0' && *text->data <= '9'; moe_skip(text, 1)) {
        *number = *number * 10 + (uint64_t)(*text->data - '0');
        if (*number > most)
            return false;
    }
    return text->size < before;
}

/* Whether the word starts as a limit does, whatever its value. */
bool moe_is_limit(moe_str word);

#endif
