#include "engine/base/str.h"

bool moe_str_is(moe_str str, const char *text)
{
    return str.size == strlen(text) && moe_str_starts(str, text);
}

bool moe_str_starts(moe_str str, const char *start)
{
    const size_t size = strlen(start);
    return size == 0 || (str.size >= size && memcmp(str.data, start, size) == 0);
}

bool moe_str_ends(moe_str str, const char *end)
{
    const size_t size = strlen(end);
    return size == 0 || (str.size >= size && memcmp(str.data + str.size - size, end, size) == 0);
}

bool moe_str_holds(moe_str str, const char *part)
{
    const size_t size = strlen(part);
    return size == 0 || (str.size >= size && memmem(str.data, str.size, part, size) != NULL);
}
