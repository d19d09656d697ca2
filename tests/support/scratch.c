#include "tests/support/scratch.h"

#include <ftw.h>
#include <stdio.h>
#include <stdlib.h>

bool make_scratch(char path[static SCRATCH_PATH_SIZE])
{
    const char *temporary = getenv("TMPDIR");
    snprintf(path, SCRATCH_PATH_SIZE, "%s/moe-test-XXXXXX", temporary ? temporary : "/tmp");
    return mkdtemp(path);
}

static int remove_one(const char *path, const struct stat *status, int kind, struct FTW *at)
{
    (void)status, (void)kind, (void)at;
    return remove(path);
}

int remove_tree(const char *path)
{
    return nftw(path, remove_one, 8, FTW_DEPTH | FTW_PHYS);
}
