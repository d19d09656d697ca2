#include "engine/chat/starts.h"

#include <stdlib.h>

#include "engine/base/numbers.h"

/* Template text this near to a message may still be tokenized with it. */
#define MARGIN 2

/* The last messages are those that clients edit, or send again with an addition. */
#define RECENT_MESSAGES 2

/*
 * The template's text from `from` to `to` closes one turn and opens the next. How it opens depends
 * on the role, so the place is just after the closing control token, if there is one.
 */
static int start_within(const moe_vocab *vocab, const int32_t *ids, int from, int to)
{
    for (int at = from; at < to; at++)
        if (vocab->kinds[ids[at]] == MOE_TOKEN_CONTROL && from > 1)
            return at + 1;
    return moe_most(to - MARGIN, from);
}

static void raise_to(moe_mark *mark, moe_rank rank)
{
    if (mark->rank < rank)
        mark->rank = rank;
}

/* Until now each has the index of its turn. The last is the start of the reply. */
static void rank_marks(moe_mark *marks, int count, const moe_prompt *prompt)
{
    bool spoken = false;
    int question = -1;
    for (int i = 0; i < count; i++) {
        if (marks[i].message == MOE_MARK_TOOLS)
            continue;
        const moe_source *source = &prompt->sources[marks[i].message];
        if (!source->is_system && !spoken)
            raise_to(&marks[i], MOE_RANK_TRUNK);
        spoken |= !source->is_system;
        if (source->is_question)
            question = i;
        if (i >= count - 1 - RECENT_MESSAGES)
            raise_to(&marks[i], i == count - 1 ? MOE_RANK_PROMPT : MOE_RANK_RECENT);
        marks[i].message = source->message;
    }
    if (question >= 0 && question + 1 < count) {
        raise_to(&marks[question], MOE_RANK_RECENT);
        raise_to(&marks[question + 1], MOE_RANK_ANSWER);
    }
}

moe_mark *moe_find_starts(const moe_prompt *prompt, const moe_vocab *vocab,
                          const moe_tokens *tokens, int *count)
{
    const moe_rendered *rendered = &prompt->rendered;
    moe_mark *marks = calloc(prompt->turn_count + 2, sizeof(*marks));
    *count = 0;
    if (!marks || !rendered->span_count)
        return marks;

    const int total = (int)tokens->count;
    const int bos = total - (int)tokens->stretch_ends[rendered->span_count - 1];
    int last_turn = -1;
    int gap = 0; /* where the template's own text began */
    bool has_tools = false;
    for (size_t i = 0; i < rendered->span_count; i++) {
        const int origin = rendered->spans[i].origin;
        const int start = i ? bos + (int)tokens->stretch_ends[i - 1] : 0;
        if (origin == MOE_FROM_TEMPLATE)
            continue;
        const bool opens_tools = origin == MOE_FROM_REQUEST && !has_tools && last_turn < 1;
        if (origin > last_turn || opens_tools) {
            const int at = start_within(vocab, tokens->ids, gap, start);
            marks[(*count)++] = (moe_mark){at, opens_tools ? MOE_MARK_TOOLS : origin, 0};
        }
        has_tools |= opens_tools;
        last_turn = moe_most(origin, last_turn);
        gap = bos + (int)tokens->stretch_ends[i];
    }
    const int reply = (int)prompt->turn_count;
    if (last_turn < reply)
        marks[(*count)++] = (moe_mark){start_within(vocab, tokens->ids, gap, total), reply, 0};
    for (int i = 0; i < *count; i++)
        marks[i].at = moe_least(marks[i].at, total - 1);
    rank_marks(marks, *count, prompt);
    return marks;
}
