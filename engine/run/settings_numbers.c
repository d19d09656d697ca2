/* Numbers as directives write them. */
#include <ctype.h>
#include <strings.h>

#include "engine/run/directives.h"

bool moe_parse_whole(const char *word, int least, int most, int *out)
{
    const char *at = word;
    int64_t value = 0;
    for (; isdigit((unsigned char)*at) && value <= most; at++)
        value = value * 10 + (*at - '0');
    if (at == word)
        return false;
    if (*at && strchr("kKmM", *at))
        value <<= strchr("kK", *at++) ? 10 : 20;
    if (*at || value < least || value > most)
        return false;
    *out = (int)value;
    return true;
}

int moe_parse_count(const char *word, int least, int most, int *out, moe_error *err)
{
    *out = 0;
    if (is(word, "auto") || moe_parse_whole(word, least, most, out))
        return 0;
    return moe_fail(err, MOE_E_INVALID, "\"%s\" is not auto or a whole number from %d to %d", word,
                    least, most);
}

const char *moe_parse_decimal(const char *word, double *out)
{
    const char *at = word;
    *out = 0;
    for (; isdigit((unsigned char)*at); at++)
        *out = *out * 10 + (*at - '0');
    if (at == word || *out > 0x1p60)
        return NULL;
    if (*at != '.' || !isdigit((unsigned char)at[1]))
        return at;
    for (double place = 0.1; isdigit((unsigned char)*++at); place /= 10)
        *out += place * (*at - '0');
    return at;
}

int moe_parse_size(const char *word, uint64_t *out, moe_error *err)
{
    static const char units[] = "kmgt";
    double value;
    const char *rest = moe_parse_decimal(word, &value);
    const char *unit = rest && *rest ? strchr(units, tolower((unsigned char)*rest)) : NULL;
    if (unit) {
        value *= (double)((uint64_t)1024 << 10 * (unit - units));
        rest++;
        if (strcasecmp(rest, "b") == 0 || strcasecmp(rest, "ib") == 0)
            rest += strlen(rest);
    }
    if (!rest || *rest || value < 0x1p20 || value > 0x1p50)
        return moe_fail(err, MOE_E_INVALID,
                        "\"%s\" is not a size from 1m to 1024t, such as 512m or 5.5g", word);
    *out = (uint64_t)value;
    return 0;
}
