/*
 * There is no index to build or to keep with a saved prompt. A search compares three tokens
 * with a block of the text at once, and is needed only when an echo has ended.
 */
#include "engine/run/echo.h"

#include <stdbool.h>

#define BLOCK 64

/*
 * Whether an echo longer than `length` may end among the BLOCK tokens before `end`. It can tell
 * only where they lie in one array with as many before them.
 */
static bool is_worth_a_look(const moe_transcript *text, int count, int end, int length)
{
    const int first = end - BLOCK;
    const bool in_reply = first - length >= text->prompt_count;
    if (!in_reply && (first < length || end > text->prompt_count))
        return true;
    const int32_t *block =
        in_reply ? text->reply + (first - text->prompt_count) : text->prompt + first;
    const int32_t *previous = block - 1, *earliest = block - length;
    const int32_t wanted[] = {moe_token_at(text, count - 1), moe_token_at(text, count - 2),
                              moe_token_at(text, count - 1 - length)};
    int found = 0;
    for (int i = 0; i < BLOCK; i++)
        found |= (block[i] == wanted[0]) & (previous[i] == wanted[1]) & (earliest[i] == wanted[2]);
    return found;
}

static int common_end(const moe_transcript *text, int end, int count)
{
    int length = 0;
    while (length < end && length < MOE_LONGEST_ECHO &&
           moe_token_at(text, end - 1 - length) == moe_token_at(text, count - 1 - length))
        length++;
    return length;
}

moe_echo moe_find_echo(const moe_transcript *text, int count)
{
    moe_echo best = {MOE_SHORTEST_ECHO - 1, 0};
    for (int end = count - 1; end > best.length && best.length < MOE_LONGEST_ECHO;) {
        if (!is_worth_a_look(text, count, end, best.length)) {
            end -= BLOCK;
            continue;
        }
        for (const int first = end - BLOCK; end > first && end > best.length; end--) {
            /* The token that would make it the longest is the likeliest to differ. */
            if (moe_token_at(text, end - 1 - best.length) !=
                moe_token_at(text, count - 1 - best.length))
                continue;
            const int length = common_end(text, end, count);
            if (length > best.length)
                best = (moe_echo){length, end};
        }
    }
    return best.next ? best : (moe_echo){0};
}
