/* The `sampling` directive, and the defaults of requests that follow from it. */
#include <math.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "engine/run/directives.h"

typedef struct range {
    const char *key;
    size_t offset; /* of a float in moe_sampling */
    float least, most, neutral;
} range;

#define MEMBER(name) #name, offsetof(moe_sampling, name)

static const range ranges[] = {
    {MEMBER(temperature), 0, 10, 1},
    {MEMBER(top_p), 0, 1, 1},
    {MEMBER(min_p), 0, 1, 0},
    {MEMBER(presence_penalty), -2, 2, 0},
    {MEMBER(frequency_penalty), -2, 2, 0},
    {MEMBER(repetition_penalty), 0.01F, 10, 1},
};

static float *member(moe_sampling *sampling, const range *of)
{
    return (float *)((char *)sampling + of->offset);
}

static bool within(float value, const range *of)
{
    return value >= of->least && value <= of->most;
}

static int set_real(moe_sampling *sampling, const range *of, const char *text, moe_error *err)
{
    if (!isnan(*member(sampling, of)))
        return moe_fail(err, MOE_E_INVALID, "%s is given twice", of->key);
    char *end;
    const float value = strtof(text, &end);
    if (end == text || *end || !within(value, of))
        return moe_fail(err, MOE_E_INVALID, "%s must be a number from %g to %g, not \"%s\"",
                        of->key, of->least, of->most, text);
    *member(sampling, of) = value;
    return 0;
}

static int set_top_k(moe_sampling *sampling, const char *text, moe_error *err)
{
    if (sampling->top_k >= 0)
        return moe_fail(err, MOE_E_INVALID, "top_k is given twice");
    char *end;
    const long long value = strtoll(text, &end, 10);
    if (end == text || *end || value < 0 || value > INT_MAX)
        return moe_fail(err, MOE_E_INVALID, "top_k must be a whole number, 0 for off, not \"%s\"",
                        text);
    sampling->top_k = (int)value;
    return 0;
}

static int set_sampling_key(moe_sampling *sampling, const char *word, moe_error *err)
{
    const char *text = value_of(word, "top_k");
    if (text)
        return set_top_k(sampling, text, err);
    for (int i = 0; i < MOE_COUNT(ranges); i++) {
        text = value_of(word, ranges[i].key);
        if (text)
            return set_real(sampling, &ranges[i], text, err);
    }
    return moe_fail(err, MOE_E_INVALID,
                    "\"%s\" is not KEY=VALUE with one of temperature, top_k, top_p, min_p, "
                    "presence_penalty, frequency_penalty and repetition_penalty",
                    word);
}

int moe_set_sampling(moe_settings *settings, words args, int count, moe_error *err)
{
    for (int i = 0; i < count; i++)
        if (set_sampling_key(&settings->sampling, args[i], err) < 0)
            return -1;
    return 0;
}

moe_sampling moe_unset_sampling(void)
{
    moe_sampling sampling = {.top_k = -1};
    for (int i = 0; i < MOE_COUNT(ranges); i++)
        *member(&sampling, &ranges[i]) = NAN;
    return sampling;
}

moe_sampling moe_settings_sampling(const moe_settings *settings, const moe_advice *advice)
{
    moe_sampling advised = {.temperature = advice->temperature,
                            .top_p = advice->top_p,
                            .min_p = advice->min_p,
                            .repetition_penalty = advice->repetition_penalty};
    moe_sampling sampling = settings->sampling;
    for (int i = 0; i < MOE_COUNT(ranges); i++) {
        float *value = member(&sampling, &ranges[i]);
        if (isnan(*value))
            *value = *member(&advised, &ranges[i]);
        if (!within(*value, &ranges[i]))
            *value = ranges[i].neutral;
    }
    if (sampling.top_k < 0)
        sampling.top_k = advice->top_k >= 1 && advice->top_k < 0x1p31F ? (int)advice->top_k : 0;
    return sampling;
}
