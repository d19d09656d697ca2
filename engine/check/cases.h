/* One case of each operation, at a given shape. */
#ifndef MOE_CHECK_CASES_H
#define MOE_CHECK_CASES_H

#include "engine/check/check.h"

#define MOE_CASE_MATRICES 6
#define MOE_CASE_RUNS 35

/* How a matrix lies. All but the first also have a `scale` other than 1, each expert its own. */
typedef enum {
    MOE_LAID_PACKED, /* as in a GGUF file */
    MOE_LAID_PADDED, /* start and stride are off by a multiple of 16 */
    MOE_LAID_EVEN,   /* by one value, or 2 bytes for blocks */
    MOE_LAID_ODD,
} moe_layout;

typedef enum {
    MOE_INPUTS_EXACT,   /* lose nothing to 8 or 16 bits, so that the tolerance can be narrow */
    MOE_INPUTS_ROUNDED, /* any floats */
    MOE_INPUTS_EXTREME, /* among them a row each of zeros, 2^-18, 2^18, and with a NaN */
} moe_inputs;

typedef struct moe_case_matrix {
    moe_type type;
    int rows; /* 0 ends a list */
} moe_case_matrix;

typedef struct moe_project_case {
    int tokens, cols;
    moe_case_matrix matrices[MOE_CASE_MATRICES];
    moe_layout layout;
    moe_inputs inputs;
    bool normed; /* one token, whose inputs are not exact, by norm_project */
} moe_project_case;

typedef enum {
    MOE_CHOSEN_EVENLY,
    MOE_CHOSEN_ALIKE,     /* every token chooses the same */
    MOE_CHOSEN_PARTLY,    /* a third of the choices and all of one token's are another device's */
    MOE_CHOSEN_ELSEWHERE, /* all are */
    MOE_CHOSEN_ABSENT,    /* evenly, but every other expert has no data */
} moe_chosen;

typedef enum {
    MOE_ROUTED_ALONE,
    MOE_ROUTED_SHARED, /* one token, by mlp_experts with a dense MLP of Q8_0 */
    MOE_ROUTED_SORTED, /* by sorted_experts, an expert at a time */
} moe_routed;

typedef struct moe_mlp_case {
    int tokens, width, hidden;
    moe_type gate, up, down;
    int experts, used; /* 0 for a dense MLP */
    bool gated;        /* of a dense MLP */
    moe_chosen chosen;
    moe_layout layout;
    moe_inputs inputs;
    moe_routed manner;
} moe_mlp_case;

typedef struct moe_case_run {
    int count, past; /* a count of 0 ends a list */
} moe_case_run;

typedef struct moe_attention_case {
    int heads, kv_heads, head_size, rotary;
    bool adjacent_pairs, gated, normed;
    moe_type key_type, value_type;
    moe_case_run runs[MOE_CASE_RUNS];
    int slack; /* by which the step's longest_context is more than it need be */
} moe_attention_case;

/* Runs start empty, and go on in a second step, as do the states that they saved. */
typedef struct moe_deltanet_case {
    int key_heads, value_heads, head_size, conv_taps;
    bool grouped_heads;
    int counts[MOE_CASE_RUNS]; /* 0 ends the list */
    bool saves;
    bool drafts; /* the second step's runs end in them, and some are accepted */
} moe_deltanet_case;

void moe_check_copies(const moe_checker *checker, size_t size);
/* The same gathered work, several times on other data. */
void moe_check_replay(const moe_checker *checker);
void moe_check_lookup(const moe_checker *checker, moe_type type, int tokens, int cols,
                      moe_layout layout);
void moe_check_add_norm(const moe_checker *checker, int tokens, int width, bool added);
void moe_check_route(const moe_checker *checker, int tokens, int experts, int used,
                     bool renormalize);
void moe_check_project(const moe_checker *checker, const moe_project_case *shape);
void moe_check_mlp(const moe_checker *checker, const moe_mlp_case *shape);
void moe_check_attention(const moe_checker *checker, const moe_attention_case *shape);
void moe_check_deltanet(const moe_checker *checker, const moe_deltanet_case *shape);

void moe_check_sift(const moe_checker *checker, moe_type type, int tokens, int rows, int cols);

/* A vision tower's norms and curves, and its attention. */
void moe_check_tower_rows(const moe_checker *checker, int tokens, int width);
void moe_check_patches(const moe_checker *checker, int heads, int head_size, int count);

/* Each filter has another kind of row, of MOE_ROW_KINDS. The first few are everyday ones. */
#define MOE_ROW_KINDS 12
void moe_check_shortlist(const moe_checker *checker, int filters, int vocab);

typedef enum {
    MOE_PLACED_WHOLE,
    MOE_PLACED_HYBRID,
    MOE_PLACED_CPU_KV,
    MOE_PLACED_OFFLOADED, /* with a cache of experts, and streaming */
    MOE_PLACED_LAST_LAYER,
} moe_placing;

typedef enum {
    MOE_MODEL_F32,
    MOE_MODEL_QUANTIZED,
    MOE_MODEL_DRAFTING, /* in F32, with an MTP block */
} moe_model_kind;

/* A small model of DeltaNet, attention and experts. It opens its own devices. */
void moe_check_model(const moe_checker *checker, moe_model_kind kind, moe_placing placing);

#endif
