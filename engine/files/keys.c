#include "engine/files/keys.h"

#include <stdarg.h>
#include <stdio.h>

enum {
    NAME_SIZE = 128,
};

json_t *moe_parse_keys(moe_str text, moe_error *err)
{
    json_t *root = moe_json_parse(text.data, text.size, err);
    if (!root || json_is_object(root))
        return root;
    json_decref(root);
    moe_fail(err, MOE_E_INVALID, "not a JSON object");
    return NULL;
}

static const char *full_name(char out[NAME_SIZE], const moe_keys *keys, const char *name)
{
    if (!keys->prefix)
        return name;
    snprintf(out, NAME_SIZE, "%s.%s", keys->prefix, name);
    return out;
}

const json_t *moe_key(const moe_keys *keys, const char *name)
{
    char full[NAME_SIZE];
    const json_t *value = json_object_get(keys->object, full_name(full, keys, name));
    return json_is_null(value) ? NULL : value;
}

void moe_key_fail(moe_keys *keys, const char *name, const char *format, ...)
{
    if (keys->failed)
        return;
    keys->failed = true;

    char full[NAME_SIZE], cause[sizeof(keys->err->message)];
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    moe_fail(keys->err, MOE_E_INVALID, "%s %s", full_name(full, keys, name), cause);
}

double moe_key_real(moe_keys *keys, const char *name, double fallback, double min, double max)
{
    const json_t *value = moe_key(keys, name);
    if (!value && fallback != MOE_REQUIRED)
        return fallback;

    const double number = json_number_value(value);
    if (!value)
        moe_key_fail(keys, name, "is missing");
    else if (!json_is_number(value))
        moe_key_fail(keys, name, "must be a number from %.10g to %.10g", min, max);
    else if (number < min || number > max)
        moe_key_fail(keys, name, "is %.10g, but must be from %.10g to %.10g", number, min, max);
    else
        return number;
    return min;
}

int moe_key_int(moe_keys *keys, const char *name, int fallback, int min, int max)
{
    const double number = moe_key_real(keys, name, fallback, min, max);
    if (number != (int)number)
        moe_key_fail(keys, name, "is %.10g, but must be a whole number", number);
    return (int)number;
}

bool moe_key_flag(moe_keys *keys, const char *name, bool fallback)
{
    const json_t *value = moe_key(keys, name);
    if (json_is_boolean(value))
        return json_is_true(value);
    if (value)
        moe_key_fail(keys, name, "must be true or false");
    return fallback;
}

const char *moe_key_text(moe_keys *keys, const char *name, const char *fallback)
{
    const json_t *value = moe_key(keys, name);
    if (json_is_string(value))
        return json_string_value(value);
    if (value)
        moe_key_fail(keys, name, "must be a string");
    return fallback;
}
