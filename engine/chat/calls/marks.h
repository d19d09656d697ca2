/* Reads text that is still arriving as marks, such as tags, and the single bytes between them. */
#ifndef MOE_CHAT_CALLS_MARKS_H
#define MOE_CHAT_CALLS_MARKS_H

#include "engine/base/buf.h"

#define MOE_MAX_MARKS 12

enum {
    MOE_MARK_WAIT = -2, /* more text must come first */
    MOE_MARK_BYTE = -1,
};

/* Zeroed, it is empty. */
typedef struct moe_marks {
    moe_buf text;
    size_t from, to;                /* what was read last */
    size_t ahead;                   /* how many bytes past `to` may still become a mark */
    uint8_t matched[MOE_MAX_MARKS]; /* of each pattern, in those bytes */
    bool turn_ended;                /* no more will come, by the model's own choice */
} moe_marks;

/*
 * Returns the index of the pattern that the text goes on with, or one of the two values above.
 * In a pattern a space stands for any amount of white space, `~` for one byte of it, and a final
 * `$` for the end of the turn. None starts with a space, which keeps the time linear. The list
 * ends in NULL. After MOE_MARK_WAIT, pass the same list again or call moe_marks_seek().
 */
int moe_marks_next(moe_marks *marks, const char *const *patterns);

/* After MOE_MARK_WAIT: whether the end of the turn would complete a mark. */
bool moe_marks_await_end(const moe_marks *marks, const char *const *patterns);

static inline void moe_marks_seek(moe_marks *marks, size_t to)
{
    marks->from = marks->to = to;
    marks->ahead = 0;
}

static inline char moe_marks_byte(const moe_marks *marks)
{
    return marks->text.data[marks->from];
}

static inline moe_str moe_marks_between(const moe_marks *marks, size_t from, size_t to)
{
    return (moe_str){marks->text.data + from, to - from};
}

#endif
