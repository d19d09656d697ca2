/* Finds where the end of a sequence has occurred before, since what followed may follow again. */
#ifndef MOE_RUN_ECHO_H
#define MOE_RUN_ECHO_H

#include <stdint.h>

#define MOE_SHORTEST_ECHO 2
#define MOE_LONGEST_ECHO 32 /* no search looks for a longer one */

/* A prompt and its reply, as one text. */
typedef struct moe_transcript {
    const int32_t *prompt, *reply;
    int prompt_count;
} moe_transcript;

static inline int32_t moe_token_at(const moe_transcript *text, int at)
{
    return at < text->prompt_count ? text->prompt[at] : text->reply[at - text->prompt_count];
}

typedef struct moe_echo {
    int length; /* of the text's end that has occurred before; 0 for none */
    int next;   /* where that occurrence goes on */
} moe_echo;

/* The longest echo of the first `count` tokens, and of those the latest. */
moe_echo moe_find_echo(const moe_transcript *text, int count);

#endif
