/* Chat templates: Jinja as Hugging Face configures it, with the origin of every byte tracked. */
#ifndef MOE_TEXT_TEMPLATE_H
#define MOE_TEXT_TEMPLATE_H

#include "engine/base/json.h"

typedef struct moe_template moe_template;

/* The result is immutable, holds no pointer into `source`, and may serve many threads. */
moe_template *moe_template_parse(moe_str source, moe_error *err);
void moe_template_free(moe_template *template);

/* Where text came from: the index of a message, or one of these. */
enum {
    MOE_FROM_TEMPLATE = -1, /* its own text, and variables that the server supplies */
    MOE_FROM_REQUEST = -2,  /* tools, and the client's other variables */
    MOE_FROM_MESSAGES = -3, /* for a variable only: element N of this array is from message N */
};

/* Strings and object keys inside `value`, at any depth, carry its origin. */
typedef struct moe_variable {
    const char *name;
    const json_t *value;
    int origin;
} moe_variable;

/* Spans follow each other from byte 0; none is empty, and neighbours differ in origin. */
typedef struct moe_span {
    size_t end;
    int origin;
} moe_span;

typedef struct moe_rendered {
    moe_buf text;
    moe_span *spans;
    size_t span_count;
} moe_rendered;

/*
 * Of two variables with one name the later wins. A template's own raise_exception(), any other
 * error in it, and work past the limits are MOE_E_INVALID. On failure `out` is left empty.
 */
int moe_template_render(const moe_template *template, const moe_variable *variables, int count,
                        moe_rendered *out, moe_error *err);
void moe_rendered_free(moe_rendered *rendered);

#endif
