/*
 * Usage: tokenizer ROWS TOKENIZER_JSON [TOKENIZER_CONFIG_JSON]
 *
 * Answers each line of JSON on standard input with one:
 *   {"text": S, "stretches"?: [[END, MATCH]...], "limit"?: N}  ->  {"ids": [...], "text": decoded}
 *   {"find": S}                                               ->  the added token's id
 *   {}                                                        ->  the vocabulary
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/json.h"
#include "engine/text/tokenizer.h"
#include "tests/support/probe.h"

#define MAX_STRETCHES 64

static json_t *list_of(const moe_str *strings, int count)
{
    json_t *list = json_array();
    for (int i = 0; i < count; i++)
        json_array_append_new(list, json_stringn(strings[i].data, strings[i].size));
    return list;
}

static void describe(const moe_vocab *vocab)
{
    json_t *kinds = json_array(), *stops = json_array();
    for (int i = 0; i < vocab->count; i++)
        json_array_append_new(kinds, json_integer(vocab->kinds[i]));
    for (int i = 0; i < vocab->stop_count; i++)
        json_array_append_new(stops, json_integer(vocab->stops[i]));
    json_t *all =
        json_pack("{so so so so ss si si si sb}", "tokens", list_of(vocab->tokens, vocab->count),
                  "merges", list_of(vocab->merges, vocab->merge_count), "kinds", kinds, "stops",
                  stops, "splitter", vocab->splitter, "bos", vocab->bos, "eos", vocab->eos, "pad",
                  vocab->pad, "add_bos", vocab->add_bos);
    json_dumpf(all, stdout, 0);
    json_decref(all);
}

static void print_tokens(const moe_tokenizer *tokenizer, const moe_tokens *tokens)
{
    moe_buf bytes = {0}, quoted = {0};
    printf("{\"ids\": [");
    for (size_t i = 0; i < tokens->count; i++) {
        printf(i ? ",%d" : "%d", tokens->ids[i]);
        const moe_str piece = moe_token_bytes(tokenizer, tokens->ids[i]);
        moe_buf_add(&bytes, piece.data, piece.size);
    }
    moe_json_write_string(&quoted, bytes.data, bytes.size);
    printf("], \"text\": %s}", quoted.data);
    moe_buf_free(&bytes);
    moe_buf_free(&quoted);
}

static int encode(const moe_tokenizer *tokenizer, const json_t *request, moe_error *err)
{
    const json_t *text = json_object_get(request, "text");
    const json_t *limit = json_object_get(request, "limit");
    const json_t *list = json_object_get(request, "stretches");

    moe_stretch stretches[MAX_STRETCHES] = {{json_string_length(text), MOE_MATCH_ALL}};
    size_t count = 0;
    for (; count < json_array_size(list) && count < MAX_STRETCHES; count++) {
        const json_t *pair = json_array_get(list, count);
        stretches[count] = (moe_stretch){(size_t)json_integer_value(json_array_get(pair, 0)),
                                         (unsigned)json_integer_value(json_array_get(pair, 1))};
    }
    moe_tokens tokens = {0};
    const int result = moe_tokenize(
        tokenizer, (moe_str){json_string_value(text), json_string_length(text)}, stretches,
        count ? count : 1, limit ? (size_t)json_integer_value(limit) : SIZE_MAX, &tokens, err);
    if (!result)
        print_tokens(tokenizer, &tokens);
    free(tokens.ids);
    return result;
}

static int serve(const moe_vocab *vocab, const moe_tokenizer *tokenizer, moe_error *err)
{
    char *line = NULL;
    size_t capacity = 0;
    int result = 0;
    for (ssize_t size; !result && (size = getline(&line, &capacity, stdin)) > 0; putchar('\n')) {
        json_t *request = moe_json_parse(line, (size_t)size, err);
        const char *find = json_string_value(json_object_get(request, "find"));
        if (!request)
            result = -1;
        else if (json_object_get(request, "text"))
            result = encode(tokenizer, request, err);
        else if (find)
            printf("%d", moe_token_find_added(tokenizer, find));
        else
            describe(vocab);
        json_decref(request);
    }
    free(line);
    return result;
}

int main(int argc, char **argv)
{
    if (argc < 3)
        return 2;
    moe_error err;
    moe_vocab vocab;
    moe_buf main_file = read_file(argv[2]),
            config_file = argc > 3 ? read_file(argv[3]) : (moe_buf){0};
    int result = moe_vocab_from_json(&vocab, moe_buf_str(&main_file), moe_buf_str(&config_file),
                                     (int)strtol(argv[1], NULL, 10), &err);
    moe_buf_free(&main_file);
    moe_buf_free(&config_file);

    if (!result) {
        moe_vocab_add_usual_stops(&vocab);
        moe_tokenizer *tokenizer = moe_tokenizer_new(&vocab, &err);
        result = tokenizer ? serve(&vocab, tokenizer, &err) : -1;
        moe_tokenizer_free(tokenizer);
        moe_vocab_free(&vocab);
    }
    if (result)
        fprintf(stderr, "%s\n", err.message);
    return result ? 1 : 0;
}
