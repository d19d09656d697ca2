/* The limits that moe_limit and the lines of a keys file share. */
#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/keys/words.h"

#define MAX_CONCURRENT 1000000
#define MAX_DELAY_MS (UINT64_C(24) * 3600 * 1000)

static const struct {
    const char *prefix;
    unsigned bit;
    const char *form;
} limits[] = {
    {"requests=", MOE_QUOTA_REQUESTS,
     "off, or a rate such as 60r/m: from 1 to 10^12, per s, m, h or d"},
    {"tokens=", MOE_QUOTA_TOKENS,
     "off, or a rate such as 100000t/m: from 1 to 10^12, per s, m, h or d"},
    {"concurrent=", MOE_QUOTA_CONCURRENT, "off, or a number from 1 to 1000000"},
    {"delay=", MOE_QUOTA_DELAY, "off, or a time such as 500ms, 30s or 1m30s, up to 1d"},
};

/* The index in `limits`, or -1. */
static int take_limit(moe_str *word)
{
    for (int i = 0; i < MOE_COUNT(limits); i++)
        if (moe_take(word, limits[i].prefix))
            return i;
    return -1;
}

bool moe_is_limit(moe_str word)
{
    return take_limit(&word) >= 0;
}

/* In seconds, or 0. */
static uint32_t take_period(moe_str *text)
{
    if (moe_take(text, "s"))
        return 1;
    if (moe_take(text, "m"))
        return 60;
    if (moe_take(text, "h"))
        return 3600;
    return moe_take(text, "d") ? 24 * 3600 : 0;
}

static bool read_rate(moe_str value, const char *unit, moe_rate *rate)
{
    if (!moe_take_number(&value, MOE_MAX_RATE, &rate->amount) || !moe_take(&value, unit))
        return false;
    rate->period = take_period(&value);
    return rate->amount && rate->period && !value.size;
}

static bool read_concurrent(moe_str value, uint32_t *concurrent)
{
    uint64_t number;
    const bool valid = moe_take_number(&value, MAX_CONCURRENT, &number) && number && !value.size;
    *concurrent = (uint32_t)number;
    return valid;
}

/* As nginx writes times: units from the largest down, and seconds where there is none. */
static bool read_delay(moe_str value, uint32_t *delay_ms)
{
    uint64_t total = 0, previous = UINT64_MAX;
    do {
        uint64_t number, unit = 1000;
        if (!moe_take_number(&value, MAX_DELAY_MS, &number))
            return false;
        if (value.size)
            unit = moe_take(&value, "ms") ? 1 : unit * take_period(&value);
        if (!unit || unit >= previous)
            return false;
        previous = unit;
        total += number * unit;
    } while (value.size);
    *delay_ms = (uint32_t)total;
    return total <= MAX_DELAY_MS;
}

static bool read_value(moe_str value, unsigned bit, moe_quota *quota)
{
    switch (bit) {
    case MOE_QUOTA_REQUESTS:
        return read_rate(value, "r/", &quota->requests);
    case MOE_QUOTA_TOKENS:
        return read_rate(value, "t/", &quota->tokens);
    case MOE_QUOTA_CONCURRENT:
        return read_concurrent(value, &quota->concurrent);
    default:
        return read_delay(value, &quota->delay_ms);
    }
}

int moe_quota_set(moe_quota *quota, const char *word, size_t size, moe_error *err)
{
    moe_str value = {word, size};
    const int i = take_limit(&value);
    if (i < 0)
        return moe_fail(err, MOE_E_INVALID,
                        "a limit is one of requests=, tokens=, concurrent= and delay=");
    if (quota->stated & limits[i].bit)
        return moe_fail(err, MOE_E_INVALID, "%s is given twice", limits[i].prefix);

    moe_quota changed = *quota;
    changed.stated |= limits[i].bit;
    if (!moe_str_is(value, "off") && !read_value(value, limits[i].bit, &changed))
        return moe_fail(err, MOE_E_INVALID, "%s takes %s", limits[i].prefix, limits[i].form);
    *quota = changed;
    return 0;
}
