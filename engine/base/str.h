/* Borrowed bytes, which may hold NULs and need not end in one. */
#ifndef MOE_BASE_STR_H
#define MOE_BASE_STR_H

#include <stdbool.h>
#include <string.h>

typedef struct moe_str {
    const char *data;
    size_t size;
} moe_str;

static inline moe_str moe_str_of(const char *text)
{
    return (moe_str){text, strlen(text)};
}

bool moe_str_is(moe_str str, const char *text);
bool moe_str_starts(moe_str str, const char *start);
bool moe_str_ends(moe_str str, const char *end);
bool moe_str_holds(moe_str str, const char *part);

/* Of the UTF-8 byte order mark that it starts with, or 0. */
static inline size_t moe_bom_size(moe_str str)
{
    return moe_str_starts(str, "\xEF\xBB\xBF") ? 3 : 0;
}

static inline bool moe_starts_with(const char *text, const char *start)
{
    return strncmp(text, start, strlen(start)) == 0;
}

static inline bool moe_ends_with(const char *text, const char *end)
{
    return moe_str_ends(moe_str_of(text), end);
}

#endif
