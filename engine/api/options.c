#include "engine/api/options.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "engine/api/steering.h"
#include "engine/base/numbers.h"

#define MAX_BIASES (1 << 18)

/* Dividing logits by less would overflow, and the result is greedy all the same. */
#define LEAST_TEMPERATURE 1e-5F

void moe_refuse_unsupported(const moe_field *object, const char *key)
{
    const moe_field field = moe_member(object, key);
    const json_t *value = field.value;
    const bool idle = !value || json_is_false(value) ||
                      (json_is_string(value) && !json_string_length(value)) ||
                      (json_is_array(value) && !json_array_size(value));
    if (!idle)
        moe_refuse(field, "is not supported");
}

static void read_float(moe_field field, double least, double most, float *value)
{
    *value = (float)moe_read_real(field, least, most, *value);
}

static void read_sampling(const moe_field *body, moe_sampling *sampling)
{
    read_float(moe_member(body, "temperature"), 0, 100, &sampling->temperature);
    if (sampling->temperature < LEAST_TEMPERATURE)
        sampling->temperature = 0;
    read_float(moe_member(body, "top_p"), 0, 1, &sampling->top_p);
    read_float(moe_member(body, "min_p"), 0, 1, &sampling->min_p);
    read_float(moe_member(body, "presence_penalty"), -2, 2, &sampling->presence_penalty);
    read_float(moe_member(body, "frequency_penalty"), -2, 2, &sampling->frequency_penalty);
    read_float(moe_either_member(body, "repetition_penalty", "repeat_penalty"), 0.01, 100,
               &sampling->repetition_penalty);
    sampling->top_k = moe_most(0, moe_read_count(moe_member(body, "top_k"), -1, sampling->top_k));
}

static int read_max_tokens(const moe_field *body, int least)
{
    const moe_field field = moe_either_member(body, "max_completion_tokens", "max_tokens");
    return moe_read_token_limit(field.value ? field : moe_member(body, "n_predict"), least,
                                INT_MAX);
}

static void read_seed(moe_exchange *exchange, moe_field field)
{
    const int64_t seed = moe_read_integer(field, INT64_MIN, INT64_MAX, -1);
    exchange->seeded = seed != -1;
    exchange->options.seed = (uint64_t)seed;

    /* Wrapped, not clamped, so that large seeds stay distinct. */
    moe_str digits;
    if (!moe_json_big_integer(field.value, &digits))
        return;
    exchange->options.seed = 0;
    for (size_t i = 0; i < digits.size; i++)
        exchange->options.seed = exchange->options.seed * 10 + (uint64_t)(digits.data[i] - '0');
}

static void add_stop(moe_stops *stops, moe_field field)
{
    moe_error cause;
    if (moe_stops_add(stops, moe_read_text(field), &cause))
        moe_refuse_because(field, &cause);
}

void moe_read_stops(moe_stops *stops, moe_field field)
{
    if (moe_json_is_text(field.value)) {
        add_stop(stops, field);
        return;
    }
    if (field.value && !json_is_array(field.value))
        moe_refuse(field, "must be a string or an array of strings");
    const size_t count = moe_read_array(field, MOE_MAX_STOPS);
    for (size_t i = 0; i < count; i++)
        add_stop(stops, moe_element(&field, i));
}

moe_tool_choice moe_read_tool_mode(moe_field field)
{
    const moe_str mode = moe_read_text(field);
    if (moe_str_is(mode, "none"))
        return MOE_CHOOSE_NONE;
    if (moe_str_is(mode, "required"))
        return MOE_CHOOSE_REQUIRED;
    if (field.value && !moe_str_is(mode, "auto"))
        moe_refuse(field, "must be \"auto\", \"none\" or \"required\"");
    return MOE_CHOOSE_AUTO;
}

static float read_bias(moe_field field)
{
    return json_is_false(field.value) ? -INFINITY : (float)moe_read_real(field, -100, 100, 0);
}

/* OpenAI's form: {"ID": BIAS}. */
static void read_bias_object(moe_field object, int vocab, moe_bias *biases)
{
    const char *key;
    size_t size;
    json_t *value;
    json_object_keylen_foreach ((json_t *)object.value, key, size, value) {
        const bool is_number = size && size < 10 && strspn(key, "0123456789") == size;
        const long token = is_number ? strtol(key, NULL, 10) : -1;
        if (token < 0 || token >= vocab) {
            moe_refuse(object, "each key must be a token id from 0 to %d", vocab - 1);
            return;
        }
        *biases++ = (moe_bias){(int32_t)token, read_bias(moe_member(&object, key))};
    }
}

/* llama-server's form: [[ID, BIAS]]. */
static void read_bias_pairs(moe_field array, int vocab, moe_bias *biases)
{
    for (size_t i = 0; i < json_array_size(array.value); i++) {
        const moe_field pair = moe_element(&array, i);
        if (json_array_size(pair.value) != 2)
            moe_refuse(pair, "must be a token id and its bias");
        const moe_field token = moe_required(moe_element(&pair, 0));
        biases[i].token = (int32_t)moe_read_integer(token, 0, vocab - 1, 0);
        biases[i].bias = read_bias(moe_element(&pair, 1));
    }
}

static void read_biases(moe_exchange *exchange, moe_field field)
{
    const bool pairs = json_is_array(field.value);
    if (!pairs && !moe_read_object(field))
        return;
    const size_t count = pairs ? json_array_size(field.value) : json_object_size(field.value);
    if (count > MAX_BIASES) {
        moe_refuse(field, "may have at most %d entries", MAX_BIASES);
        return;
    }
    moe_bias *biases = moe_field_allocate(field, count, sizeof(*biases));
    if (!biases)
        return;
    exchange->options.biases = biases;
    exchange->options.bias_count = (int)count;
    (pairs ? read_bias_pairs : read_bias_object)(field, exchange->service->vocab->count, biases);
}

void moe_read_options(moe_exchange *exchange, const moe_field *body, int least_tokens)
{
    moe_read_text(moe_member(body, "model")); /* the host has routed on it */
    exchange->stream = moe_read_bool(moe_member(body, "stream"), false);
    const moe_field stream_options = moe_member(body, "stream_options");
    if (moe_read_object(stream_options))
        exchange->include_usage =
            moe_read_bool(moe_member(&stream_options, "include_usage"), false);

    moe_task *options = &exchange->options;
    options->sampling = exchange->service->sampling;
    read_sampling(body, &options->sampling);
    options->choices = (int)moe_read_integer(moe_member(body, "n"), 1, MOE_MAX_CHOICES, 1);
    options->max_tokens = read_max_tokens(body, least_tokens);
    options->ignore_eos = moe_read_bool(moe_member(body, "ignore_eos"), false);
    read_seed(exchange, moe_member(body, "seed"));
    moe_read_stops(&exchange->rules.stops, moe_member(body, "stop"));
    read_biases(exchange, moe_member(body, "logit_bias"));
    moe_refuse_unsupported(body, "grammar");
    moe_refuse_unsupported(body, "json_schema");
    moe_read_steering(exchange, body);
}
