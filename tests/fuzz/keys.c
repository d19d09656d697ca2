/* A keys file: it reads back as it is written out, and the same whichever editor saved it. */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

#include "engine/base/utf8.h"
#include "tests/fuzz/fuzz.h"

#define NAME_CHARACTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789._-@+"

typedef struct reading {
    moe_keyring *keys;
    moe_buf text; /* the keys written out on their own lines, each with the secret "sk-NAME" */
    size_t line;
    moe_error err;
} reading;

static void write_rate(moe_buf *out, const char *name, moe_rate rate)
{
    if (!rate.amount) {
        moe_buf_printf(out, " %s=off", name);
        return;
    }
    const uint32_t period = rate.period;
    const char *unit = period == 1 ? "s" : period == 60 ? "m" : period == 3600 ? "h" : "d";
    REQUIRE(rate.amount <= MOE_MAX_RATE && (*unit != 'd' || period == 86400));
    moe_buf_printf(out, " %s=%" PRIu64 "%c/%s", name, rate.amount, name[0], unit);
}

static void write_key(moe_buf *out, const moe_api_key *key)
{
    const moe_quota *quota = &key->quota;
    REQUIRE(key->name[0] && !key->name[strspn(key->name, NAME_CHARACTERS)]);
    REQUIRE(!key->cache[strspn(key->cache, NAME_CHARACTERS)]);
    REQUIRE(key->weight >= 1 && key->weight <= MOE_MAX_WEIGHT && (!key->models || *key->models));

    moe_buf_printf(out, "%s sk-%s weight=%" PRIu32, key->name, key->name, key->weight);
    if (quota->stated & MOE_QUOTA_REQUESTS)
        write_rate(out, "requests", quota->requests);
    if (quota->stated & MOE_QUOTA_TOKENS)
        write_rate(out, "tokens", quota->tokens);
    if (quota->concurrent)
        moe_buf_printf(out, " concurrent=%" PRIu32, quota->concurrent);
    if (quota->delay_ms)
        moe_buf_printf(out, " delay=%" PRIu32 "ms", quota->delay_ms);
    if (key->cache[0])
        moe_buf_printf(out, " cache=%s", key->cache);
    for (const char *id = key->models; id && *id; id += strlen(id) + 1)
        moe_buf_printf(out, "%s%s", id == key->models ? " models=" : ",", id);
    moe_buf_puts(out, key->admin ? " admin" : "");
}

static reading read_keys(moe_str text)
{
    reading r = {0};
    char *exact = fuzz_copy(text);
    r.keys = moe_keyring_parse(exact, text.size, &r.line, &r.err);
    free(exact);
    if (!r.keys) {
        fuzz_check_error(&r.err);
        REQUIRE(r.line >= 1 && !strstr(r.err.message, "sk-"));
        return r;
    }
    for (size_t i = 0, line = 1; i < moe_keyring_count(r.keys); i++) {
        const moe_api_key *key = moe_keyring_at(r.keys, i);
        REQUIRE(key->line >= line + !!i && key->line <= text.size);
        for (; line < key->line; line++)
            moe_buf_putc(&r.text, '\n');
        write_key(&r.text, key);
    }
    return r;
}

static void free_reading(reading *r)
{
    moe_keyring_free(r->keys);
    moe_buf_free(&r->text);
}

static void check_round_trip(const reading *first)
{
    reading again = read_keys(moe_buf_str(&first->text));
    REQUIRE(again.keys && fuzz_same(moe_buf_str(&again.text), moe_buf_str(&first->text)));
    for (size_t i = 0; i < moe_keyring_count(again.keys); i++) {
        const moe_api_key *key = moe_keyring_at(again.keys, i);
        moe_buf secret = {0};
        moe_buf_printf(&secret, "sk-%s", key->name);
        REQUIRE(moe_keyring_find(again.keys, secret.data, secret.size) == key);
        REQUIRE(!moe_keyring_find(again.keys, secret.data, secret.size + 1));
        REQUIRE(!moe_keyring_find(again.keys, secret.data + 1, secret.size - 1));
        moe_buf_free(&secret);
    }
    free_reading(&again);
}

static void add_character(moe_buf *out, int32_t c, bool utf16)
{
    uint8_t bytes[4];
    const uint16_t pair[] = {0xD7C0 + (c >> 10), 0xDC00 + (c & 0x3FF)};
    if (!utf16)
        moe_buf_add(out, bytes, (size_t)utf8proc_encode_char(c, bytes));
    else if (c > 0xFFFF)
        moe_buf_add(out, pair, sizeof(pair));
    else
        moe_buf_add(out, &(uint16_t){(uint16_t)c}, 2);
}

/* With a BOM, CRLF and tabs. */
static void check_other_editor(const reading *first, moe_str text, bool utf16)
{
    moe_buf saved = {0};
    add_character(&saved, 0xFEFF, utf16);
    int32_t c, previous = 0;
    for (size_t at = 0; at < text.size; previous = c) {
        at += (size_t)utf8proc_iterate((const uint8_t *)text.data + at, -1, &c);
        if (c == '\n' && previous != '\r')
            add_character(&saved, '\r', utf16);
        add_character(&saved, c == ' ' ? '\t' : c, utf16);
    }
    reading other = read_keys(moe_buf_str(&saved));
    REQUIRE(other.line == first->line && !strcmp(other.err.message, first->err.message));
    REQUIRE(fuzz_same(moe_buf_str(&other.text), moe_buf_str(&first->text)));
    free_reading(&other);
    moe_buf_free(&saved);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const moe_str text = {(const char *)data, size};
    reading first = read_keys(text);
    if (first.keys) {
        fuzz_accepted++;
        check_round_trip(&first);
    }
    if (moe_utf8_valid(text.data, text.size))
        check_other_editor(&first, text, size % 2);
    free_reading(&first);
    return 0;
}
