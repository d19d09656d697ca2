/* Settings from directives written as in nginx.conf: "context 8k; parallel 2". */
#ifndef TESTS_SUPPORT_DIRECTIVES_H
#define TESTS_SUPPORT_DIRECTIVES_H

#include "engine/moe.h"

/* Stops at the first that is refused. */
int apply_directives(moe_settings *settings, const char *directives, moe_error *err);

/* A refusal fails the test. */
moe_settings *settings_from(const char *directives);

#endif
