/* Planning opened models: finds the machine and its cards, and keeps what the planner decides. */
#include <stdlib.h>
#include <string.h>

#include "engine/api/write.h"
#include "engine/identity.h"
#include "engine/plan/report.h"

static void find_cards(moe_model *const *models, int index, const moe_site *site)
{
    moe_model *model = models[index];
    const char *named = model->settings.gpu.backend;
    moe_library_open(&model->library, named[0] ? named : site->backend);
    for (int i = 0; i < index; i++)
        if (strcmp(models[i]->library.path, model->library.path) == 0) {
            model->cards = models[i]->cards;
            return;
        }
    moe_cards_find(&model->cards, &model->library, site, MOE_SURVEY_MS);
}

static int first_with_its_files(moe_model *const *models, int index)
{
    for (int i = 0; i < index; i++)
        if (moe_model_same_files(models[i], models[index]))
            return i;
    return index;
}

static int open_gallery(moe_model *model, moe_error *err)
{
    moe_gallery_free(model->service.gallery);
    model->service.gallery = NULL;
    if (model->plan.tower_place == MOE_NO_TOWER)
        return 0;
    const moe_tower_input *input = &model->vision.tower->input;
    const moe_sizing sizing = {MOE_MERGE * input->patch, input->least_pixels,
                               moe_image_budget(&model->plan)};
    const moe_digest tower = moe_tower_identity(model);
    model->service.gallery = moe_gallery_new(&sizing, &tower);
    return model->service.gallery ? 0 : moe_fail_memory(err);
}

static int keep_plan(moe_model *model, moe_error *err)
{
    model->service.context = model->plan.quotas.context;
    model->service.parallel = model->plan.quotas.parallel;
    if (open_gallery(model, err) < 0)
        return -1;
    return moe_residence_find(&model->residence, model->checkpoint, &model->plan, err);
}

int moe_plan_for(const moe_machine *machine, moe_model *const *models, int count, int *culprit,
                 moe_error *err)
{
    *culprit = 0;
    if (count == 0)
        return 0;
    moe_allotment **plans = calloc((size_t)count, sizeof(*plans));
    if (!plans)
        return moe_fail_memory(err);
    for (int i = 0; i < count; i++) {
        moe_model *model = models[i];
        model->plan = (moe_allotment){
            .settings = &model->settings,
            .weights = model->weights,
            .with_mtp = model->mtp.weights,
            .mtp_file = model->mtp.file ? moe_checkpoint_path(model->mtp.file) : NULL,
            .mtp_fault = model->mtp.fault,
            .tower = model->vision.tower,
            .tower_fault = model->vision.fault,
            .cards = moe_wants_cards(&model->settings) ? &model->cards : NULL,
            .files = first_with_its_files(models, i),
        };
        plans[i] = &model->plan;
    }

    int result = moe_allot(machine, plans, count, culprit, err);
    free(plans);
    for (int i = 0; result == 0 && i < count; i++) {
        *culprit = i;
        result = keep_plan(models[i], err);
    }
    return result;
}

void moe_survey_for(moe_model *const *models, int count, const moe_site *site)
{
    for (int i = 0; i < count; i++)
        if (moe_wants_cards(&models[i]->settings))
            find_cards(models, i, site);
}

int moe_plan(moe_model *const *models, int count, const moe_site *site, int *culprit,
             moe_error *err)
{
    moe_survey_for(models, count, site);
    const moe_machine machine = moe_machine_find();
    return moe_plan_for(&machine, models, count, culprit, err);
}

int moe_model_engines(const moe_model *model)
{
    return model->service.context ? model->plan.engine_count : 0;
}

void moe_model_describe(const moe_model *model, int engine, moe_line_sink log, void *context)
{
    moe_describe_plan(&model->plan, engine, log, context);
}

moe_text moe_write_model_plan(const moe_model *model)
{
    moe_buf out = {0};
    moe_write_plan(&out, &model->plan, NULL);
    return moe_take_text(&out);
}

int moe_model_cards(const moe_model *model, int engine)
{
    return model->plan.engines[engine].capacity.placement.gpu_count;
}

const char *moe_model_card(const moe_model *model, int engine, int card)
{
    return model->plan.engines[engine].leases[card].card->uuid;
}

const moe_mapping *moe_model_resident(const moe_model *model, int *count)
{
    *count = model->residence.count;
    return model->residence.ranges;
}

bool moe_model_wants_lock(const moe_model *model)
{
    return model->plan.lock;
}
