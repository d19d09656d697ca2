#include "engine/model.h"

#include <stdlib.h>
#include <time.h>

#include "engine/files/mapping.h"
#include "engine/populate.h"

#define MAX_TEMPLATE_BYTES (4 << 20)

/* The text is copied, so that the file may be edited while the model is served. */
static int read_template(moe_buf *text, const char *path, moe_error *err)
{
    moe_mapping file;
    if (moe_map_file(&file, path, err) < 0)
        return -1;
    const bool too_large = file.size > MAX_TEMPLATE_BYTES;
    if (!too_large)
        moe_buf_add(text, file.data, file.size);
    moe_unmap_file(&file);
    if (too_large)
        return moe_fail(err, MOE_E_INVALID, "a template may have at most %d MiB",
                        MAX_TEMPLATE_BYTES >> 20);
    if (text->failed)
        return moe_fail_memory(err);
    moe_buf_drop_front(text, moe_bom_size(moe_buf_str(text)));
    return text->size ? 0 : moe_fail(err, MOE_E_INVALID, "the template is empty");
}

static int open_template(moe_model *model, const char *model_path, moe_error *err)
{
    const char *path = model->settings.template_path;
    moe_str source = moe_checkpoint_template(model->checkpoint);
    if (path[0]) {
        if (read_template(&model->template_text, path, err) < 0)
            return moe_fail_in_file(err, path);
        source = moe_buf_str(&model->template_text);
    }
    model->service.template_source = source;
    if (source.size == 0)
        return 0;

    model->template = moe_template_parse(source, err);
    if (model->template)
        return 0;
    if (!path[0])
        moe_fail_within(err, "its chat template, which \"template PATH\" can replace");
    return moe_fail_in_file(err, path[0] ? path : model_path);
}

static int open_tokenizer(moe_model *model, moe_error *err)
{
    const moe_vocab *vocab = moe_checkpoint_vocab(model->checkpoint);
    if (vocab->count > model->weights->shape.vocab)
        return moe_fail(err, MOE_E_INVALID, "the tokenizer has %d tokens, but the model only %d",
                        vocab->count, model->weights->shape.vocab);
    model->tokenizer = moe_tokenizer_new(vocab, err);
    if (model->tokenizer)
        model->signs = moe_signs_new(vocab, model->tokenizer, err);
    return model->signs ? 0 : -1;
}

static int open_parts(moe_model *model, const char *path, moe_error *err)
{
    model->checkpoint = moe_checkpoint_open(path, err);
    if (!model->checkpoint)
        return -1;
    model->weights = moe_weights_bind(model->checkpoint, err);
    if (!model->weights ||
        moe_mtp_open(&model->mtp, model->checkpoint, model->weights, &model->settings, err) < 0)
        return -1;
    if (open_tokenizer(model, err) < 0)
        return moe_fail_in_file(err, path);
    if (moe_tower_open(&model->vision, model->checkpoint, model->weights, model->tokenizer,
                       &model->settings.vision, err) < 0)
        return -1;
    return open_template(model, path, err);
}

static void describe(moe_model *model)
{
    moe_service *service = &model->service;
    const moe_advice advice = moe_checkpoint_advice(model->checkpoint);
    service->architecture = model->weights->shape.architecture;
    service->vocab = moe_checkpoint_vocab(model->checkpoint);
    service->tokenizer = model->tokenizer;
    service->signs = model->signs;
    service->template = model->template;
    service->habits = moe_find_habits(moe_service_format(service));
    service->sampling = moe_settings_sampling(&model->settings, &advice);
    service->reasoning = model->settings.reasoning;
    service->preserve_reasoning = model->settings.preserve_reasoning;
    service->thinking_budget = model->settings.thinking_budget;
    service->tool_grammar = model->settings.tool_grammar;
    service->opened = time(NULL);

    int count;
    const moe_mapping *mappings = moe_checkpoint_mappings(model->checkpoint, &count);
    for (int i = 0; i < count; i++)
        service->weight_bytes += mappings[i].size;
}

moe_model *moe_model_open(const char *path, const moe_settings *settings, moe_error *err)
{
    moe_model *model = calloc(1, sizeof(*model));
    if (!model) {
        moe_fail_memory(err);
        return NULL;
    }
    model->settings = *settings;
    model->library.descriptor = -1;
    if (open_parts(model, path, err) < 0) {
        moe_model_close(model);
        return NULL;
    }
    describe(model);
    return model;
}

int moe_model_check(const moe_model *model, moe_error *err)
{
    const moe_checkpoint *mtp_file = moe_model_mtp_file(model);
    if (mtp_file && moe_checkpoint_check(mtp_file, err) < 0)
        return -1;
    if (model->vision.file && moe_checkpoint_check(model->vision.file, err) < 0)
        return -1;
    return moe_checkpoint_check(model->checkpoint, err);
}

bool moe_model_same_files(const moe_model *a, const moe_model *b)
{
    return moe_checkpoint_same_files(a->checkpoint, b->checkpoint);
}

void moe_model_touch(const moe_model *model)
{
    for (int i = 0; i < model->residence.count; i++)
        moe_populate(model->residence.ranges[i].data, model->residence.ranges[i].size);
}

void moe_model_close(moe_model *model)
{
    if (!model)
        return;
    moe_template_free(model->template);
    moe_signs_free(model->signs);
    moe_tokenizer_free(model->tokenizer);
    moe_gallery_free(model->service.gallery);
    moe_tower_close(&model->vision);
    moe_mtp_close(&model->mtp);
    moe_weights_free(model->weights);
    moe_checkpoint_close(model->checkpoint);
    moe_library_close(&model->library);
    moe_residence_free(&model->residence);
    moe_buf_free(&model->template_text);
    free(model);
}
