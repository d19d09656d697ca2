/*
 * Typed reading of a request's JSON. Null is absent. The first error sticks, and names the field
 * by its path; a reader that fails returns its fallback, so callers check once, at the end.
 */
#ifndef MOE_API_FIELDS_H
#define MOE_API_FIELDS_H

#include "engine/base/json.h"

/* The root has a value, a zeroed `err` and maybe an album. A parent outlives its children. */
typedef struct moe_field {
    const json_t *value; /* NULL if absent */
    moe_error *err;
    const struct moe_field *parent;
    const char *key; /* NULL for an element of an array */
    size_t index;
    struct moe_album *album; /* the request's */
    bool in_result;          /* of a tool; both pass to children */
} moe_field;

moe_field moe_member(const moe_field *object, const char *key);
moe_field moe_element(const moe_field *array, size_t index);

/* The first of two names for one thing that the object has. */
moe_field moe_either_member(const moe_field *object, const char *key, const char *other_key);

void moe_write_path(const moe_field *field, char *path, size_t room);

bool moe_field_failed(moe_field field);
MOE_PRINTF(2) void moe_refuse(moe_field field, const char *format, ...);

/* Blames the field for a lower layer's error, if the request was at fault. */
void moe_refuse_because(moe_field field, const moe_error *cause);

void moe_field_fail_memory(moe_field field);

/* Zeroed memory, or NULL after recording the error. */
void *moe_field_allocate(moe_field field, size_t count, size_t size);

moe_field moe_required(moe_field field);

bool moe_read_bool(moe_field field, bool fallback);
double moe_read_real(moe_field field, double least, double most, double fallback);

/* 3.0 counts as a whole number, and one past 64 bits as the nearest that fits. */
int64_t moe_read_integer(moe_field field, int64_t least, int64_t most, int64_t fallback);

/* One too large for an int counts as INT_MAX. */
int moe_read_count(moe_field field, int least, int fallback);

/* A count of tokens, where -1 says the same as its absence. */
int moe_read_token_limit(moe_field field, int least, int fallback);

/* `data` is NULL if there is none. */
moe_str moe_read_text(moe_field field);

/* The same, but what is not a string is no error. */
static inline moe_str moe_peek_text(const json_t *value)
{
    return (moe_str){json_string_value(value), json_string_length(value)};
}

/* Reads the object's `type`. */
bool moe_has_type(const moe_field *object, const char *type);

/* Whether it is there, and an object. */
bool moe_read_object(moe_field field);

/* How many elements it has; 0 if it is absent or refused. */
size_t moe_read_array(moe_field field, size_t most);

#endif
