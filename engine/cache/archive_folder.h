/* An archive's private folder, and whole files in it. Functions return 0 or an errno. */
#ifndef MOE_CACHE_ARCHIVE_FOLDER_H
#define MOE_CACHE_ARCHIVE_FOLDER_H

#include <limits.h>

#include "engine/cache/entry.h"

typedef struct moe_folder {
    char path[PATH_MAX];
    size_t parent_length;
    int fd; /* -1 while there is none */
} moe_folder;

/* These two return -1 and fill `err`. The second opens the folder anew if it was taken away. */
int moe_folder_open(moe_folder *folder, const char *parent, const char *name, moe_error *err);
int moe_folder_restore(moe_folder *folder, bool *replaced, moe_error *err);
void moe_folder_close(moe_folder *folder);

/* Goes on while `visit` returns true, and returns ECANCELED otherwise. */
int moe_folder_list(const moe_folder *folder, bool (*visit)(void *context, const char *name),
                    void *context);

/* The bytes that are free beyond a reserve for others; negative once that is used. */
int64_t moe_folder_spare(const moe_folder *folder);

/* The time of last use, in nanoseconds since 1970. */
int moe_folder_date(const moe_folder *folder, const char *name, int64_t *used);
int moe_folder_set_date(const moe_folder *folder, const moe_entry_id *id, int64_t used);

int moe_folder_remove(const moe_folder *folder, const char *name);

/* Leaves the whole entry or nothing. */
int moe_folder_write(const moe_folder *folder, const moe_entry_format *format,
                     const moe_parcel *entry, int64_t used);

/*
 * Reads an entry, with its data unless `entry->data` is NULL. `fault` is set when the file itself
 * is to blame, and should go.
 */
int moe_folder_read(const moe_folder *folder, const moe_entry_format *format,
                    const moe_entry_id *id, moe_parcel *entry, const char **fault);

#endif
