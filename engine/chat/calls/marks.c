#include "engine/chat/calls/marks.h"

#include <string.h>

#include "engine/chat/markup.h"

#define FAILED UINT8_MAX

static uint8_t extend(const char *pattern, uint8_t matched, char c)
{
    if (pattern[matched] == ' ') {
        if (moe_is_space(c))
            return matched;
        matched++;
    }
    const char wanted = pattern[matched];
    const bool fits = wanted == '~' ? moe_is_space(c) : wanted == c && c != '$';
    return fits ? matched + 1 : FAILED;
}

static int take(moe_marks *marks, size_t size, int found)
{
    marks->from = marks->to;
    marks->to += size;
    marks->ahead = 0;
    return found;
}

static bool lacks_only_the_end(const moe_marks *marks, const char *const *patterns, int i)
{
    return marks->matched[i] != FAILED && !strcmp(patterns[i] + marks->matched[i], " $");
}

bool moe_marks_await_end(const moe_marks *marks, const char *const *patterns)
{
    for (int i = 0; marks->ahead && patterns[i]; i++)
        if (lacks_only_the_end(marks, patterns, i))
            return true;
    return false;
}

int moe_marks_next(moe_marks *marks, const char *const *patterns)
{
    if (!marks->ahead)
        memset(marks->matched, 0, sizeof(marks->matched));
    while (marks->to + marks->ahead < marks->text.size) {
        const char c = marks->text.data[marks->to + marks->ahead++];
        bool possible = false;
        for (int i = 0; patterns[i]; i++) {
            uint8_t *matched = &marks->matched[i];
            if (*matched == FAILED || (*matched = extend(patterns[i], *matched, c)) == FAILED)
                continue;
            if (!patterns[i][*matched])
                return take(marks, marks->ahead, i);
            possible = true;
        }
        if (!possible)
            return take(marks, 1, MOE_MARK_BYTE);
    }
    for (int i = 0; marks->turn_ended && patterns[i]; i++) {
        if (lacks_only_the_end(marks, patterns, i))
            return take(marks, marks->ahead, i);
    }
    return MOE_MARK_WAIT;
}
