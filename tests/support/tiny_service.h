/* A served model with no weights: a vocabulary of single bytes, and a small chat template. */
#ifndef TESTS_TINY_SERVICE_H
#define TESTS_TINY_SERVICE_H

#include "engine/api/exchange.h"
#include "tests/support/checks.h"

/* An id below these is the byte of that value. */
enum {
    TINY_BOS = 256, /* <s> */
    TINY_START,     /* <|im_start|> */
    TINY_END,       /* <|im_end|> */
    TINY_THINK,
    TINY_UNTHINK,
    TINY_PIECES, /* the first of the caller's own */
};

#define TINY_CONTEXT 512

typedef struct tiny_service {
    moe_service service;
    moe_vocab vocab;
    moe_buf spellings;
} tiny_service;

/* `pieces` become tokens that can be sampled, though no text is tokenized to them. */
tiny_service *tiny_new(const moe_str *pieces, int count);
void tiny_free(tiny_service *tiny);

/* Replaces the template, which begins as ChatML with tools, calls and thinking. NULL: none. */
void tiny_set_template(tiny_service *tiny, const char *source);

/* cmocka's setup and teardown of a tiny_service. */
int tiny_setup(void **state);
int tiny_teardown(void **state);
#define TINY_TEST(name) cmocka_unit_test_setup_teardown(name, tiny_setup, tiny_teardown)

/* In all of the following, JSON is written with ' for ". */

char *with_double_quotes(const char *json); /* free() it */

moe_exchange *tiny_try(const tiny_service *tiny, moe_route route, const char *body, moe_error *err);
moe_exchange *tiny_open(const tiny_service *tiny, moe_route route, const char *body);

/* Reads real JSON with jansson alone, which also insists on valid UTF-8. */
json_t *tiny_parse(const char *text, size_t size);

void assert_json(const json_t *actual, const char *expected);

#endif
