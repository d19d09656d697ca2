#include "tests/support/tiny_service.h"

#include <stdlib.h>
#include <string.h>
#include <utf8proc.h>

static const char chatml[] =
    "{% if tools %}<|im_start|>tools\n{{ tools | tojson }}<|im_end|>{% endif %}"
    "{% for m in messages %}"
    "<|im_start|>{{ m.role }}{{ m.name }}{{ m.tool_call_id }}\n"
    "{% if m.reasoning_content %}<think>{{ m.reasoning_content }}</think>{% endif %}"
    "{{ m.content }}"
    "{% if m.tool_calls %}{% for call in m.tool_calls %}"
    "{{ call.function.name }}{{ call.function.arguments | tojson }}"
    "{% endfor %}{% endif %}"
    "<|im_end|>"
    "{% endfor %}"
    "{{ extra }}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n"
    "{% if enable_thinking is true %}<think>\n{% endif %}"
    "{% if enable_thinking is false %}<think></think>{% endif %}"
    "{% endif %}";

static const char *const added[] = {"<s>", "<|im_start|>", "<|im_end|>", "<think>", "</think>"};

static bool is_printed_as_itself(int byte)
{
    return (byte > 32 && byte < 127) || (byte > 160 && byte != 173);
}

/* GPT-2's byte alphabet. */
static void spell(moe_buf *out, unsigned char byte)
{
    int code = byte;
    if (!is_printed_as_itself(byte)) {
        code = 256;
        for (int earlier = 0; earlier < byte; earlier++)
            code += !is_printed_as_itself(earlier);
    }
    utf8proc_uint8_t bytes[4];
    moe_buf_add(out, bytes, (size_t)utf8proc_encode_char(code, bytes));
}

static void make_tokens(tiny_service *tiny, const moe_str *pieces)
{
    moe_vocab *vocab = &tiny->vocab;
    moe_buf *text = &tiny->spellings;
    for (int id = 0; id < vocab->count; id++) {
        const size_t start = text->size;
        vocab->kinds[id] = MOE_TOKEN_NORMAL;
        if (id < TINY_BOS) {
            spell(text, (unsigned char)id);
        } else if (id < TINY_PIECES) {
            moe_buf_puts(text, added[id - TINY_BOS]);
            vocab->kinds[id] = id < TINY_THINK ? MOE_TOKEN_CONTROL : MOE_TOKEN_TAG;
        } else {
            for (size_t i = 0; i < pieces[id - TINY_PIECES].size; i++)
                spell(text, (unsigned char)pieces[id - TINY_PIECES].data[i]);
        }
        vocab->tokens[id].size = text->size - start;
    }
    const char *at = text->data;
    for (int id = 0; id < vocab->count; at += vocab->tokens[id++].size)
        vocab->tokens[id].data = at;
}

tiny_service *tiny_new(const moe_str *pieces, int count)
{
    tiny_service *tiny = calloc(1, sizeof(*tiny));
    const size_t total = TINY_PIECES + (size_t)count;
    tiny->vocab = (moe_vocab){
        .count = (int)total,
        .tokens = calloc(total, sizeof(moe_str)),
        .kinds = calloc(total, 1),
        .splitter = "qwen35",
        .bos = TINY_BOS,
        .eos = TINY_END,
        .pad = -1,
        .stop_count = 1,
        .stops = {TINY_END},
    };
    make_tokens(tiny, pieces);

    moe_error err;
    tiny->service = (moe_service){
        .architecture = "llama",
        .vocab = &tiny->vocab,
        .tokenizer = moe_tokenizer_new(&tiny->vocab, &err),
        .sampling = {.temperature = 0.6F, .top_k = 20, .top_p = 0.95F, .repetition_penalty = 1},
        .context = TINY_CONTEXT,
        .parallel = 4,
        .weight_bytes = 5000000000,
        .opened = 1700000000,
    };
    if (tiny->service.tokenizer)
        tiny->service.signs = moe_signs_new(&tiny->vocab, tiny->service.tokenizer, &err);
    if (!tiny->service.signs)
        fail_msg("%s", err.message);
    tiny_set_template(tiny, chatml);
    return tiny;
}

void tiny_set_template(tiny_service *tiny, const char *source)
{
    moe_service *service = &tiny->service;
    if (service->template)
        moe_template_free((moe_template *)service->template);
    service->template = NULL;
    service->template_source = (moe_str){source, source ? strlen(source) : 0};
    moe_error err;
    if (source && !(service->template = moe_template_parse(service->template_source, &err)))
        fail_msg("%s", err.message);
    service->habits = moe_find_habits(moe_service_format(service));
}

void tiny_free(tiny_service *tiny)
{
    tiny_set_template(tiny, NULL);
    moe_signs_free((moe_signs *)tiny->service.signs);
    moe_tokenizer_free((moe_tokenizer *)tiny->service.tokenizer);
    free(tiny->vocab.tokens);
    free(tiny->vocab.kinds);
    moe_buf_free(&tiny->spellings);
    free(tiny);
}

int tiny_setup(void **state)
{
    *state = tiny_new(NULL, 0);
    return 0;
}

int tiny_teardown(void **state)
{
    tiny_free(*state);
    return 0;
}

char *with_double_quotes(const char *json)
{
    char *copy = strdup(json);
    for (char *quote = copy; (quote = strchr(quote, '\''));)
        *quote = '"';
    return copy;
}

moe_exchange *tiny_try(const tiny_service *tiny, moe_route route, const char *body, moe_error *err)
{
    const moe_job job = {
        .route = route, .body_size = strlen(body), .created = 7, .id = "id", .model = "tiny"};
    char *json = with_double_quotes(body);
    moe_exchange *exchange =
        moe_exchange_open(&tiny->service, &job, (moe_str){json, job.body_size}, err);
    free(json);
    return exchange;
}

moe_exchange *tiny_open(const tiny_service *tiny, moe_route route, const char *body)
{
    moe_error err;
    moe_exchange *exchange = tiny_try(tiny, route, body, &err);
    if (!exchange)
        fail_msg("%.300s: %s", body, err.message);
    return exchange;
}

json_t *tiny_parse(const char *text, size_t size)
{
    json_error_t error;
    json_t *value = json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL, &error);
    if (!value)
        fail_msg("%s in %.*s", error.text, (int)size, text);
    return value;
}

void assert_json(const json_t *actual, const char *expected)
{
    char *text = with_double_quotes(expected);
    json_t *wanted = tiny_parse(text, strlen(text));
    if (!json_equal(actual, wanted))
        fail_msg("\nexpected %s\nbut got  %s", text,
                 json_dumps(actual, JSON_ENCODE_ANY | JSON_COMPACT | JSON_REAL_PRECISION(9)));
    json_decref(wanted);
    free(text);
}
