/* Cuts text into the words inside which BPE merges. */
#ifndef MOE_TEXT_TOKENIZER_SPLITTER_H
#define MOE_TEXT_TOKENIZER_SPLITTER_H

#define PCRE2_CODE_UNIT_WIDTH 8
#include <pcre2.h>

#include "engine/files/vocab.h"

typedef struct moe_splitter {
    pcre2_code *code;
    pcre2_match_context *limits;
    bool jit;
} moe_splitter;

/* Starts from zeroes. Free it after a failure too. */
int moe_splitter_init(moe_splitter *splitter, const moe_splitter_rules *rules, moe_error *err);
void moe_splitter_free(moe_splitter *splitter);

/* The size of the first word of valid, non-empty UTF-8; 0 after an error. `match` is scratch. */
size_t moe_splitter_word(const moe_splitter *splitter, moe_str text, pcre2_match_data *match,
                         moe_error *err);

#endif
