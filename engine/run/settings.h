/* The directives of one model, as parsed. 0 stands for `auto` until the plan settles it. */
#ifndef MOE_RUN_SETTINGS_H
#define MOE_RUN_SETTINGS_H

#include <limits.h>

#include "engine/files/checkpoint.h"
#include "engine/run/task.h"
#include "kernels/gpu.h"

typedef enum {
    MOE_REASONING_AUTO, /* the template decides */
    MOE_REASONING_ON,
    MOE_REASONING_OFF,
} moe_reasoning;

typedef enum {
    MOE_TOOL_GRAMMAR_ON,
    MOE_TOOL_GRAMMAR_SYNTAX, /* names and values are free */
    MOE_TOOL_GRAMMAR_OFF,
} moe_tool_grammar;

typedef enum {
    MOE_SPECULATE_AUTO,
    MOE_SPECULATE_OFF,
    MOE_SPECULATE_MTP,
    MOE_SPECULATE_NGRAM,
} moe_speculate;

#define MOE_MAX_CONTEXT (1 << 24)
#define MOE_MAX_PARALLEL 256
#define MOE_DEFAULT_QUEUE 512
#define MOE_MAX_QUEUE 10000
#define MOE_MAX_BATCH 16384
#define MOE_MAX_THREADS 1024
#define MOE_DEFAULT_DISK_SIZE ((uint64_t)16 << 30)

/* A card as `devices` names it. */
typedef struct moe_card_name {
    int number;                                   /* nvidia-smi's, if `uuid` is empty */
    char uuid[sizeof(((moe_gpu_info *)0)->uuid)]; /* or the start of one */
} moe_card_name;

/* 0 is a count of layers, so these two have an `auto` of their own. */
#define MOE_AUTO_LAYERS (-1)
#define MOE_ALL_LAYERS 9999

typedef struct moe_gpu_settings {
    char backend[PATH_MAX];
    bool none;
    int name_count;
    moe_card_name names[MOE_MAX_GPUS];
    int cpu_experts, layers; /* more than a model has means all */
    int share_count;
    double shares[MOE_MAX_GPUS];
    uint64_t memory;
    double memory_percent;
    bool cpu_kv;
} moe_gpu_settings;

static inline bool moe_caps_gpu_memory(const moe_gpu_settings *gpu)
{
    return gpu->memory || gpu->memory_percent > 0;
}

#define MOE_DEFAULT_IMAGE_TOKENS 2048

typedef struct moe_vision_settings {
    char path[PATH_MAX]; /* empty: a folder's own tower, if it has one and there is room */
    bool off, on_cpu;
    int tokens; /* of an image, at most */
} moe_vision_settings;

struct moe_settings {
    int engines;
    moe_gpu_settings gpu;
    int context, parallel, batch;
    int queue;
    int threads, batch_threads;
    bool kv_chosen;
    moe_type key_type, value_type;
    moe_mlock mlock;
    moe_reasoning reasoning;
    bool preserve_reasoning;
    int thinking_budget;
    moe_tool_grammar tool_grammar;
    moe_sampling sampling; /* NAN, or a top_k of -1, where not set */
    char template_path[PATH_MAX];
    bool cache_chosen;
    uint64_t cache_size; /* over all engines, like the next */
    uint64_t disk_size;
    char cache_path[PATH_MAX];
    moe_speculate speculate;
    int draft_depth;
    char mtp_path[PATH_MAX];
    moe_vision_settings vision;
    unsigned given; /* a bit for each directive met */
};

bool moe_settings_knows(const char *name);

/* Bytes, or a number with k, m, g or t, which are powers of 1024. */
int moe_parse_size(const char *word, uint64_t *out, moe_error *err);

/* The defaults of requests: the settings, then the advice where it is in range, then neutral. */
moe_sampling moe_settings_sampling(const moe_settings *settings, const moe_advice *advice);

#endif
