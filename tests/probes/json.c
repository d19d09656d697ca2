/*
 * Answers each line of hex on standard input with one. The argument says what the bytes are:
 *   json   parses them and writes the value back, or "!" and the error
 *   utf8   writes [valid, unfinished, the bytes as a JSON string]
 */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "engine/base/json.h"
#include "engine/base/utf8.h"

static void write_value(moe_buf *out, json_t *value);

static void write_container(moe_buf *out, json_t *value)
{
    moe_buf_putc(out, json_is_array(value) ? '[' : '{');
    for (size_t i = 0; i < json_array_size(value); i++) {
        moe_buf_puts(out, i ? ", " : "");
        write_value(out, json_array_get(value, i));
    }
    for (void *it = json_object_iter(value); it; it = json_object_iter_next(value, it)) {
        moe_buf_puts(out, it == json_object_iter(value) ? "" : ", ");
        moe_json_write_string(out, json_object_iter_key(it), json_object_iter_key_len(it));
        moe_buf_puts(out, ": ");
        write_value(out, json_object_iter_value(it));
    }
    moe_buf_putc(out, json_is_array(value) ? ']' : '}');
}

static void write_value(moe_buf *out, json_t *value)
{
    moe_str digits;
    if (moe_json_is_text(value))
        moe_json_write_string(out, json_string_value(value), json_string_length(value));
    else if (moe_json_big_integer(value, &digits))
        moe_buf_add(out, digits.data, digits.size);
    else if (json_is_integer(value))
        moe_buf_printf(out, "%" JSON_INTEGER_FORMAT, json_integer_value(value));
    else if (json_is_real(value))
        moe_json_write_real(out, json_real_value(value));
    else if (json_is_boolean(value))
        moe_buf_puts(out, json_is_true(value) ? "true" : "false");
    else if (json_is_null(value))
        moe_buf_puts(out, "null");
    else
        write_container(out, value);
}

static void answer_json(moe_buf *out, const char *bytes, size_t size)
{
    moe_error err;
    json_t *value = moe_json_parse(bytes, size, &err);
    if (value) {
        write_value(out, value);
    } else {
        moe_buf_putc(out, '!');
        moe_json_write_string(out, err.message, strlen(err.message));
    }
    json_decref(value);
}

static void answer_utf8(moe_buf *out, const char *bytes, size_t size)
{
    moe_buf_printf(out, "[%d, %zu, ", moe_utf8_valid(bytes, size),
                   moe_utf8_unfinished(bytes, size));
    moe_json_write_string(out, bytes, size);
    moe_buf_putc(out, ']');
}

static int nibble(char c)
{
    return c <= '9' ? c - '0' : c - 'a' + 10;
}

int main(int argc, char **argv)
{
    if (argc != 2)
        return 2;
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t length; (length = getline(&line, &capacity, stdin)) > 0;) {
        /* Of the exact size, so that ASan sees a read past the end. */
        const size_t size = (size_t)length / 2;
        char *bytes = malloc(size ? size : 1);
        if (!bytes)
            abort();
        for (size_t i = 0; i < size; i++)
            bytes[i] = (char)(nibble(line[2 * i]) * 16 + nibble(line[2 * i + 1]));

        moe_buf out = {0};
        (strcmp(argv[1], "json") ? answer_utf8 : answer_json)(&out, bytes, size);
        puts(out.data);
        moe_buf_free(&out);
        free(bytes);
    }
    free(line);
    return 0;
}
