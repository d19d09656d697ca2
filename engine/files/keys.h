/*
 * Typed look-ups in a model's settings, which are a JSON object for either format. The first
 * failure sticks, so a reader takes all its keys and checks `failed` once. Null counts as absent.
 */
#ifndef MOE_FILES_KEYS_H
#define MOE_FILES_KEYS_H

#include "engine/base/json.h"

/* moe_json_parse(), but any value other than an object fails. */
json_t *moe_parse_keys(moe_str text, moe_error *err);

typedef struct moe_keys {
    const json_t *object; /* may be NULL */
    const char *prefix;   /* goes before every name, with a dot; or NULL */
    moe_error *err;
    bool failed;
} moe_keys;

/* As a fallback: the key must be present. */
#define MOE_REQUIRED INT32_MIN

const json_t *moe_key(const moe_keys *keys, const char *name);

/* These return a value in range also when they fail. A fallback is returned unchecked. */
int moe_key_int(moe_keys *keys, const char *name, int fallback, int min, int max);
double moe_key_real(moe_keys *keys, const char *name, double fallback, double min, double max);
bool moe_key_flag(moe_keys *keys, const char *name, bool fallback);
const char *moe_key_text(moe_keys *keys, const char *name, const char *fallback);

/* Fails with "<name> <formatted>". */
MOE_PRINTF(3) void moe_key_fail(moe_keys *keys, const char *name, const char *format, ...);

#endif
