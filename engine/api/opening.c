#include "engine/api/opening.h"

#include <string.h>

static const char attribution[] = MOE_ATTRIBUTION;
#define IN_ATTRIBUTION (sizeof(attribution) - 1)
#define PAST_ATTRIBUTION UINT8_MAX

/* Where the first answer starts in ChatML and in Llama's form. Without it, only the head counts. */
static const char answer_mark[] = "|>assistant";
#define PROMPT_HEAD 1024

/* Of each kind, since an event loop does this. */
#define MOST_BYTES (128 << 10)

static uint64_t fold(uint64_t hash, uint64_t more)
{
    return (hash ^ more) * 0x100000001B3U;
}

static bool is_full(const moe_opening *opening)
{
    return opening->sizes[opening->kind] == MOST_BYTES;
}

static void add_visible(moe_opening *opening, char c)
{
    if ((unsigned char)c > ' ') {
        opening->running[opening->kind] = fold(opening->running[opening->kind], (unsigned char)c);
        opening->sizes[opening->kind]++;
    }
}

void moe_opening_begin_text(moe_opening *opening, moe_opening_kind kind)
{
    opening->kind = (uint8_t)kind;
    opening->before_text = opening->running[kind];
    opening->matched = 0;
}

static void add_to_prompt(moe_opening *opening, char c)
{
    add_visible(opening, c);
    opening->matched =
        c == answer_mark[opening->matched] ? opening->matched + 1 : c == answer_mark[0];
    const bool at_answer = !answer_mark[opening->matched];
    if (at_answer || opening->sizes[MOE_OPENING_PROMPT] <= PROMPT_HEAD)
        opening->settled = opening->running[MOE_OPENING_PROMPT];
    opening->complete = at_answer || is_full(opening);
}

static void add_to_text(moe_opening *opening, char c)
{
    if (opening->matched == IN_ATTRIBUTION) {
        opening->running[opening->kind] = opening->before_text;
        if (c == '\n')
            opening->matched = PAST_ATTRIBUTION;
        return;
    }
    add_visible(opening, c);
    if (opening->matched != PAST_ATTRIBUTION)
        opening->matched =
            c == attribution[opening->matched] ? opening->matched + 1 : PAST_ATTRIBUTION;
}

void moe_opening_add(moe_opening *opening, const char *bytes, size_t count)
{
    if (opening->kind == MOE_OPENING_PROMPT) {
        for (size_t i = 0; i < count && !opening->complete; i++)
            add_to_prompt(opening, bytes[i]);
    } else {
        for (size_t i = 0; i < count && !is_full(opening); i++)
            add_to_text(opening, bytes[i]);
    }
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
