#include "tools/moectl/options.h"

#include <stdio.h>
#include <stdlib.h>

#include "kernels/kv.h"
#include "tools/moectl/commands.h"

bool take_number(int *out, const char *option, const char *value, int least, int most)
{
    char *end;
    long number = strtol(value, &end, 10);
    if ((*end == 'k' || *end == 'K') && number > 0 && number <= most) {
        number *= 1024;
        end++;
    }
    if (*end || end == value || number < least || number > most) {
        fprintf(stderr, "moectl: --%s must be from %d to %d, not \"%s\"\n", option, least, most,
                value);
        return false;
    }
    *out = (int)number;
    return true;
}

bool take_kv(moe_type *out, const char *value)
{
    *out = moe_kv_named(value);
    if (*out == MOE_TYPE_COUNT)
        fprintf(stderr, "moectl: --kv must be a type of kv_cache, not \"%s\"\n", value);
    return *out != MOE_TYPE_COUNT;
}

int show_usage(const char *usage, bool asked)
{
    fputs(usage, asked ? stdout : stderr);
    return asked ? 0 : MOECTL_USAGE;
}
