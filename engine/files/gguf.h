/* The GGUF container: its constants, and the header of one file. */
#ifndef MOE_FILES_GGUF_H
#define MOE_FILES_GGUF_H

#include "engine/files/checkpoint.h"

#if __BYTE_ORDER__ != __ORDER_LITTLE_ENDIAN__
#error "Model files are little-endian and are used in place."
#endif

#define MOE_GGUF_ALIGNMENT 32
#define MOE_GGUF_MAX_RANK 4

typedef enum {
    MOE_GGUF_U8,
    MOE_GGUF_I8,
    MOE_GGUF_U16,
    MOE_GGUF_I16,
    MOE_GGUF_U32,
    MOE_GGUF_I32,
    MOE_GGUF_F32,
    MOE_GGUF_BOOL,
    MOE_GGUF_STRING,
    MOE_GGUF_ARRAY,
    MOE_GGUF_U64,
    MOE_GGUF_I64,
    MOE_GGUF_F64,
    MOE_GGUF_KIND_COUNT,
} moe_gguf_kind;

typedef struct moe_ggml_type {
    const char *name;
    int block_values, block_bytes;
} moe_ggml_type;

/* NULL for a number that ggml has not assigned. */
const moe_ggml_type *moe_ggml_type_find(uint32_t number);
uint32_t moe_ggml_type_number(moe_type type);

/* An array that lies, checked, in the mapping. `data` is NULL if the file lacks it. */
typedef struct moe_gguf_array {
    uint32_t kind;
    uint64_t count;
    const uint8_t *data;
} moe_gguf_array;

typedef struct moe_gguf_header {
    /* A value that JSON cannot hold, or a long array, appears as an empty object. */
    json_t *settings;
    moe_gguf_array tokens, token_kinds, merges;
} moe_gguf_header;

/*
 * Maps one file and adds its tensors. The caller releases header->settings, also on failure.
 * The error does not name the file.
 */
int moe_gguf_add_file(moe_checkpoint *checkpoint, const char *path, moe_gguf_header *header,
                      moe_error *err);

/* The keys of moe_advice, in its order. */
extern const char *const moe_gguf_advice_keys[5];

#endif
