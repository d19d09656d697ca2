#include "engine/identity.h"

#include <inttypes.h>
#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

#define SAMPLES 32
#define SAMPLE_BYTES 4096

static void add_text(moe_digest *digest, const char *text)
{
    *digest = moe_digest_after(digest, text, strlen(text));
}

/* Reading all of it would take minutes. Its time tells an edit, and the samples its like. */
static void add_file(moe_digest *digest, int file)
{
    struct stat status = {0};
    char text[96];
    fstat(file, &status);
    snprintf(text, sizeof(text), "%" PRId64 " %" PRId64 ".%09ld", (int64_t)status.st_size,
             (int64_t)status.st_mtim.tv_sec, status.st_mtim.tv_nsec);
    add_text(digest, text);
    for (int i = 0; i < SAMPLES; i++) {
        uint8_t sample[SAMPLE_BYTES] = {0};
        (void)!pread(file, sample, sizeof(sample), status.st_size / SAMPLES * i);
        *digest = moe_digest_after(digest, sample, sizeof(sample));
    }
}

static void add_files(moe_digest *digest, const moe_checkpoint *checkpoint)
{
    int files;
    moe_checkpoint_mappings(checkpoint, &files);
    for (int i = 0; i < files; i++)
        add_file(digest, moe_checkpoint_descriptor(checkpoint, i));
}

moe_digest moe_model_identity(const moe_model *model)
{
    const moe_shape *shape = &model->weights->shape;
    moe_digest digest = {0};
    char text[256];
    snprintf(text, sizeof(text), "%s %s %s %d %d %d %d %d %d %d %a", shape->architecture,
             moe_types[model->plan.key_type].name, moe_types[model->plan.value_type].name,
             shape->layers, shape->heads, shape->kv_heads, shape->rotary, shape->value_heads,
             shape->experts_used, shape->renormalize, (double)shape->eps);
    add_text(&digest, text);
    digest = moe_digest_after(&digest, model->weights->frequencies,
                              (size_t)shape->rotary / 2 * sizeof(float));
    if (model->weights->turn_scale != 1)
        digest = moe_digest_after(&digest, &model->weights->turn_scale, sizeof(float));
    add_files(&digest, model->checkpoint);
    if (model->plan.quotas.speculation.mtp)
        add_text(&digest, "mtp");
    if (moe_model_mtp_file(model))
        add_files(&digest, model->mtp.file);
    return digest;
}

moe_digest moe_tower_identity(const moe_model *model)
{
    const moe_tower_input *input = &model->vision.tower->input;
    moe_digest digest = {0};
    digest = moe_digest_after(&digest, input->mean, sizeof(input->mean));
    digest = moe_digest_after(&digest, input->deviation, sizeof(input->deviation));
    add_files(&digest, model->vision.file ? model->vision.file : model->checkpoint);
    return digest;
}
