/* The flags of llama.cpp's llama-server and of ik_llama.cpp's, and what becomes of each. */
#ifndef MOECTL_TRANSLATE_FLAGS_H
#define MOECTL_TRANSLATE_FLAGS_H

/* The headings of the notes, in their order. */
typedef enum {
    TO_DO,
    DIFFERENT,
    UNNEEDED,
    UNSUPPORTED,
    UNKNOWN
} note_kind;

/* What a translated flag sets. */
/* clang-format off */
typedef enum {
    NO_TOPIC,
    MODEL, ALIAS, CONTEXT, PARALLEL, KEY_TYPE, VALUE_TYPE, TEMPLATE,
    TEMPERATURE, TOP_K, TOP_P, MIN_P, PRESENCE, FREQUENCY, REPETITION,
    REASONING, THINKING_BUDGET, TEMPLATE_VARIABLES,
    SPECULATION, DRAFT_DEPTH, DRAFT_MODEL,
    TOWER, VISION, IMAGE_TOKENS,
    CACHE_RAM, PROMPT_CACHE, SAVED_SLOTS,
    DEVICES, MAIN_CARD, SPLIT_MODE, SHARES, GPU_LAYERS, CPU_EXPERTS, TENSOR_OVERRIDE, KV_OFFLOAD,
    TOWER_OFFLOAD, THREADS, BATCH_THREADS, BATCH, MICRO_BATCH, MLOCK,
    HOST, PORT, PREFIX, STATIC_FILES, API_KEY, API_KEY_FILE, CERTIFICATE, CERTIFICATE_KEY, TIMEOUT,
    METRICS, LOG_FILE, VISIBLE_CARDS, VOLUME, PUBLISHED_PORT,
} flag_topic;
/* clang-format on */

typedef struct flag_group {
    flag_topic topic;
    note_kind kind;   /* without a topic */
    const char *text; /* with a topic, the value that a switch stands for; otherwise the reason */
    /* Each with "=" for a value that it needs, and "?" for one that it may have. */
    const char *names;
} flag_group;

typedef struct flag {
    const flag_group *group; /* NULL if it is unknown */
    int least_values, most_values;
} flag;

/* `name` has no dashes in front. A variable is there if it is not LLAMA_ARG_ and a flag's name. */
flag find_flag(const char *name);

#endif
