/*
 * A cache entry's file, after a byte of flags. With the first flag its checksums are put right, as
 * no mutation would. One that is accepted is exactly what the writer makes of it, under a valid
 * name.
 */
#include <stdlib.h>

#include "engine/cache/entry.h"
#include "tests/fuzz/fuzz.h"

#define AT_COUNT 48
#define AT_DATA_SUM 72

static void put_sum(const moe_entry_format *format, uint8_t *at, const uint8_t *of, size_t size)
{
    const moe_digest sum = moe_checksum(format->summer, of, size);
    memcpy(at, &sum, sizeof(sum));
}

/* Returns the id that the file claims. */
static moe_entry_id prepare(const moe_entry_format *format, uint8_t *file, size_t size, bool seal)
{
    moe_entry_id id = {.count = size > AT_COUNT + 1 ? file[AT_COUNT] | file[AT_COUNT + 1] << 8 : 0};
    const size_t header = moe_entry_header_bytes(id.count), summed = header - sizeof(moe_digest);
    if (size < header)
        return id;
    memcpy(&id.last_key, file + summed - sizeof(moe_digest), sizeof(moe_digest));
    if (seal) {
        put_sum(format, file + AT_DATA_SUM, file + header, size - header);
        put_sum(format, file + summed, file, summed);
    }
    return id;
}

static void check_name(moe_str text)
{
    char *name = strndup(text.data, text.size);
    moe_entry_id id;
    if (moe_entry_parse_name(name, &id) == MOE_NAME_ENTRY)
        REQUIRE(!strcmp(moe_entry_name_of(&id).text, name));
    free(name);
}

static void check_accepted(const moe_entry_format *format, const moe_parcel *entry,
                           const uint8_t *file, size_t size)
{
    uint8_t header[MOE_ENTRY_MAX_HEADER];
    const size_t written = moe_entry_encode(format, entry, header);
    REQUIRE(written + moe_entry_data_bytes(format, entry) == size);
    REQUIRE(!memcmp(header, file, written));

    const moe_entry_id id = moe_entry_id_of(entry);
    moe_entry_id named;
    REQUIRE(moe_entry_parse_name(moe_entry_name_of(&id).text, &named) == MOE_NAME_ENTRY);
    REQUIRE(named.count == id.count && moe_digests_equal(&named.last_key, &id.last_key));
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static moe_entry_format format = {.page_bytes = 4, .snapshot_bytes = 9};
    if (!format.summer)
        format.summer = moe_summer_new();

    moe_str rest = {(const char *)data, size};
    const bool seal = fuzz_take_byte(&rest) & 1;
    check_name(rest);

    uint8_t *file = (uint8_t *)fuzz_copy(rest);
    const moe_entry_id id = prepare(&format, file, rest.size, seal);
    moe_parcel entry;
    if (!moe_entry_decode(&format, &id, rest.size, file, rest.size, &entry)) {
        entry.data = file + moe_entry_header_bytes(entry.count);
        if (moe_entry_data_intact(&format, file, &entry)) {
            fuzz_accepted++;
            check_accepted(&format, &entry, file, rest.size);
        }
    }
    free(file);
    return 0;
}
