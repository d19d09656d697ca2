/* What the files that parse directives share. */
#ifndef MOE_RUN_DIRECTIVES_H
#define MOE_RUN_DIRECTIVES_H

#include <string.h>

#include "engine/run/settings.h"

typedef const char *const *words;

static inline bool is(const char *word, const char *text)
{
    return strcmp(word, text) == 0;
}

/* What follows "key=" in `word`, or NULL. */
static inline const char *value_of(const char *word, const char *key)
{
    const size_t size = strlen(key);
    return strncmp(word, key, size) == 0 && word[size] == '=' ? word + size + 1 : NULL;
}

/* settings_numbers.c */

/* The suffixes k and m are powers of 1024. */
bool moe_parse_whole(const char *word, int least, int most, int *out);

/* The same, or `auto`, which is 0. */
int moe_parse_count(const char *word, int least, int most, int *out, moe_error *err);

/* Digits with an optional fraction, and no sign or exponent. Returns what follows, or NULL. */
const char *moe_parse_decimal(const char *word, double *out);

/* settings_sampling.c */

moe_sampling moe_unset_sampling(void);
int moe_set_sampling(moe_settings *settings, words args, int count, moe_error *err);

/* settings_gpu.c */

int moe_set_devices(moe_settings *settings, words args, int count, moe_error *err);
int moe_set_engines(moe_settings *settings, words args, int count, moe_error *err);
int moe_set_cpu_experts(moe_settings *settings, words args, int count, moe_error *err);
int moe_set_gpu_layers(moe_settings *settings, words args, int count, moe_error *err);
int moe_set_tensor_split(moe_settings *settings, words args, int count, moe_error *err);
int moe_set_gpu_memory(moe_settings *settings, words args, int count, moe_error *err);

/* Refuses what contradicts itself on any machine and for any model. */
int moe_check_gpu_settings(const moe_settings *settings, moe_error *err);

#endif
