/* JSON to values, each marked with its origin. */
#include "engine/base/utf8.h"
#include "engine/text/jinja/text.h"

static jj_value import_json(jj_context *ctx, const json_t *json, int origin);

static jj_value import_text(jj_context *ctx, const char *text, size_t size, int origin)
{
    ctx->max_steps += (uint64_t)size * JJ_STEPS_PER_INPUT_BYTE;
    const jj_value string = jj_borrow(text, size, origin);
    if (!string.ascii && !moe_utf8_valid(text, size))
        jj_fail(ctx, "a variable holds text that is not UTF-8");
    return string;
}

static jj_value import_array(jj_context *ctx, const json_t *array, int origin)
{
    const size_t size = json_array_size(array);
    jj_value list = jj_list(ctx, JJ_LIST, size);
    for (size_t i = 0; i < size; i++) {
        const int from = origin == MOE_FROM_MESSAGES ? (int)i : origin;
        jj_push(ctx, &list, import_json(ctx, json_array_get(array, i), from));
    }
    return list;
}

static jj_value import_object(jj_context *ctx, const json_t *json, int origin)
{
    json_t *object = (json_t *)json; /* jansson's iterators only read, but take no const */
    jj_value dict = jj_dict(ctx, json_object_size(object));
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const jj_value key =
            import_text(ctx, json_object_iter_key(at), json_object_iter_key_len(at), origin);
        jj_dict_set(ctx, &dict, key, import_json(ctx, json_object_iter_value(at), origin));
    }
    return dict;
}

static jj_value import_json(jj_context *ctx, const json_t *json, int origin)
{
    ctx->max_steps += JJ_STEPS_PER_INPUT_VALUE;
    jj_descend(ctx);
    const int own = origin == MOE_FROM_MESSAGES ? MOE_FROM_REQUEST : origin;
    jj_value value = jj_make(JJ_NONE);
    moe_str digits;
    if (json_is_array(json)) {
        value = import_array(ctx, json, origin);
    } else if (json_is_object(json)) {
        value = import_object(ctx, json, own);
    } else if (moe_json_big_integer(json, &digits)) {
        value = import_text(ctx, digits.data, digits.size, own);
        value.kind = JJ_BIG;
    } else if (json_is_string(json)) {
        value = import_text(ctx, json_string_value(json), json_string_length(json), own);
    } else if (json_is_integer(json)) {
        value = jj_int(json_integer_value(json));
    } else if (json_is_real(json)) {
        value = jj_float(json_real_value(json));
    } else if (json_is_boolean(json)) {
        value = jj_bool(json_is_true(json));
    }
    value.origin = own;
    return value;
}

jj_value jj_import(jj_context *ctx, const moe_variable *variable)
{
    return import_json(ctx, variable->value, variable->origin);
}
