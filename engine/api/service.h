/* All that the wire dialects need to know of a served model. Immutable once planned. */
#ifndef MOE_API_SERVICE_H
#define MOE_API_SERVICE_H

#include "engine/chat/guide/signs.h"
#include "engine/chat/prompt.h"
#include "engine/image/picture.h"
#include "engine/run/settings.h"
#include "engine/text/template.h"
#include "engine/text/tokenizer.h"

typedef struct moe_service {
    const char *architecture;
    const moe_vocab *vocab;
    const moe_tokenizer *tokenizer;
    const moe_signs *signs;
    const moe_template *template; /* NULL: the model has none, and serves completions only */
    moe_str template_source;
    moe_habits habits;
    moe_gallery *gallery;  /* NULL: it reads no images */
    moe_sampling sampling; /* the defaults, all set */
    moe_reasoning reasoning;
    bool preserve_reasoning;
    int thinking_budget; /* 0: the directive names none */
    moe_tool_grammar tool_grammar;
    int context, parallel;
    uint64_t weight_bytes;
    int64_t opened; /* Unix time */
} moe_service;

static inline moe_chat_format moe_service_format(const moe_service *service)
{
    return (moe_chat_format){service->vocab, service->tokenizer, service->template,
                             service->template_source, service->habits};
}

/* Every moe_model begins with its service, so this layer need not see the rest of one. */
static inline const moe_service *moe_model_service(const moe_model *model)
{
    return (const moe_service *)model;
}

#endif
