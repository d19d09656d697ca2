/* Folders under $TMPDIR that last for one test. */
#ifndef TESTS_SUPPORT_SCRATCH_H
#define TESTS_SUPPORT_SCRATCH_H

#include <stdbool.h>

#define SCRATCH_PATH_SIZE 256

bool make_scratch(char path[static SCRATCH_PATH_SIZE]);

/* Follows no link. Returns 0 or -1. */
int remove_tree(const char *path);

#endif
