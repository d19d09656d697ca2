/* A whole keys file: its encoding, its lines, duplicates, and finding a secret's key. */
#include <openssl/crypto.h>
#include <openssl/rand.h>
#include <stdio.h>
#include <stdlib.h>
#include <utf8proc.h>

#include "engine/base/numbers.h"
#include "engine/keys/line.h"
#include "engine/keys/words.h"

struct moe_keyring {
    moe_keyring_entry *entries;
    size_t count, capacity;
};

/* Writes at most 3 bytes for each 2, and 1 more. What is broken becomes a NUL: a bad line. */
static size_t from_utf16(moe_str text, bool big_endian, char *out)
{
    const unsigned char *bytes = (const unsigned char *)text.data;
    size_t size = 0;
    int32_t lead = 0;
    for (size_t i = 0; i + 1 < text.size; i += 2) {
        int32_t c = bytes[i + !big_endian] << 8 | bytes[i + big_endian];
        const bool leads = (c & 0xFC00) == 0xD800, trails = (c & 0xFC00) == 0xDC00;
        if (trails)
            c = lead ? 0x10000 + ((lead & 0x3FF) << 10 | (c & 0x3FF)) : 0;
        else if (lead)
            out[size++] = 0;
        lead = leads ? c : 0;
        if (!leads)
            size += (size_t)utf8proc_encode_char(c, (utf8proc_uint8_t *)out + size);
    }
    if (lead || text.size % 2)
        out[size++] = 0;
    return size;
}

static moe_str take_line(moe_str *text)
{
    moe_str line = {text->data, 0};
    for (; text->size; moe_skip(text, 1), line.size++)
        if (moe_take(text, "\r\n") || moe_take(text, "\n") || moe_take(text, "\r"))
            break;
    return line;
}

static bool make_room(moe_keyring *keys)
{
    if (keys->count < keys->capacity)
        return true;
    const size_t capacity = keys->capacity ? 2 * keys->capacity : 16;
    moe_keyring_entry *entries = reallocarray(keys->entries, capacity, sizeof(*entries));
    if (!entries)
        return false;
    keys->entries = entries;
    keys->capacity = capacity;
    return true;
}

static int read_lines(moe_keyring *keys, moe_str text, size_t *line, moe_error *err)
{
    for (size_t number = 1; text.size; number++) {
        if (!make_room(keys))
            return moe_fail_memory(err);
        const int found = moe_keyring_read_line(take_line(&text), &keys->entries[keys->count], err);
        if (found < 0) {
            *line = number;
            return -1;
        }
        if (found)
            keys->entries[keys->count++].key.line = number;
    }
    return 0;
}

static int read_text(moe_keyring *keys, moe_str text, size_t *line, moe_error *err)
{
    const bool big_endian = moe_take(&text, "\xFE\xFF");
    if (!big_endian && !moe_take(&text, "\xFF\xFE"))
        return read_lines(keys, text, line, err);

    const size_t room = text.size / 2 * 3 + 1;
    char *utf8 = OPENSSL_malloc(room);
    if (!utf8)
        return moe_fail_memory(err);
    const int result =
        read_lines(keys, (moe_str){utf8, from_utf16(text, big_endian, utf8)}, line, err);
    OPENSSL_clear_free(utf8, room);
    return result;
}

typedef struct {
    const char *what;
    int (*compare)(const moe_keyring_entry *a, const moe_keyring_entry *b);
} unique_part;

static int compare_names(const moe_keyring_entry *a, const moe_keyring_entry *b)
{
    return strcmp(a->key.name, b->key.name);
}

static int compare_digests(const moe_keyring_entry *a, const moe_keyring_entry *b)
{
    return memcmp(a->digest, b->digest, sizeof(a->digest));
}

static int by_line(const void *a, const void *b)
{
    const size_t first = ((const moe_keyring_entry *)a)->key.line;
    const size_t second = ((const moe_keyring_entry *)b)->key.line;
    return (first > second) - (first < second);
}

static int by_part_and_line(const void *a, const void *b, void *part)
{
    const int order = ((const unique_part *)part)->compare(a, b);
    return order ? order : by_line(a, b);
}

/* Reports the first line that repeats an earlier one. */
static int check_unique(moe_keyring *keys, size_t *line, moe_error *err)
{
    unique_part parts[] = {{"name", compare_names}, {"secret", compare_digests}};
    moe_keyring_entry *entries = keys->entries;
    if (keys->count < 2)
        return 0;
    for (int p = 0; p < MOE_COUNT(parts); p++) {
        qsort_r(entries, keys->count, sizeof(*entries), by_part_and_line, &parts[p]);
        for (size_t i = 1; i < keys->count; i++) {
            if (parts[p].compare(&entries[i - 1], &entries[i]) ||
                (*line && *line <= entries[i].key.line))
                continue;
            *line = entries[i].key.line;
            moe_fail(err, MOE_E_INVALID, "duplicate key: line %zu has the same %s",
                     entries[i - 1].key.line, parts[p].what);
        }
    }
    qsort(entries, keys->count, sizeof(*entries), by_line);
    return *line ? -1 : 0;
}

moe_keyring *moe_keyring_parse(const char *text, size_t size, size_t *line, moe_error *err)
{
    *line = 0;
    moe_keyring *keys = calloc(1, sizeof(*keys));
    if (!keys) {
        moe_fail_memory(err);
        return NULL;
    }
    if (read_text(keys, (moe_str){text, size}, line, err) || check_unique(keys, line, err)) {
        moe_keyring_free(keys);
        return NULL;
    }
    return keys;
}

void moe_keyring_free(moe_keyring *keys)
{
    if (!keys)
        return;
    for (size_t i = 0; i < keys->count; i++)
        free(keys->entries[i].key.models);
    free(keys->entries);
    free(keys);
}

size_t moe_keyring_count(const moe_keyring *keys)
{
    return keys->count;
}

const moe_api_key *moe_keyring_at(const moe_keyring *keys, size_t index)
{
    return &keys->entries[index].key;
}

const moe_api_key *moe_keyring_find(const moe_keyring *keys, const char *secret, size_t size)
{
    unsigned char digest[SHA256_DIGEST_LENGTH];
    if (!size || !SHA256((const unsigned char *)secret, size, digest))
        return NULL;

    /* Every entry is compared in full. At most one matches. */
    size_t match = 0;
    for (size_t i = 0; i < keys->count; i++)
        match |= (i + 1) * !CRYPTO_memcmp(keys->entries[i].digest, digest, sizeof(digest));
    return match ? &keys->entries[match - 1].key : NULL;
}

static void write_hex(char *out, const char *prefix, const unsigned char *bytes, size_t count)
{
    out = stpcpy(out, prefix);
    for (size_t i = 0; i < count; i++)
        snprintf(out + 2 * i, 3, "%02x", bytes[i]);
}

int moe_api_key_generate(char secret[MOE_SECRET_SIZE], char entry[MOE_ENTRY_SIZE], moe_error *err)
{
    unsigned char random[20], digest[SHA256_DIGEST_LENGTH];
    if (RAND_priv_bytes(random, sizeof(random)) != 1)
        return moe_fail(err, MOE_E_SYSTEM, "the system gives no random bytes");
    write_hex(secret, "sk-moe-", random, sizeof(random));
    if (!SHA256((const unsigned char *)secret, strlen(secret), digest))
        return moe_fail_memory(err);
    write_hex(entry, MOE_DIGEST_PREFIX, digest, sizeof(digest));
    return 0;
}
