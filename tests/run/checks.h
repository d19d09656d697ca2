/* cmocka, and what the tests of engine/run/ and of the engine share. */
#ifndef TESTS_RUN_CHECKS_H
#define TESTS_RUN_CHECKS_H

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "engine/moe.h"

#define COUNT(array) ((int)(sizeof(array) / sizeof((array)[0])))

/* Declares a test. */
#define TEST(name) static void name(void **unused __attribute__((unused)))

static inline void assert_near(double found, double expected, double tolerance)
{
    if (!(fabs(found - expected) <= tolerance))
        fail_msg("%.9g is not within %g of %.9g", found, tolerance, expected);
}

static inline void assert_contains(const char *text, const char *part)
{
    if (!strstr(text, part))
        fail_msg("\"%s\" is not in \"%s\"", part, text);
}

/* Applies directives written as in nginx.conf, up to the first that is refused. */
static inline int apply_directives(moe_settings *settings, const char *directives, moe_error *err)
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

static inline moe_settings *settings_from(const char *directives)
{
    moe_settings *settings = moe_settings_new();
    moe_error err;
    if (apply_directives(settings, directives, &err) < 0)
        fail_msg("%s", err.message);
    return settings;
}

#endif
