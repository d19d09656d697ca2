/* An opened model: its files, all that was built from their headers, and its plan. */
#ifndef MOE_MODEL_H
#define MOE_MODEL_H

#include "engine/api/service.h"
#include "engine/mtp_source.h"
#include "engine/residence.h"
#include "engine/tower_source.h"

struct moe_model {
    moe_service service; /* must be first: see moe_model_service() */
    moe_settings settings;
    moe_checkpoint *checkpoint;
    moe_weights *weights;
    moe_mtp_source mtp;
    moe_tower_source vision;
    moe_tokenizer *tokenizer;
    moe_signs *signs;
    moe_template *template;
    moe_buf template_text;
    moe_library_file library;
    moe_cards cards;
    moe_allotment plan;
    moe_residence_map residence;
};

/* Of a planned model: the MTP block's own file, if it has one and the plan uses it. */
static inline const moe_checkpoint *moe_model_mtp_file(const moe_model *model)
{
    return model->plan.quotas.speculation.mtp ? model->mtp.file : NULL;
}

/* The two halves of moe_plan(). Instead of the first, a caller may fill each model's `cards`. */
void moe_survey_for(moe_model *const *models, int count, const moe_site *site);
int moe_plan_for(const moe_machine *machine, moe_model *const *models, int count, int *culprit,
                 moe_error *err);

#endif
