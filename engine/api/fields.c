#include "engine/api/fields.h"

#include <limits.h>
#include <math.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static moe_field child(const moe_field *parent, const json_t *value, const char *key, size_t index)
{
    return (moe_field){json_is_null(value) ? NULL : value,
                       parent->err,
                       parent,
                       key,
                       index,
                       parent->album,
                       parent->in_result};
}

moe_field moe_member(const moe_field *object, const char *key)
{
    return child(object, json_object_get(object->value, key), key, 0);
}

moe_field moe_element(const moe_field *array, size_t index)
{
    return child(array, json_array_get(array->value, index), NULL, index);
}

moe_field moe_either_member(const moe_field *object, const char *key, const char *other_key)
{
    const moe_field field = moe_member(object, key), other = moe_member(object, other_key);
    return field.value || !other.value ? field : other;
}

bool moe_field_failed(moe_field field)
{
    return field.err->kind != 0;
}

/* Builds the path from its end. */
void moe_write_path(const moe_field *field, char *path, size_t room)
{
    path[0] = '\0';
    for (; field->parent; field = field->parent) {
        char step[sizeof(field->err->field)];
        if (field->key)
            snprintf(step, sizeof(step), "%s%s", field->parent->parent ? "." : "", field->key);
        else
            snprintf(step, sizeof(step), "[%zu]", field->index);
        strncat(step, path, sizeof(step) - 1 - strlen(step));
        snprintf(path, room, "%s", step);
    }
}

void moe_refuse(moe_field field, const char *format, ...)
{
    if (moe_field_failed(field))
        return;
    char path[sizeof(field.err->field)], cause[sizeof(field.err->message)];
    moe_write_path(&field, path, sizeof(path));
    va_list args;
    va_start(args, format);
    vsnprintf(cause, sizeof(cause), format, args);
    va_end(args);
    moe_fail_field(field.err, path, "%s", cause);
}

void moe_refuse_because(moe_field field, const moe_error *cause)
{
    if (cause->kind == MOE_E_INVALID)
        moe_refuse(field, "%s", cause->message);
    else if (!moe_field_failed(field))
        *field.err = *cause;
}

void moe_field_fail_memory(moe_field field)
{
    if (!moe_field_failed(field))
        moe_fail_memory(field.err);
}

void *moe_field_allocate(moe_field field, size_t count, size_t size)
{
    void *memory = calloc(count ? count : 1, size);
    if (!memory)
        moe_field_fail_memory(field);
    return memory;
}

moe_field moe_required(moe_field field)
{
    if (!field.value)
        moe_refuse(field, "is required");
    return field;
}

/* Whether the field is there and `fits`. */
static bool expect(moe_field field, bool fits, const char *what)
{
    if (field.value && !fits)
        moe_refuse(field, "must be %s", what);
    return field.value && fits;
}

bool moe_read_bool(moe_field field, bool fallback)
{
    return expect(field, json_is_boolean(field.value), "true or false") ? json_is_true(field.value)
                                                                        : fallback;
}

double moe_read_real(moe_field field, double least, double most, double fallback)
{
    if (!field.value)
        return fallback;
    const double value = json_number_value(field.value);
    if (json_is_number(field.value) && value >= least && value <= most)
        return value;
    moe_refuse(field, "must be a number from %g to %g", least, most);
    return fallback;
}

static bool as_integer(const json_t *value, int64_t *integer)
{
    moe_str digits;
    if (json_is_integer(value)) {
        *integer = json_integer_value(value);
    } else if (moe_json_big_integer(value, &digits)) {
        *integer = digits.data[0] == '-' ? INT64_MIN : INT64_MAX;
    } else if (json_is_real(value) && json_real_value(value) == floor(json_real_value(value))) {
        const double real = json_real_value(value);
        *integer = real < 0 ? INT64_MIN : INT64_MAX;
        if (fabs(real) < 0x1p63)
            *integer = (int64_t)real;
    } else {
        return false;
    }
    return true;
}

int64_t moe_read_integer(moe_field field, int64_t least, int64_t most, int64_t fallback)
{
    int64_t value;
    if (!field.value)
        return fallback;
    if (as_integer(field.value, &value) && value >= least && value <= most)
        return value;

    if (least == INT64_MIN)
        moe_refuse(field, "must be a whole number");
    else if (most == INT64_MAX)
        moe_refuse(field, "must be a whole number, %lld or more", (long long)least);
    else
        moe_refuse(field, "must be a whole number from %lld to %lld", (long long)least,
                   (long long)most);
    return fallback;
}

int moe_read_count(moe_field field, int least, int fallback)
{
    const int64_t count = moe_read_integer(field, least, INT64_MAX, fallback);
    return count > INT_MAX ? INT_MAX : (int)count;
}

int moe_read_token_limit(moe_field field, int least, int fallback)
{
    if (moe_field_failed(field) || json_number_value(field.value) == -1)
        return fallback;
    const int limit = moe_read_count(field, least, fallback);
    /* Only `param` names this field: some agents take its name in a message for an overflow. */
    if (moe_field_failed(field) && !strcmp(field.key, "max_tokens"))
        snprintf(field.err->message, sizeof(field.err->message),
                 "the most tokens to generate must be a whole number, %d or more, or -1", least);
    return limit;
}

moe_str moe_read_text(moe_field field)
{
    return expect(field, moe_json_is_text(field.value), "a string") ? moe_peek_text(field.value)
                                                                    : (moe_str){0};
}

bool moe_has_type(const moe_field *object, const char *type)
{
    return moe_str_is(moe_read_text(moe_member(object, "type")), type);
}

bool moe_read_object(moe_field field)
{
    return expect(field, json_is_object(field.value), "an object");
}

size_t moe_read_array(moe_field field, size_t most)
{
    if (!expect(field, json_is_array(field.value), "an array"))
        return 0;
    if (json_array_size(field.value) <= most)
        return json_array_size(field.value);
    moe_refuse(field, "may have at most %zu elements", most);
    return 0;
}
