/* An opened model: its files, all that was built from their headers, and its plan. */
#ifndef MOE_MODEL_H
#define MOE_MODEL_H

#include <sys/types.h>

#include "engine/api/service.h"
#include "engine/plan.h"

struct moe_model {
    moe_service service; /* must be first: see moe_model_service() */
    moe_settings settings;
    moe_checkpoint *checkpoint;
    moe_weights *weights;
    moe_tokenizer *tokenizer;
    moe_template *template;
    moe_buf template_text;
    dev_t device; /* of its path, to tell when two models map the same files */
    ino_t inode;
    moe_allotment plan;
};

#endif
