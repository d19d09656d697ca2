/*
 * Usage: grammar TOKENIZER_JSON
 *
 * Answers each line of JSON on standard input with one. A request has a grammar,
 *   "schema" and "strict", or "tools": {NAME: SCHEMA}, "form": "xml" | "json", "free_names" and
 *   "free_values",
 * and any of these, whose answers have the same names:
 *   "texts": [HEX...]  ->  [[bytes taken, complete]...]
 *   "walks": N         ->  those of N random texts that ended, from "seed" and after "start". A
 *                          call comes as [text, name, arguments], as the reply's parser reads it.
 *   "masked": true     ->  the tokens that may come first
 *   "timed": [TEXT...] ->  the microseconds of each token's mask
 * The answer also has "prepared", in microseconds, or else "error".
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/base/clock.h"
#include "engine/chat/reply.h"
#include "kernels/selection.h"
#include "tests/support/mask_walk.h"
#include "tests/support/probe.h"

#define WALK_TOKENS 300

static moe_str text_of(const json_t *value)
{
    return (moe_str){json_string_value(value), json_string_length(value)};
}

static json_t *match_texts(moe_match *match, const json_t *texts)
{
    json_t *answers = json_array();
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const moe_str hex = text_of(json_array_get(texts, i));
        moe_buf bytes = {0};
        for (size_t at = 0; at < hex.size; at += 2)
            moe_buf_putc(&bytes,
                         (char)strtol((char[]){hex.data[at], hex.data[at + 1], 0}, NULL, 16));
        moe_match_restart(match);
        const size_t taken = moe_match_feed(match, moe_buf_str(&bytes));
        json_array_append_new(answers, json_pack("[ib]", (int)taken, moe_match_complete(match)));
        moe_buf_free(&bytes);
    }
    return answers;
}

static moe_tokens tokens_of(const moe_tokenizer *tokenizer, moe_str text)
{
    moe_tokens tokens = {0};
    moe_error err;
    if (moe_tokenize(tokenizer, text, &(moe_stretch){text.size, MOE_MATCH_TAGS}, 1, SIZE_MAX,
                     &tokens, &err))
        abort();
    return tokens;
}

typedef struct read_call {
    moe_buf name, arguments;
    bool complete;
} read_call;

static void receive(void *receiver, const moe_event *event)
{
    read_call *call = receiver;
    if (event->kind == MOE_EVENT_CALL_BEGIN)
        moe_buf_add(&call->name, event->call->name.data, event->call->name.size);
    moe_buf_add(&call->arguments, event->text.data, event->text.size);
    call->complete = event->kind == MOE_EVENT_CALL_END && event->call->complete;
}

/* The vocabulary's first tokens are the bytes. */
static json_t *parse_call(const moe_reply_rules *rules, moe_str body)
{
    const moe_str parts[] = {moe_str_of(MOE_CALL_OPEN "\n"), body, moe_str_of(MOE_CALL_CLOSE)};
    read_call call = {0};
    moe_reply reply;
    moe_reply_init(&reply, rules, &call);
    for (int part = 0; part < 3; part++)
        for (size_t i = 0; i < parts[part].size; i++)
            moe_reply_token(&reply, (uint8_t)parts[part].data[i]);
    moe_reply_end(&reply, true);
    moe_reply_free(&reply);
    json_t *read =
        json_pack("[ooo]", moe_json_text(body), moe_json_text(moe_buf_str(&call.name)),
                  call.complete ? moe_json_text(moe_buf_str(&call.arguments)) : json_null());
    moe_buf_free(&call.name);
    moe_buf_free(&call.arguments);
    return read;
}

static json_t *take_walks(mask_walk walk, moe_match *match, const moe_reply_rules *rules,
                          const json_t *request)
{
    json_t *answers = json_array();
    const moe_str start = text_of(json_object_get(request, "start"));
    walk.seed = (uint64_t)json_integer_value(json_object_get(request, "seed"));
    for (json_int_t i = json_integer_value(json_object_get(request, "walks")); i > 0; i--) {
        moe_buf text = {0};
        moe_match_restart(match);
        moe_buf_add(&text, start.data, moe_match_feed(match, start));
        if (walk_masks(&walk, match, WALK_TOKENS, &text))
            json_array_append_new(answers, rules->tools.grammar
                                               ? parse_call(rules, moe_buf_str(&text))
                                               : moe_json_text(moe_buf_str(&text)));
        if (walk.fault) {
            fprintf(stderr, "%s after:\n%s\nin %s\n", walk.fault, text.data,
                    json_dumps(request, 0));
            abort();
        }
        moe_buf_free(&text);
    }
    return answers;
}

static json_t *first_tokens(const mask_walk *walk, moe_match *match)
{
    json_t *tokens = json_array();
    uint32_t *mask = calloc((size_t)moe_mask_words(walk->vocab->count), sizeof(*mask));
    moe_match_restart(match);
    moe_match_mask(match, walk->lexicon, mask);
    for (int32_t token = 0; token < walk->vocab->count; token++)
        if (mask[token / 32] >> token % 32 & 1)
            json_array_append_new(tokens, moe_json_text(moe_token_bytes(walk->tokenizer, token)));
    free(mask);
    return tokens;
}

static json_t *time_masks(const mask_walk *walk, moe_match *match, const json_t *texts)
{
    json_t *times = json_array();
    uint32_t *mask = calloc((size_t)moe_mask_words(walk->vocab->count), sizeof(*mask));
    for (size_t i = 0; i < json_array_size(texts); i++) {
        const moe_tokens tokens = tokens_of(walk->tokenizer, text_of(json_array_get(texts, i)));
        moe_match_restart(match);
        for (const int32_t *token = tokens.ids; token < tokens.ids + tokens.count; token++) {
            const double start = moe_now_ms();
            moe_match_mask(match, walk->lexicon, mask);
            moe_match_feed(match, moe_token_bytes(walk->tokenizer, *token));
            json_array_append_new(times, json_real(1e3 * (moe_now_ms() - start)));
            if (!(mask[*token / 32] >> *token % 32 & 1))
                abort();
        }
        free(tokens.ids);
    }
    free(mask);
    return times;
}

static void prepare_tools(moe_toolset *tools, const json_t *request, moe_match_rules *rules)
{
    moe_error err;
    const char *name;
    json_t *schema;
    json_object_foreach (json_object_get(request, "tools"), name, schema) {
        const moe_tool_spec spec = {.name = moe_str_of(name),
                                    .parameters = json_is_null(schema) ? NULL : schema};
        if (moe_toolset_add(tools, &spec, &err))
            abort();
    }
    const bool xml = moe_str_is(text_of(json_object_get(request, "form")), "xml");
    *rules = (moe_match_rules){xml ? MOE_FORM_XML_CALL : MOE_FORM_JSON_CALL,
                               json_is_true(json_object_get(request, "free_names")),
                               json_is_true(json_object_get(request, "free_values"))};
    tools->syntax_guided = true;
    tools->values_guided = !rules->free_values;
    if (moe_toolset_prepare(tools, xml ? MOE_CALLS_XML : MOE_CALLS_JSON, &err))
        abort();
}

static json_t *answer(const mask_walk *walk, const json_t *request)
{
    moe_error err;
    moe_reply_rules reading = {
        .vocab = walk->vocab, .tokenizer = walk->tokenizer, .receive = receive};
    moe_match_rules rules = {0};
    moe_grammar *own = NULL;
    const double start = moe_now_ms();
    if (json_object_get(request, "tools"))
        prepare_tools(&reading.tools, request, &rules);
    else if (!(own = moe_grammar_for_value(json_object_get(request, "schema"),
                                           json_is_true(json_object_get(request, "strict")), &err)))
        return json_pack("{ss}", "error", err.message);
    moe_match *match = moe_match_new(own ? own : reading.tools.grammar, &rules, &err);

    json_t *out = json_pack("{sf}", "prepared", 1e3 * (moe_now_ms() - start));
    json_object_set_new(out, "texts", match_texts(match, json_object_get(request, "texts")));
    json_object_set_new(out, "walks", take_walks(*walk, match, &reading, request));
    json_object_set_new(out, "timed", time_masks(walk, match, json_object_get(request, "timed")));
    if (json_object_get(request, "masked"))
        json_object_set_new(out, "masked", first_tokens(walk, match));
    moe_match_free(match);
    moe_grammar_free(own);
    moe_toolset_free(&reading.tools);
    return out;
}

static void serve(const mask_walk *walk)
{
    char *line = NULL;
    size_t capacity = 0;
    for (ssize_t size; (size = getline(&line, &capacity, stdin)) > 0; putchar('\n')) {
        moe_error err;
        json_t *request = moe_json_parse(line, (size_t)size, &err);
        json_t *out = request ? answer(walk, request) : json_pack("{ss}", "error", err.message);
        if (json_dumpf(out, stdout, 0))
            abort();
        json_decref(out);
        json_decref(request);
    }
    free(line);
}

int main(int argc, char **argv)
{
    if (argc != 2)
        die("usage: grammar TOKENIZER_JSON");
    moe_buf file = read_file(argv[1]);
    moe_error err;
    moe_vocab vocab;
    if (moe_vocab_from_json(&vocab, moe_buf_str(&file), (moe_str){0}, 0, &err))
        die("%s", err.message);
    moe_buf_free(&file);

    moe_tokenizer *tokenizer = moe_tokenizer_new(&vocab, &err);
    moe_lexicon *lexicon = moe_lexicon_new(&vocab, tokenizer, &err);
    serve(&(mask_walk){.vocab = &vocab, .tokenizer = tokenizer, .lexicon = lexicon});
    moe_lexicon_free(lexicon);
    moe_tokenizer_free(tokenizer);
    moe_vocab_free(&vocab);
    return 0;
}
