/*
 * A JSON Schema, through the compiler and then through random text under its masks. The input is a
 * byte of the flags below, a byte that seeds the text, and the schema.
 */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/support/mask_walk.h"
#include "tests/support/tiny_service.h"

enum {
    STRICT = 1,
    TOOL = 2,
    XML = 4,
    FREE_NAMES = 8,
};

#define WALK_TOKENS 40

static mask_walk new_walk(uint8_t seed)
{
    static const char *const words[] = {
        "\"",           "\": ",       "\",",         "\"}",
        "\"]",          "}}",         "],",          "{\"",
        "[]",           "1,",         "e-",          "\\u",
        "null",         "a\n",        ">\n",         "\n</parameter>\n<",
        "</parameter>", "parameter=", "</function>", "<function=f>"};
    static const tiny_service *tiny;
    if (!tiny) {
        moe_str pieces[MOE_COUNT(words)];
        for (int i = 0; i < MOE_COUNT(words); i++)
            pieces[i] = moe_str_of(words[i]);
        tiny = tiny_new(pieces, MOE_COUNT(words));
    }
    const moe_service *service = &tiny->service;
    return (mask_walk){service->vocab, service->tokenizer, service->signs->lexicon, seed, NULL};
}

static void check_grammar(const moe_grammar *grammar, const moe_match_rules *rules, uint8_t seed)
{
    moe_error err;
    moe_buf text = {0};
    mask_walk walk = new_walk(seed);
    moe_match *match = moe_match_new(grammar, rules, &err);
    const bool ended = walk_masks(&walk, match, WALK_TOKENS, &text);
    if (walk.fault)
        fuzz_broken(__FILE__, __LINE__, walk.fault);
    if (ended && rules->form == MOE_FORM_VALUE) {
        json_t *value = moe_json_parse(text.data, text.size, &err);
        REQUIRE(value);
        json_decref(value);
    }
    if (rules->form != MOE_FORM_VALUE) {
        const moe_str key = {"a", 1};
        REQUIRE(!moe_parameter_fits_json(grammar, 0, key, (moe_str){"[1]", 3}) ||
                moe_parameter_types(grammar, 0, key) & MOE_JSON_ARRAY);
    }
    moe_match_free(match);
    moe_buf_free(&text);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moe_str rest = {(const char *)data, size};
    const uint8_t flags = fuzz_take_byte(&rest), seed = fuzz_take_byte(&rest);
    moe_error err;
    json_t *schema = moe_json_parse(rest.data, rest.size, &err);
    if (!schema)
        return 0;

    const moe_grammar_tool tools[] = {{{"f", 1}, schema}, {{"g", 1}, NULL}};
    const moe_match_rules rules = {.form = !(flags & TOOL) ? MOE_FORM_VALUE
                                           : flags & XML   ? MOE_FORM_XML_CALL
                                                           : MOE_FORM_JSON_CALL,
                                   .free_names = flags & FREE_NAMES};
    moe_grammar *grammar = flags & TOOL ? moe_grammar_for_tools(tools, 1 + (seed & 1), &err)
                                        : moe_grammar_for_value(schema, flags & STRICT, &err);
    json_decref(schema);
    if (!grammar) {
        REQUIRE((flags & (STRICT | TOOL)) == STRICT);
        fuzz_check_error(&err);
        return 0;
    }
    fuzz_accepted++;
    check_grammar(grammar, &rules, seed);
    moe_grammar_free(grammar);
    return 0;
}
