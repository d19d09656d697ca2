#include "tests/support/directives.h"

#include "tests/support/checks.h"

int apply_directives(moe_settings *settings, const char *directives, moe_error *err)
{
    char text[512];
    snprintf(text, sizeof(text), "%s", directives);
    char *rest = text;
    for (char *line; (line = strtok_r(rest, ";", &rest));) {
        const char *words[16] = {""};
        int count = 0;
        for (char *word; (word = strtok_r(line, " ", &line));)
            words[count++] = word;
        if (moe_settings_set(settings, words[0], words + 1, count - 1, err) < 0)
            return -1;
    }
    return 0;
}

moe_settings *settings_from(const char *directives)
{
    moe_settings *settings = moe_settings_new();
    moe_error err;
    if (apply_directives(settings, directives, &err) < 0)
        fail_msg("%s", err.message);
    return settings;
}
