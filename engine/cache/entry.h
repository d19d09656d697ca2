/* The name and the header of an entry's file, as docs/cache-files.md lays them out. No I/O. */
#ifndef MOE_CACHE_ENTRY_H
#define MOE_CACHE_ENTRY_H

#include "engine/cache/archive.h"
#include "engine/cache/entry_checksum.h"

#define MOE_ENTRY_MAX_HEADER (104 + MOE_PARCEL_PAGES * sizeof(moe_digest))
#define MOE_DISK_BLOCK 4096

/* What all the entries of an archive have in common. */
typedef struct moe_entry_format {
    moe_digest identity;
    size_t page_bytes, snapshot_bytes;
    moe_summer *summer;
} moe_entry_format;

/* A key stands for all those before it, so these two tell entries apart. */
typedef struct moe_entry_id {
    moe_digest last_key;
    int count;
} moe_entry_id;

typedef struct moe_entry_name {
    char text[56];
} moe_entry_name;

typedef enum {
    MOE_NAME_OTHER,
    MOE_NAME_ENTRY,
    MOE_NAME_TEMPORARY,
} moe_name_kind;

moe_entry_id moe_entry_id_of(const moe_parcel *entry);
moe_entry_name moe_entry_name_of(const moe_entry_id *id);
moe_entry_name moe_entry_temporary_name(const moe_entry_id *id, uint32_t process);
moe_name_kind moe_entry_parse_name(const char *name, moe_entry_id *id);

bool moe_entry_in_range(const moe_entry_format *format, const moe_parcel *entry);
size_t moe_entry_header_bytes(int count);
size_t moe_entry_data_bytes(const moe_entry_format *format, const moe_parcel *entry);
uint64_t moe_entry_disk_bytes(const moe_entry_format *format, const moe_parcel *entry);

/* Returns the size of the header. */
size_t moe_entry_encode(const moe_entry_format *format, const moe_parcel *entry,
                        uint8_t header[MOE_ENTRY_MAX_HEADER]);

/*
 * Reads the first `size` bytes of the file with this id and size into all of `entry` but its data.
 * Returns NULL, or why the file is of no use.
 */
const char *moe_entry_decode(const moe_entry_format *format, const moe_entry_id *id,
                             uint64_t file_size, const uint8_t *header, size_t size,
                             moe_parcel *entry);

/* For a header that was decoded into `entry`. */
bool moe_entry_data_intact(const moe_entry_format *format, const uint8_t *header,
                           const moe_parcel *entry);

#endif
