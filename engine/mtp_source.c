#include "engine/mtp_source.h"

#include <ctype.h>
#include <dirent.h>
#include <stdio.h>
#include <string.h>
#include <strings.h>

#include "engine/base/error.h"
#include "engine/base/numbers.h"
#include "engine/files/mapping.h"

#define PREFIX "mtp-"
#define ENDING ".gguf"

static size_t common_start(const char *a, const char *b)
{
    size_t size = 0;
    while (a[size] && tolower((unsigned char)a[size]) == tolower((unsigned char)b[size]))
        size++;
    return size;
}

/* How much of the model's name a file of an MTP block repeats. It needs the whole first word. */
static size_t likeness(const char *name, const char *model)
{
    const size_t size = strlen(name), ending = strlen(ENDING);
    if (strncasecmp(name, PREFIX, strlen(PREFIX)) != 0 || size < ending ||
        strcasecmp(name + size - ending, ENDING) != 0)
        return 0;
    const char *dot = strrchr(model, '.');
    const size_t stem = dot ? (size_t)(dot - model) : strlen(model), word = strcspn(model, "-_");
    const size_t common = common_start(name + strlen(PREFIX), model);
    return common >= moe_least_size(word, stem) ? common : 0;
}

static bool find_beside(const char *model_path, char found[PATH_MAX])
{
    const char *slash = strrchr(model_path, '/'), *model = slash ? slash + 1 : model_path;
    const int folder = (int)(model - model_path);
    snprintf(found, PATH_MAX, "%.*s.", folder, model_path);
    DIR *dir = opendir(found);
    if (!dir)
        return false;
    size_t best = 0;
    for (const struct dirent *entry; (entry = readdir(dir));) {
        const size_t alike = likeness(entry->d_name, model);
        if (alike > best || (alike && alike == best && strcmp(entry->d_name, found + folder) < 0)) {
            snprintf(found, PATH_MAX, "%.*s%s", folder, model_path, entry->d_name);
            best = alike;
        }
    }
    closedir(dir);
    return best > 0;
}

static int open_file(moe_mtp_source *source, const char *path, const moe_weights *trunk,
                     moe_error *err)
{
    source->file = moe_checkpoint_open(path, err);
    if (!source->file || !(source->weights = moe_weights_bind_mtp(trunk, source->file, err)))
        return -1;
    return 0;
}

/* Finding none is no failure. */
static int find_block(moe_mtp_source *source, const moe_checkpoint *checkpoint,
                      const moe_weights *trunk, const char *named, moe_error *err)
{
    char path[PATH_MAX];
    if (named[0])
        return open_file(source, named, trunk, err);
    if (moe_checkpoint_has_mtp(checkpoint))
        return (source->weights = moe_weights_bind_mtp(trunk, checkpoint, err)) ? 0 : -1;
    if (moe_checkpoint_format(checkpoint) == MOE_FORMAT_GGUF &&
        moe_checkpoint_architecture(checkpoint)->hybrid &&
        find_beside(moe_checkpoint_path(checkpoint), path))
        return open_file(source, path, trunk, err);
    return 0;
}

int moe_mtp_open(moe_mtp_source *source, const moe_checkpoint *checkpoint, const moe_weights *trunk,
                 const moe_settings *settings, moe_error *err)
{
    const bool required = settings->speculate == MOE_SPECULATE_MTP || settings->mtp_path[0];
    if (!required && settings->speculate != MOE_SPECULATE_AUTO)
        return 0;
    moe_error why;
    if (find_block(source, checkpoint, trunk, settings->mtp_path, &why) < 0) {
        moe_mtp_close(source);
        snprintf(source->fault, sizeof(source->fault), "%s", why.message);
    } else if (!source->weights) {
        moe_fail(&why, MOE_E_INVALID,
                 "it has no MTP block, and no mtp-*.gguf with its name lies beside it; name one "
                 "with file=PATH");
        moe_fail_in_file(&why, moe_checkpoint_path(checkpoint));
    }
    if (source->weights || !required)
        return 0;
    *err = why;
    return moe_fail_within(err, "speculate");
}

void moe_mtp_close(moe_mtp_source *source)
{
    moe_weights_free(source->weights);
    moe_checkpoint_close(source->file);
    source->weights = NULL;
    source->file = NULL;
}
