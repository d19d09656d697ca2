#include "engine/cache/entry.h"

#include <stdio.h>
#include <stdlib.h>

#include "engine/base/numbers.h"
#include "kernels/backend.h"

#define MAGIC "MOECACHE"
#define VERSION 1

/* Part of the format: with less, entries that users have would not fit a parcel. */
#define LEAST_PARCEL_BYTES ((size_t)32 << 20)

enum {
    AT_VERSION = 8,
    AT_KIND = 12,
    AT_IDENTITY = 16,
    AT_PAGE_BYTES = 32,
    AT_SNAPSHOT_BYTES = 40,
    AT_COUNT = 48,
    AT_TAIL = 52,
    AT_PARENT = 56,
    AT_DATA_SUM = 72,
    AT_KEYS = 88,
};

enum {
    KIND_PAGES,
    KIND_SNAPSHOT,
};

#define HEX_DIGITS "0123456789abcdef"
#define KEY_DIGITS (2 * sizeof(moe_digest))
#define STEM_LENGTH (KEY_DIGITS + 4)

int moe_parcel_pages(size_t page_bytes, size_t snapshot_bytes)
{
    const size_t room = moe_most_size(snapshot_bytes, LEAST_PARCEL_BYTES);
    if (page_bytes <= room / MOE_PARCEL_PAGES)
        return MOE_PARCEL_PAGES;
    return page_bytes < room ? (int)(room / page_bytes) : 1;
}

moe_entry_id moe_entry_id_of(const moe_parcel *entry)
{
    return (moe_entry_id){entry->keys[entry->count - 1], entry->count};
}

static moe_entry_name name_ending(const moe_entry_id *id, const char *ending)
{
    moe_entry_name name;
    for (size_t i = 0; i < sizeof(moe_digest); i++) {
        name.text[2 * i] = HEX_DIGITS[id->last_key.bytes[i] >> 4];
        name.text[2 * i + 1] = HEX_DIGITS[id->last_key.bytes[i] & 15];
    }
    snprintf(name.text + KEY_DIGITS, sizeof(name.text) - KEY_DIGITS, "-%03u%s",
             (unsigned)id->count % 1000, ending);
    return name;
}

moe_entry_name moe_entry_name_of(const moe_entry_id *id)
{
    return name_ending(id, ".moe");
}

moe_entry_name moe_entry_temporary_name(const moe_entry_id *id, uint32_t process)
{
    char ending[16];
    snprintf(ending, sizeof(ending), ".%08x.tmp", process);
    return name_ending(id, ending);
}

moe_name_kind moe_entry_parse_name(const char *name, moe_entry_id *id)
{
    if (strspn(name, HEX_DIGITS) != KEY_DIGITS || name[KEY_DIGITS] != '-' ||
        strspn(name + KEY_DIGITS + 1, "0123456789") != 3 || name[STEM_LENGTH] != '.')
        return MOE_NAME_OTHER;

    for (size_t i = 0; i < sizeof(moe_digest); i++)
        id->last_key.bytes[i] = strtoul((char[]){name[2 * i], name[2 * i + 1], 0}, NULL, 16);
    id->count = (int)strtol(name + KEY_DIGITS + 1, NULL, 10);

    const char *ending = name + STEM_LENGTH + 1;
    if (!strcmp(ending, "moe"))
        return MOE_NAME_ENTRY;
    if (strspn(ending, HEX_DIGITS) == 8 && !strcmp(ending + 8, ".tmp"))
        return MOE_NAME_TEMPORARY;
    return MOE_NAME_OTHER;
}

bool moe_entry_in_range(const moe_entry_format *format, const moe_parcel *entry)
{
    if (entry->is_snapshot)
        return entry->count == 1 && entry->tail >= 0 && entry->tail < MOE_PAGE_TOKENS;
    return entry->count >= 1 &&
           entry->count <= moe_parcel_pages(format->page_bytes, format->snapshot_bytes);
}

static size_t at_header_sum(size_t count)
{
    return AT_KEYS + count * sizeof(moe_digest);
}

size_t moe_entry_header_bytes(int count)
{
    return at_header_sum(count) + sizeof(moe_digest);
}

size_t moe_entry_data_bytes(const moe_entry_format *format, const moe_parcel *entry)
{
    return entry->is_snapshot ? format->snapshot_bytes : entry->count * format->page_bytes;
}

static uint64_t file_bytes(const moe_entry_format *format, const moe_parcel *entry)
{
    return moe_entry_header_bytes(entry->count) + moe_entry_data_bytes(format, entry);
}

uint64_t moe_entry_disk_bytes(const moe_entry_format *format, const moe_parcel *entry)
{
    return (file_bytes(format, entry) + MOE_DISK_BLOCK - 1) / MOE_DISK_BLOCK * MOE_DISK_BLOCK;
}

static void put_number(uint8_t *at, int bytes, uint64_t number)
{
    for (int i = 0; i < bytes; i++)
        at[i] = (uint8_t)(number >> 8 * i);
}

static uint64_t number_at(const uint8_t *at, int bytes)
{
    uint64_t number = 0;
    for (int i = 0; i < bytes; i++)
        number |= (uint64_t)at[i] << 8 * i;
    return number;
}

static void put_digest(uint8_t *at, moe_digest digest)
{
    memcpy(at, &digest, sizeof(digest));
}

static bool digest_is(const uint8_t *at, moe_digest digest)
{
    return memcmp(at, &digest, sizeof(digest)) == 0;
}

static moe_digest data_sum(const moe_entry_format *format, const moe_parcel *entry)
{
    return moe_checksum(format->summer, entry->data, moe_entry_data_bytes(format, entry));
}

size_t moe_entry_encode(const moe_entry_format *format, const moe_parcel *entry,
                        uint8_t header[MOE_ENTRY_MAX_HEADER])
{
    const size_t summed = at_header_sum(entry->count);
    memcpy(header, MAGIC, AT_VERSION);
    put_number(header + AT_VERSION, 4, VERSION);
    put_number(header + AT_KIND, 4, entry->is_snapshot ? KIND_SNAPSHOT : KIND_PAGES);
    put_digest(header + AT_IDENTITY, format->identity);
    put_number(header + AT_PAGE_BYTES, 8, format->page_bytes);
    put_number(header + AT_SNAPSHOT_BYTES, 8, format->snapshot_bytes);
    put_number(header + AT_COUNT, 4, entry->count);
    put_number(header + AT_TAIL, 4, entry->is_snapshot ? entry->tail : 0);
    put_digest(header + AT_PARENT, entry->parent);
    put_digest(header + AT_DATA_SUM, data_sum(format, entry));
    memcpy(header + AT_KEYS, entry->keys, summed - AT_KEYS);
    put_digest(header + summed, moe_checksum(format->summer, header, summed));
    return moe_entry_header_bytes(entry->count);
}

/* The version comes first, since another may have its checksum elsewhere. */
static const char *check_header(const moe_entry_format *format, const uint8_t *header, size_t size)
{
    if (size < AT_KIND)
        return "it is cut short";
    if (memcmp(header, MAGIC, AT_VERSION) != 0)
        return "it is not an entry";
    if (number_at(header + AT_VERSION, 4) != VERSION)
        return "it has another format version";
    if (size < AT_KEYS)
        return "it is cut short";

    const uint64_t count = number_at(header + AT_COUNT, 4);
    if (count > MOE_PARCEL_PAGES)
        return "its header is damaged";
    if (size < moe_entry_header_bytes((int)count))
        return "it is cut short";
    const size_t summed = at_header_sum(count);
    if (!digest_is(header + summed, moe_checksum(format->summer, header, summed)))
        return "its header is damaged";

    if (!digest_is(header + AT_IDENTITY, format->identity) ||
        number_at(header + AT_PAGE_BYTES, 8) != format->page_bytes ||
        number_at(header + AT_SNAPSHOT_BYTES, 8) != format->snapshot_bytes)
        return "it is of another model or KV type";
    return NULL;
}

const char *moe_entry_decode(const moe_entry_format *format, const moe_entry_id *id,
                             uint64_t file_size, const uint8_t *header, size_t size,
                             moe_parcel *entry)
{
    const char *fault = check_header(format, header, size);
    if (fault)
        return fault;

    const uint64_t kind = number_at(header + AT_KIND, 4), tail = number_at(header + AT_TAIL, 4);
    entry->is_snapshot = kind == KIND_SNAPSHOT;
    entry->tail = tail < MOE_PAGE_TOKENS ? (int)tail : -1;
    entry->count = (int)number_at(header + AT_COUNT, 4);
    if (!moe_entry_in_range(format, entry) || (!entry->is_snapshot && (kind != KIND_PAGES || tail)))
        return "its header is damaged";
    memcpy(&entry->parent, header + AT_PARENT, sizeof(moe_digest));
    memcpy(entry->keys, header + AT_KEYS, entry->count * sizeof(moe_digest));

    if (entry->count != id->count || !moe_digests_equal(&entry->keys[id->count - 1], &id->last_key))
        return "it has another entry's name";
    if (file_size != file_bytes(format, entry))
        return file_size < file_bytes(format, entry) ? "it is cut short" : "it is too long";
    return NULL;
}

bool moe_entry_data_intact(const moe_entry_format *format, const uint8_t *header,
                           const moe_parcel *entry)
{
    return digest_is(header + AT_DATA_SUM, data_sum(format, entry));
}
