/* Read-only, shared mappings of the files of a model. */
#ifndef MOE_FILES_MAPPING_H
#define MOE_FILES_MAPPING_H

#include "engine/base/buf.h"

/*
 * Refuses all but a regular file, without blocking on a FIFO, and refuses a Git LFS pointer.
 * An empty file gives a zeroed mapping. The error does not name the file.
 */
int moe_map_file(moe_mapping *mapping, const char *path, moe_error *err);
void moe_unmap_file(moe_mapping *mapping);

/* Puts the path before the error, and masks any control character that the file put into it. */
int moe_fail_in_file(moe_error *err, const char *path);

#endif
