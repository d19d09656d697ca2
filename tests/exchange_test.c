/* Sampled tokens to the bytes of a reply, streamed and whole. */
#include "tests/support/allocations.h"
#include "tests/support/random.h"
#include "tests/support/tiny_service.h"

#define CHAT MOE_ROUTE_CHAT
#define COMPLETIONS MOE_ROUTE_COMPLETIONS
#define HI "'messages':[{'role':'user','content':'hi'}]" /* 20 tokens */

static const moe_timings timings = {.prompt_ms = 4, .predicted_ms = 10};

static bool say_token(moe_exchange *exchange, int task, int choice, int32_t token)
{
    int count;
    const moe_sampled sampled = {
        .chosen = {token, -0.5F},
        .is_stop = token == TINY_END,
        .top_count = moe_exchange_tasks(exchange, &count)->top_logprobs > 0,
        .top = {{'z', -INFINITY}},
    };
    return moe_exchange_token(exchange, task, choice, &sampled);
}

/* Says a byte a token, and ends as the scheduler would. $ is the stop token. */
static void say(moe_exchange *exchange, int task, int choice, const char *text)
{
    bool stopped = false;
    for (; *text && !stopped; text++) {
        const int32_t token = *text == '$' ? TINY_END : (unsigned char)*text;
        stopped = say_token(exchange, task, choice, token) || token == TINY_END;
    }
    moe_exchange_finish(exchange, task, choice, stopped ? MOE_FINISH_STOP : MOE_FINISH_LENGTH,
                        &timings);
}

/* Ends the exchange. A stream becomes the array of its chunks. */
static json_t *reply_of(moe_exchange *exchange)
{
    const moe_buf *out = moe_exchange_output(exchange);
    assert_false(out->failed);
    json_t *reply =
        moe_exchange_streams(exchange) ? json_array() : tiny_parse(out->data, out->size);
    for (const char *at = out->data; json_is_array(reply) && strcmp(at, "data: [DONE]\n\n") != 0;) {
        const char *end = strchr(at, '\n');
        assert_true(end && end[1] == '\n' && moe_starts_with(at, "data: "));
        json_array_append_new(reply, tiny_parse(at + 6, (size_t)(end - at - 6)));
        at = end + 2;
    }
    moe_exchange_free(exchange);
    return reply;
}

static void assert_reply(moe_exchange *exchange, const char *expected)
{
    json_t *reply = reply_of(exchange);
    assert_json(reply, expected);
    json_decref(reply);
}

/* One member of every choice, in the order of the output. */
static void assert_each(const json_t *reply, const char *key, const char *expected)
{
    json_t *values = json_array();
    const size_t chunks = json_is_array(reply) ? json_array_size(reply) : 1;
    for (size_t i = 0; i < chunks; i++) {
        const json_t *chunk = json_is_array(reply) ? json_array_get(reply, i) : reply;
        const json_t *choices = json_object_get(chunk, "choices");
        for (size_t j = 0; j < json_array_size(choices); j++)
            json_array_append(values, json_object_get(json_array_get(choices, j), key));
    }
    assert_json(values, expected);
    json_decref(values);
}

static void a_whole_chat_reply(void **state)
{
    moe_exchange *exchange = tiny_open(*state, CHAT, "{" HI ",'enable_thinking':true}");
    say_token(exchange, 0, 0, 'a');
    say_token(exchange, 0, 0, TINY_UNTHINK);
    say_token(exchange, 0, 0, 'b');
    say_token(exchange, 0, 0, 0);
    say_token(exchange, 0, 0, TINY_END);
    assert_int_equal(moe_exchange_output(exchange)->size, 0);
    assert_int_equal(moe_exchange_usage(exchange).completion_tokens, 5);
    moe_exchange_finish(exchange, 0, 0, MOE_FINISH_STOP, &(moe_timings){4, 10, 2, 5, 3});
    assert_reply(exchange,
                 "{'id':'id','object':'chat.completion','created':7,'model':'tiny','choices':["
                 "{'index':0,'message':{'role':'assistant','content':'b\\u0000',"
                 "'reasoning_content':'a'},'logprobs':null,'finish_reason':'stop'}],"
                 "'usage':{'prompt_tokens':22,'completion_tokens':5,'total_tokens':27,"
                 "'prompt_tokens_details':{'cached_tokens':2},"
                 "'completion_tokens_details':{'reasoning_tokens':2}},"
                 "'timings':{'cache_n':2,'prompt_n':20,'prompt_ms':4.0,'prompt_per_token_ms':0.2,"
                 "'prompt_per_second':5000.0,'predicted_n':5,'predicted_ms':10.0,"
                 "'predicted_per_token_ms':2.5,'predicted_per_second':400.0,'overruled_n':0,"
                 "'draft_n':5,'draft_n_accepted':3}}");
}

static void a_chat_stream_leaves_its_opening_to_the_host(void **state)
{
    moe_exchange *exchange = tiny_open(*state, CHAT, "{" HI ",'stream':true,'n':2,'stop':'!?'}");
    say(exchange, 0, 1, "<think>a</think>é!");
    say(exchange, 0, 0, "b!?c");
    json_t *chunks = reply_of(exchange);
    assert_each(chunks, "index", "[1,1,1,1,1,0,0]");
    assert_each(chunks, "delta",
                "[{'role':'assistant','content':''},{'reasoning_content':'a'},{'content':'é'},"
                "{'content':'!'},{},{'content':'b'},{}]");
    assert_each(chunks, "finish_reason", "[null,null,null,null,'length',null,'stop']");
    assert_null(json_object_get(json_array_get(chunks, 4), "timings"));
    assert_non_null(json_object_get(json_array_get(chunks, 6), "timings"));
    assert_null(json_object_get(json_array_get(chunks, 6), "usage"));
    json_decref(chunks);
}

static void a_users_text_does_not_open_the_thought(void **state)
{
    tiny_set_template(*state, "{{ messages[0].content }}\n{{ '\\n' }}");
    moe_exchange *exchange =
        tiny_open(*state, CHAT, "{'messages':[{'role':'user','content':'<think>'}]}");
    say(exchange, 0, 0, "a$");
    json_t *reply = reply_of(exchange);
    assert_each(reply, "message", "[{'role':'assistant','content':'a'}]");
    json_decref(reply);
}

#define ENTRY(token, byte)                                    \
    "{'token':'" token "','logprob':-0.5,'bytes':[" byte "]," \
    "'top_logprobs':[{'token':'z','logprob':-9999.0,'bytes':[122]}]}"
#define E_ACUTE \
    "{'refusal':null,'content':[" ENTRY("\\uFFFD", "195") "," ENTRY("\\uFFFD", "169") "]}"

static void chat_logprobs_travel_with_their_text(void **state)
{
    static const char *const cases[][2] = {
        {"{" HI ",'logprobs':true,'top_logprobs':1}", "[" E_ACUTE "]"},
        {"{" HI ",'logprobs':true,'top_logprobs':1,'stream':true}", "[" E_ACUTE ",null]"},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        moe_exchange *exchange = tiny_open(*state, CHAT, cases[i][0]);
        say(exchange, 0, 0, "é$");
        json_t *reply = reply_of(exchange);
        assert_each(reply, "logprobs", cases[i][1]);
        json_decref(reply);
    }
}

static void completions_have_the_older_logprobs(void **state)
{
    moe_exchange *exchange = tiny_open(*state, COMPLETIONS, "{'prompt':'p','logprobs':1}");
    say(exchange, 0, 0, "éz$");
    json_t *reply = reply_of(exchange);
    assert_each(reply, "logprobs",
                "[{'tokens':['bytes:\\\\xc3','bytes:\\\\xa9','z'],'text_offset':[0,0,1],"
                "'token_logprobs':[-0.5,-0.5,-0.5],'top_logprobs':["
                "{'z':-9999.0,'bytes:\\\\xc3':-0.5},{'z':-9999.0,'bytes:\\\\xa9':-0.5},"
                "{'z':-9999.0}]}]");
    json_decref(reply);
}

static void each_prompt_has_its_choices(void **state)
{
    moe_exchange *exchange = tiny_open(
        *state, COMPLETIONS, "{'prompt':['p.',[258,113,200]],'n':2,'echo':true,'stop':'.'}");
    int count;
    const moe_task *tasks = moe_exchange_tasks(exchange, &count);
    assert_true(count == 2 && tasks[1].prompt_count == 3 && tasks[0].seed != tasks[1].seed);
    say(exchange, 1, 1, "d");
    say(exchange, 0, 1, "b$");
    say(exchange, 1, 0, "<think>c.");
    say(exchange, 0, 0, "a");
    json_t *reply = reply_of(exchange);
    assert_each(reply, "index", "[0,1,2,3]");
    assert_each(reply, "text", "['p.a','p.b','<|im_end|>q\\uFFFD<think>c','<|im_end|>q\\uFFFDd']");
    assert_each(reply, "finish_reason", "['length','stop','stop','length']");
    assert_json(json_object_get(json_object_get(reply, "usage"), "total_tokens"), "18");
    json_decref(reply);
}

static void a_completion_may_ask_for_no_tokens(void **state)
{
    moe_exchange *exchange = tiny_open(*state, COMPLETIONS,
                                       "{'prompt':'p','echo':true,'max_tokens':0,'stream':true,"
                                       "'stream_options':{'include_usage':true}}");
    say(exchange, 0, 0, "a");
    json_t *chunks = reply_of(exchange);
    assert_each(chunks, "text", "['p','']");
    assert_each(chunks, "finish_reason", "[null,'length']");
    const json_t *last = json_array_get(chunks, 2);
    assert_json(json_object_get(last, "choices"), "[]");
    assert_json(json_object_get(json_object_get(last, "usage"), "completion_tokens"), "0");
    json_decref(chunks);
}

TEST(a_whole_reply_has_a_size_limit)
{
    static char piece[1024];
    memset(piece, 'a', sizeof(piece));
    tiny_service *tiny = tiny_new(&(moe_str){piece, sizeof(piece)}, 1);
    moe_exchange *exchange = tiny_open(tiny, COMPLETIONS,
                                       "{'n':16,'prompt':['0','1','2','3','4','5','6','7','8','9',"
                                       "'a','b','c','d','e','f']}");
    /* 256 choices have a MiB each. */
    for (int i = 1; i <= 1025; i++)
        assert_int_equal(say_token(exchange, 0, 0, TINY_PIECES), i == 1025);
    for (int i = 0; i < 256; i++)
        moe_exchange_finish(exchange, i / 16, i % 16, MOE_FINISH_STOP, &timings);
    json_t *reply = reply_of(exchange);
    const json_t *first = json_array_get(json_object_get(reply, "choices"), 0);
    assert_json(json_object_get(first, "finish_reason"), "'length'");
    json_decref(reply);
    tiny_free(tiny);
}

static void text_routes_answer_at_once(void **state)
{
    tiny_service *tiny = *state;
    tiny->vocab.add_bos = true;
    static const struct {
        moe_route route;
        const char *body, *answer;
    } cases[] = {
        {MOE_ROUTE_TOKENIZE, "{'content':'a<s><think>','stream':true}", "{'tokens':[97,256,259]}"},
        {MOE_ROUTE_TOKENIZE, "{'content':'<s><think>','parse_special':false}",
         "{'tokens':[60,115,62,259]}"},
        {MOE_ROUTE_TOKENIZE, "{'content':''}", "{'tokens':[]}"},
        {MOE_ROUTE_TOKENIZE, "{'content':'é','add_special':true,'with_pieces':true}",
         "{'tokens':[{'id':256,'piece':'<s>'},{'id':195,'piece':[195]},{'id':169,'piece':[169]}]}"},
        {MOE_ROUTE_DETOKENIZE, "{'tokens':[258,195,169,195]}", "{'content':'<|im_end|>é\\uFFFD'}"},
        {MOE_ROUTE_DETOKENIZE, "{'tokens':[]}", "{'content':''}"},
        {MOE_ROUTE_APPLY_TEMPLATE, "{" HI "}",
         "{'prompt':'<|im_start|>user\\nhi<|im_end|><|im_start|>assistant\\n'}"},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        moe_exchange *exchange = tiny_open(tiny, cases[i].route, cases[i].body);
        int count;
        moe_exchange_tasks(exchange, &count);
        assert_int_equal(count, 0);
        assert_reply(exchange, cases[i].answer);
    }
}

static void streaming_a_token_allocates_nothing(void **state)
{
    if (!count_allocations())
        skip();
    moe_exchange *exchange = tiny_open(
        *state, CHAT, "{" HI ",'stream':true,'stop':'END','logprobs':true,'top_logprobs':1}");
    assert_true(allocations > 0);
    for (int round = 0; round < 100; round++) {
        allocations = 0;
        for (const char *byte = "ENé\"\n\x80"; *byte; byte++) {
            say_token(exchange, 0, 0, (unsigned char)*byte);
            moe_buf_truncate(moe_exchange_output(exchange), 0);
        }
        assert_true(!round || !allocations);
    }
    moe_exchange_free(exchange);
}

/* Replaces one value, or now and then one byte, so that most results are still JSON. */
static void mutate(moe_buf *body, uint64_t *seed)
{
    static const char *const values[] = {
        "null",  "true",      "0",         "-1",
        "16",    "0.5",       "1e308",     "[]",
        "{}",    "''",        "'\\u0000'", "[[1]]",
        "['a']", "'\\ud83d'", "[null]",    "-99999999999999999999"};
    size_t from = random_below(seed, body->size), to = from + 1;
    char byte[2] = {(char)(1 + random_below(seed, 255))};
    const char *with = byte, *next = strpbrk(body->data + from, ":[");
    if (next && random_below(seed, 8)) {
        from = to = (size_t)(next + 1 - body->data);
        for (int depth = 0; to < body->size && (depth || !strchr(",]}", body->data[to])); to++)
            depth += !!strchr("[{", body->data[to]) - !!strchr("]}", body->data[to]);
        with = values[random_below(seed, MOE_COUNT(values))];
    }
    moe_buf changed = {0};
    moe_buf_printf(&changed, "%.*s%s%s", (int)from, body->data, with, body->data + to);
    moe_buf_free(body);
    *body = changed;
}

static void answer_with_noise(moe_exchange *exchange, uint64_t *seed)
{
    int count;
    const moe_task *tasks = moe_exchange_tasks(exchange, &count);
    for (int t = 0; t < count; t++) {
        const moe_task *task = &tasks[t];
        assert_in_range(task->prompt_count, 1, TINY_CONTEXT - 1);
        assert_in_range(task->max_tokens, 1, TINY_CONTEXT - task->prompt_count);
        for (int i = 0; i < task->prompt_count; i++)
            assert_in_range(task->prompt[i], 0, TINY_PIECES - 1);
        for (int choice = 0; choice < task->choices; choice++) {
            bool stopped = false;
            for (int i = 0; i < 4 && !stopped; i++) {
                /* Not NUL: it would be a key of top_logprobs, which jansson cannot read. */
                const int32_t token = 1 + (int32_t)random_below(seed, TINY_PIECES - 1);
                stopped = say_token(exchange, t, choice, token);
            }
            moe_exchange_finish(exchange, t, choice, MOE_FINISH_STOP, &timings);
        }
    }
}

#define OPTIONS                                                                               \
    "'model':'m','stream':true,'stream_options':{'include_usage':true},'n':2,'max_tokens':9," \
    "'temperature':1,'top_k':2,'seed':3,'stop':['a','bc'],'logit_bias':"

static void mutated_bodies_get_a_reply_or_a_400(void **state)
{
    static const struct {
        moe_route route;
        const char *body;
    } originals[] = {
        {CHAT, "{'messages':[{'role':'system','content':'s'},{'role':'user','name':'n','content':"
               "[{'type':'text','text':'t'}]},{'role':'assistant','reasoning_content':'r',"
               "'tool_calls':[{'id':'1','function':{'name':'f','arguments':'{}'}}]},"
               "{'role':'tool','tool_call_id':'1','content':'c'}],'tools':[{'type':'function',"
               "'function':{'name':'f','parameters':{'a':1}}}],'tool_choice':'auto',"
               "'chat_template_kwargs':{'extra':1},'reasoning':{'effort':'low'},'logprobs':true,"
               "'top_logprobs':1," OPTIONS "{'1':2}}"},
        {COMPLETIONS, "{'prompt':['a',[1,2]],'echo':false,'logprobs':1," OPTIONS "[[1,2]]}"},
        {MOE_ROUTE_TOKENIZE, "{'content':'é<s>','with_pieces':true,'add_special':true}"},
        {MOE_ROUTE_DETOKENIZE, "{'tokens':[1,200,258]}"},
    };
    uint64_t seed = 1;
    int accepted = 0;
    for (int round = 0; round < 8000; round++) {
        const size_t which = (size_t)round % MOE_COUNT(originals);
        moe_buf body = {0};
        moe_buf_puts(&body, originals[which].body);
        for (uint32_t changes = 1 + random_below(&seed, 2); changes; changes--)
            mutate(&body, &seed);

        moe_error err;
        moe_exchange *exchange = tiny_try(*state, originals[which].route, body.data, &err);
        if (exchange) {
            accepted++;
            answer_with_noise(exchange, &seed);
            json_decref(reply_of(exchange));
        } else {
            assert_int_equal(moe_error_status(&err), 400);
        }
        moe_buf_free(&body);
    }
    assert_in_range(accepted, 500, 7500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TINY_TEST(a_whole_chat_reply),
        TINY_TEST(a_chat_stream_leaves_its_opening_to_the_host),
        TINY_TEST(a_users_text_does_not_open_the_thought),
        TINY_TEST(chat_logprobs_travel_with_their_text),
        TINY_TEST(completions_have_the_older_logprobs),
        TINY_TEST(each_prompt_has_its_choices),
        TINY_TEST(a_completion_may_ask_for_no_tokens),
        cmocka_unit_test(a_whole_reply_has_a_size_limit),
        TINY_TEST(text_routes_answer_at_once),
        TINY_TEST(streaming_a_token_allocates_nothing),
        TINY_TEST(mutated_bodies_get_a_reply_or_a_400),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
