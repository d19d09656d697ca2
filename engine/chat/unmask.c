/* What was added to the turns for the template's sake is not for the model to read. */
#include "engine/chat/turns.h"

#include <stdlib.h>
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/chat/markup.h"

typedef struct cut {
    size_t start, end;
} cut;

static size_t find_disguise(const char *text, cut span, cut *cuts)
{
    const size_t open_size = strlen(MOE_RESULT_OPEN), size = span.end - span.start;
    const char *open = memmem(text + span.start, size, MOE_RESULT_OPEN, open_size);
    if (!open)
        return 0;
    const cut opening = {(size_t)(open - text), (size_t)(open - text) + open_size};
    if (!moe_str_ends((moe_str){text + opening.end, span.end - opening.end}, MOE_RESULT_CLOSE))
        return 0;
    cuts[0] = opening;
    cuts[1] = (cut){span.end - strlen(MOE_RESULT_CLOSE), span.end};
    return 2;
}

/* With its whole turn where that looks as usual, and otherwise an empty question is left. */
static size_t find_prop(const char *text, cut span, size_t floor, const moe_habits *habits,
                        cut *prop)
{
    if (!moe_str_ends((moe_str){text + span.start, span.end - span.start}, MOE_PROP_TEXT))
        return 0;
    *prop = (cut){span.end - strlen(MOE_PROP_TEXT), span.end};
    const size_t after = strlen(habits->after_user);
    if (moe_str_ends((moe_str){text + floor, prop->start - floor}, habits->before_user) &&
        moe_starts_with(text + prop->end, habits->after_user))
        *prop = (cut){prop->start - strlen(habits->before_user), prop->end + after};
    return 1;
}

static size_t find_cuts(const moe_turns *turns, const moe_habits *habits,
                        const moe_rendered *rendered, cut *cuts)
{
    const char *text = rendered->text.data;
    size_t count = 0;
    for (size_t i = 0; i < rendered->span_count; i++) {
        const int origin = rendered->spans[i].origin;
        const cut span = {i ? rendered->spans[i - 1].end : 0, rendered->spans[i].end};
        const size_t floor = count ? cuts[count - 1].end : 0;
        if (origin < 0 || span.start < floor)
            continue;
        if (turns->kinds[origin] == MOE_TURN_DISGUISED)
            count += find_disguise(text, span, cuts + count);
        else if (turns->kinds[origin] == MOE_TURN_PROP)
            count += find_prop(text, span, floor, habits, cuts + count);
    }
    return count;
}

/* The cuts are in order, and the last is an empty one at the end of the text. */
static void apply(moe_rendered *rendered, const cut *cuts)
{
    char *text = rendered->text.data;
    size_t from = 0, to = 0, kept = 0;
    for (size_t i = 0; i < rendered->span_count; i++) {
        const moe_span span = rendered->spans[i];
        while (from < span.end) {
            if (from == cuts->start) {
                from = cuts++->end;
                continue;
            }
            const size_t size = moe_least_size(span.end, cuts->start) - from;
            memmove(text + to, text + from, size);
            from += size;
            to += size;
        }
        if (kept && rendered->spans[kept - 1].origin == span.origin)
            rendered->spans[kept - 1].end = to;
        else if (to > (kept ? rendered->spans[kept - 1].end : 0))
            rendered->spans[kept++] = (moe_span){to, span.origin};
    }
    rendered->span_count = kept;
    moe_buf_truncate(&rendered->text, to);
}

int moe_turns_unmask(const moe_turns *turns, const moe_habits *habits, moe_rendered *rendered,
                     moe_error *err)
{
    size_t masked_spans = 0;
    for (size_t i = 0; i < rendered->span_count; i++) {
        const int origin = rendered->spans[i].origin;
        masked_spans += origin >= 0 && (turns->kinds[origin] == MOE_TURN_DISGUISED ||
                                        turns->kinds[origin] == MOE_TURN_PROP);
    }
    if (!masked_spans)
        return 0;
    cut *cuts = calloc(2 * masked_spans + 1, sizeof(*cuts));
    if (!cuts)
        return moe_fail_memory(err);
    const size_t size = rendered->text.size;
    cuts[find_cuts(turns, habits, rendered, cuts)] = (cut){size, size};
    apply(rendered, cuts);
    free(cuts);
    return 0;
}
