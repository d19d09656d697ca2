#include "engine/api/opening.h"

#include <string.h>

/* Claude Code's, which changes and is kept out of the prompt. */
static const char attribution[] = "x-anthropic-billing-header:";
#define IN_ATTRIBUTION (sizeof(attribution) - 1)
#define PAST_ATTRIBUTION UINT8_MAX

/* Where the first answer starts in ChatML and in Llama's form. Without it, only the head counts. */
static const char answer_mark[] = "|>assistant";
#define PROMPT_HEAD 1024

static uint64_t fold(uint64_t hash, uint64_t more)
{
    return (hash ^ more) * 0x100000001B3U;
}

static uint64_t fold_visible(uint64_t hash, const char *bytes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        if ((unsigned char)bytes[i] > ' ')
            hash = fold(hash, (unsigned char)bytes[i]);
    }
    return hash;
}

void moe_opening_begin_text(moe_opening *opening, moe_opening_kind kind)
{
    opening->kind = (uint8_t)kind;
    opening->before_text = opening->running[kind];
    opening->matched = 0;
}

static void add_to_prompt(moe_opening *opening, const char *bytes, size_t count)
{
    uint64_t hash = opening->running[MOE_OPENING_PROMPT];
    size_t matched = opening->matched;
    for (size_t i = 0; i < count && answer_mark[matched]; i++) {
        const char c = bytes[i];
        hash = fold_visible(hash, &c, 1);
        matched = c == answer_mark[matched] ? matched + 1 : c == answer_mark[0];
        if (opening->prompt_size < PROMPT_HEAD) {
            opening->prompt_size++;
            opening->settled = hash;
        }
    }
    opening->running[MOE_OPENING_PROMPT] = hash;
    opening->matched = (uint8_t)matched;
    if (!answer_mark[matched]) {
        opening->settled = hash;
        opening->complete = true;
    }
}

static void add_to_text(moe_opening *opening, const char *bytes, size_t count)
{
    uint64_t *hash = &opening->running[opening->kind];
    size_t at = 0;
    for (; at < count && opening->matched != PAST_ATTRIBUTION; at++) {
        if (opening->matched == IN_ATTRIBUTION) {
            *hash = opening->before_text;
            if (bytes[at] == '\n')
                opening->matched = PAST_ATTRIBUTION;
        } else {
            *hash = fold_visible(*hash, bytes + at, 1);
            opening->matched = bytes[at] == attribution[opening->matched] ? opening->matched + 1
                                                                          : PAST_ATTRIBUTION;
        }
    }
    *hash = fold_visible(*hash, bytes + at, count - at);
}

void moe_opening_add(moe_opening *opening, const char *bytes, size_t count)
{
    if (opening->kind != MOE_OPENING_PROMPT)
        add_to_text(opening, bytes, count);
    else if (!opening->complete)
        add_to_prompt(opening, bytes, count);
}

/* A greeting may come before the user's first words, and a passing reminder after them. */
void moe_opening_end_message(moe_opening *opening, const char *role)
{
    uint64_t *running = &opening->running[MOE_OPENING_MESSAGE];
    const bool is_user = !strcmp(role, "user");
    const bool is_system = !strcmp(role, "system") || !strcmp(role, "developer");
    if (is_user || (is_system && !opening->has_question)) {
        opening->has_question |= is_user && *running != opening->settled;
        opening->settled = *running;
    } else if (!is_system) {
        opening->complete |= opening->has_question;
    }
    *running = opening->settled;
}

uint64_t moe_opening_hash(const moe_opening *opening)
{
    if (opening->running[MOE_OPENING_KEY])
        return opening->running[MOE_OPENING_KEY];
    return fold(fold(0, opening->running[MOE_OPENING_SYSTEM]), opening->settled);
}
