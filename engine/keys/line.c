/*
 * NAME SECRET|sha256:HEX [OPTION...]. On a mistyped line any word may be the secret, or a part of
 * it, so errors count words and never quote them.
 */
#include "engine/keys/line.h"

#include <openssl/crypto.h>
#include <stdlib.h>
#include <strings.h>

#include "engine/keys/words.h"

#define MAX_SECRET 1024
#define NAME_FORM "1 to 63 ASCII letters, digits or . _ - @ +, starting with a letter or a digit"

/* No-break spaces come with text copied from a page, and inner BOMs with joined files. */
static bool take_blank(moe_str *text)
{
    return moe_take(text, " ") || moe_take(text, "\t") || moe_take(text, "\xC2\xA0") ||
           moe_take(text, "\xEF\xBB\xBF");
}

/* Empty at the end of the line. Only a # that starts a word starts a comment. */
static moe_str take_word(moe_str *line)
{
    while (take_blank(line))
        continue;
    moe_str word = {line->data, 0};
    if (line->size && *line->data == '#')
        return word;
    for (; line->size && !take_blank(line); moe_skip(line, 1))
        word.size++;
    return word;
}

static bool read_name(moe_str word, char name[MOE_KEY_NAME_SIZE])
{
    if (!word.size || word.size >= MOE_KEY_NAME_SIZE)
        return false;
    for (size_t i = 0; i < word.size; i++) {
        const char c = word.data[i];
        const bool plain =
            (c >= 'a' && c <= 'z') || (c >= 'A' && c <= 'Z') || (c >= '0' && c <= '9');
        if (!plain && !(i && c && strchr("._-@+", c)))
            return false;
        name[i] = c;
    }
    return true;
}

static bool is_option(moe_str word)
{
    return moe_is_limit(word) || moe_str_is(word, "admin") || moe_take(&word, "weight=") ||
           moe_take(&word, "models=") || moe_take(&word, "cache=");
}

static bool read_hex(moe_str hex, unsigned char digest[SHA256_DIGEST_LENGTH])
{
    if (hex.size != (size_t)2 * SHA256_DIGEST_LENGTH)
        return false;
    for (size_t i = 0; i < hex.size; i++) {
        const int digit = OPENSSL_hexchar2int((unsigned char)hex.data[i]);
        if (digit < 0)
            return false;
        digest[i / 2] = (unsigned char)(digest[i / 2] << 4 | digit);
    }
    return true;
}

static int read_digest(moe_str hex, unsigned char digest[SHA256_DIGEST_LENGTH], moe_error *err)
{
    unsigned char of_nothing[SHA256_DIGEST_LENGTH];
    if (!read_hex(hex, digest))
        return moe_fail(err, MOE_E_INVALID, MOE_DIGEST_PREFIX " takes 64 hexadecimal digits");
    if (!SHA256((const unsigned char *)"", 0, of_nothing))
        return moe_fail_memory(err);
    if (!memcmp(digest, of_nothing, sizeof(of_nothing)))
        return moe_fail(err, MOE_E_INVALID, "this is the digest of an empty secret");
    return 0;
}

static int read_secret(moe_str word, unsigned char digest[SHA256_DIGEST_LENGTH], moe_error *err)
{
    const size_t prefix = strlen(MOE_DIGEST_PREFIX);
    if (!word.size || is_option(word))
        return moe_fail(err, MOE_E_INVALID,
                        "a key needs a name and then a secret, which cannot start with # or look "
                        "like an option");
    if (word.size >= prefix && !strncasecmp(word.data, MOE_DIGEST_PREFIX, prefix)) {
        moe_skip(&word, prefix);
        return read_digest(word, digest, err);
    }

    /* Either could be meant as a part of the secret, or not. */
    if (word.data[0] == '"' || word.data[0] == '\'' || word.data[word.size - 1] == ';')
        return moe_fail(err, MOE_E_INVALID,
                        "a secret is written without quotes and without a semicolon after it");
    if (word.size > MAX_SECRET)
        return moe_fail(err, MOE_E_INVALID, "the secret is longer than %d characters", MAX_SECRET);
    for (size_t i = 0; i < word.size; i++)
        if ((unsigned char)word.data[i] < '!' || (unsigned char)word.data[i] > '~')
            return moe_fail(err, MOE_E_INVALID,
                            "the secret has a character that is not printable ASCII");
    return SHA256((const unsigned char *)word.data, word.size, digest) ? 0 : moe_fail_memory(err);
}

static int twice(const char *option, moe_error *err)
{
    return moe_fail(err, MOE_E_INVALID, "%s is given twice", option);
}

static int read_weight(moe_str value, moe_api_key *key, moe_error *err)
{
    uint64_t weight;
    if (key->weight)
        return twice("weight=", err);
    if (!moe_take_number(&value, MOE_MAX_WEIGHT, &weight) || !weight || value.size)
        return moe_fail(err, MOE_E_INVALID, "weight= takes a whole number from 1 to %d",
                        MOE_MAX_WEIGHT);
    key->weight = (uint32_t)weight;
    return 0;
}

static int read_models(moe_str value, moe_api_key *key, moe_error *err)
{
    if (key->models)
        return twice("models=", err);
    if (!value.size || value.data[0] == ',' || value.data[value.size - 1] == ',' ||
        moe_str_holds(value, ",,"))
        return moe_fail(err, MOE_E_INVALID, "models= takes ids with commas and no spaces between");
    key->models = calloc(value.size + 2, 1);
    if (!key->models)
        return moe_fail_memory(err);
    for (size_t i = 0; i < value.size; i++)
        if (value.data[i] != ',')
            key->models[i] = value.data[i];
    return 0;
}

static int read_cache(moe_str value, moe_api_key *key, moe_error *err)
{
    if (key->cache[0])
        return twice("cache=", err);
    return read_name(value, key->cache) ? 0
                                        : moe_fail(err, MOE_E_INVALID, "cache= takes " NAME_FORM);
}

static int read_option(moe_str word, size_t position, moe_api_key *key, moe_error *err)
{
    if (moe_is_limit(word))
        return moe_quota_set(&key->quota, word.data, word.size, err);
    if (moe_take(&word, "weight="))
        return read_weight(word, key, err);
    if (moe_take(&word, "models="))
        return read_models(word, key, err);
    if (moe_take(&word, "cache="))
        return read_cache(word, key, err);
    if (!moe_str_is(word, "admin"))
        return moe_fail(err, MOE_E_INVALID,
                        "word %zu is none of requests=, tokens=, concurrent=, delay=, weight=, "
                        "models=, cache= and admin",
                        position);
    if (key->admin)
        return twice("admin", err);
    key->admin = true;
    return 0;
}

int moe_keyring_read_line(moe_str line, moe_keyring_entry *entry, moe_error *err)
{
    *entry = (moe_keyring_entry){0};
    if (memchr(line.data, 0, line.size))
        return moe_fail(err, MOE_E_INVALID, "the line has a NUL byte; save the file as UTF-8");

    moe_api_key *key = &entry->key;
    moe_str word = take_word(&line);
    if (!word.size)
        return 0;
    if (!read_name(word, key->name))
        return moe_fail(err, MOE_E_INVALID, "a key's name is " NAME_FORM);
    if (read_secret(take_word(&line), entry->digest, err))
        return -1;
    memcpy(&key->fingerprint, entry->digest, sizeof(key->fingerprint));

    for (size_t position = 3; (word = take_word(&line)).size; position++) {
        if (read_option(word, position, key, err)) {
            free(key->models);
            return -1;
        }
    }
    if (!key->weight)
        key->weight = 1;
    return 1;
}
