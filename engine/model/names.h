/* What each tensor of a model is called, in GGUF and in a Hugging Face folder. */
#ifndef MOE_MODEL_NAMES_H
#define MOE_MODEL_NAMES_H

#include "engine/files/architecture.h"

typedef enum {
    MOE_ROLE_EMBEDDING,
    MOE_ROLE_HEAD,
    MOE_ROLE_FINAL_NORM,
    MOE_ROLE_ROPE_DIVISORS, /* only in GGUF */

    /* The rest belong to a layer. */
    MOE_ROLE_MIXER_NORM,
    MOE_ROLE_FFN_NORM,

    MOE_ROLE_QUERY,
    MOE_ROLE_KEY,
    MOE_ROLE_VALUE,
    MOE_ROLE_ATTENTION_OUT,
    MOE_ROLE_QUERY_NORM,
    MOE_ROLE_KEY_NORM,

    MOE_ROLE_DELTA_MIXED,
    MOE_ROLE_DELTA_GATE,
    MOE_ROLE_DELTA_ALPHA,
    MOE_ROLE_DELTA_BETA,
    MOE_ROLE_DELTA_OUT,
    MOE_ROLE_DELTA_CONV,
    MOE_ROLE_DELTA_DECAY,
    MOE_ROLE_DELTA_BIAS,
    MOE_ROLE_DELTA_NORM,

    /* The three matrices of each kind of MLP follow each other in this order. */
    MOE_ROLE_DENSE_GATE,
    MOE_ROLE_DENSE_UP,
    MOE_ROLE_DENSE_DOWN,
    MOE_ROLE_SHARED_GATE,
    MOE_ROLE_SHARED_UP,
    MOE_ROLE_SHARED_DOWN,
    MOE_ROLE_EXPERTS_GATE, /* only in GGUF, as is the next */
    MOE_ROLE_EXPERTS_UP,
    MOE_ROLE_EXPERTS_DOWN,
    MOE_ROLE_EXPERT_GATE, /* these three: of one expert, only in folders */
    MOE_ROLE_EXPERT_UP,
    MOE_ROLE_EXPERT_DOWN,

    MOE_ROLE_EXPERTS_GATE_UP,
    MOE_ROLE_ROUTER,
    MOE_ROLE_SHARED_ROUTER,

    /* Of an MTP block. */
    MOE_ROLE_MTP_JOIN,
    MOE_ROLE_MTP_EMBEDDING_NORM,
    MOE_ROLE_MTP_HIDDEN_NORM,
    MOE_ROLE_MTP_FINAL_NORM,
    MOE_ROLE_COUNT,
} moe_role;

/* Where in which model a name is wanted. */
typedef struct moe_naming {
    const moe_architecture *architecture;
    moe_format format;
    const char *prefix; /* in a folder, such as "model." */
    int layer, expert;
} moe_naming;

typedef struct moe_name {
    char text[128];
} moe_name;

/* The format must have the role. */
moe_name moe_name_of(const moe_naming *naming, moe_role role);

#endif
