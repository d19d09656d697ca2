/* Filling a moe_error. Each function returns -1, so that `return moe_fail(...)` reads well. */
#ifndef MOE_BASE_ERROR_H
#define MOE_BASE_ERROR_H

#include "engine/moe.h"

#define MOE_PRINTF(at) __attribute__((format(printf, at, (at) + 1)))

MOE_PRINTF(3) int moe_fail(moe_error *err, moe_error_kind kind, const char *format, ...);

/* A bad request field. The message starts with the field's name. */
MOE_PRINTF(3) int moe_fail_field(moe_error *err, const char *field, const char *format, ...);

int moe_fail_memory(moe_error *err);

/* Puts "<formatted>: " before the message that `err` already holds. */
MOE_PRINTF(2) int moe_fail_within(moe_error *err, const char *format, ...);

#endif
