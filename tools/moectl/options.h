/* What the commands' options have in common. A value that is refused is reported on stderr. */
#ifndef MOECTL_OPTIONS_H
#define MOECTL_OPTIONS_H

#include <stdbool.h>

#include "kernels/types.h"

/* A whole number, which may end in k for 1024. `option` has no dashes. */
bool take_number(int *out, const char *option, const char *value, int least, int most);
bool take_kv(moe_type *out, const char *value);

/* After --help, or after arguments that are wrong. Returns the exit status. */
int show_usage(const char *usage, bool asked);

#endif
