/* The pure functions that a host calls: routing, the body scanner, and its own replies. */
#include "tests/support/tiny_service.h"

TEST(paths_route_on_their_end)
{
    static const struct {
        const char *path;
        moe_route route;
        const char *id;
    } cases[] = {
        {"/v1/chat/completions", MOE_ROUTE_CHAT, NULL},
        {"/chat/completions/", MOE_ROUTE_CHAT, NULL},
        {"/models/qwen/v1/chat/completions", MOE_ROUTE_CHAT, NULL},
        {"/v1/completions", MOE_ROUTE_COMPLETIONS, NULL},
        {"/mychat/completions", MOE_ROUTE_COMPLETIONS, NULL},
        {"/v1/models", MOE_ROUTE_MODELS, NULL},
        {"/v1/models/", MOE_ROUTE_MODELS, NULL},
        {"/v1/models/a", MOE_ROUTE_MODEL, "a"},
        {"/v1/models/Qwen/Qwen3.5-0.8B", MOE_ROUTE_MODEL, "Qwen/Qwen3.5-0.8B"},
        {"/models/x/v1/models/y", MOE_ROUTE_MODEL, "y"},
        {"/props", MOE_ROUTE_PROPS, NULL},
        {"/v1/status", MOE_ROUTE_STATUS, NULL},
        {"/v1/tokenize", MOE_ROUTE_TOKENIZE, NULL},
        {"/v1/detokenize", MOE_ROUTE_DETOKENIZE, NULL},
        {"/v1/apply-template", MOE_ROUTE_APPLY_TEMPLATE, NULL},
        {"/v1/responses", MOE_ROUTE_RESPONSES, NULL},
        {"/v1/messages", MOE_ROUTE_MESSAGES, NULL},
        {"/v1/messages/count_tokens", MOE_ROUTE_COUNT_TOKENS, NULL},
        {"/v1/responses/resp_1", MOE_ROUTE_NONE, NULL},
        {"/v1/messages/batches", MOE_ROUTE_NONE, NULL},
        {"", MOE_ROUTE_NONE, NULL},
        {"/", MOE_ROUTE_NONE, NULL},
        {"/api/tags", MOE_ROUTE_NONE, NULL},
        {"/v1/mymodels", MOE_ROUTE_NONE, NULL},
        {"/v1/chat/completions/x", MOE_ROUTE_NONE, NULL},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        size_t offset = 0;
        const char *path = cases[i].path;
        assert_int_equal(moe_route_find(path, strlen(path), &offset), cases[i].route);
        if (cases[i].id)
            assert_string_equal(path + offset, cases[i].id);
    }
}

static moe_scan scan_in_slices(const char *body, size_t first, size_t others)
{
    moe_scan scan = {0};
    const size_t size = strlen(body);
    moe_scan_feed(&scan, body, first);
    for (size_t at = first; at < size; at += others)
        moe_scan_feed(&scan, body + at, moe_least_size(size - at, others));
    return scan;
}

TEST(scanner_agrees_at_every_split)
{
    static const struct {
        const char *body, *model;
        bool stream;
    } cases[] = {
        {"{\"model\":\"a\",\"stream\":true}", "a", true},
        {"\xEF\xBB\xBF {\r\n\t\"stream\" : true ,\r\n \"model\" : \"a b\"\r\n}", "a b", true},
        {"{\"m\":[{\"model\":\"no\",\"stream\":true}],\"model\":\"a\"}", "a", false},
        {"{\"x\":\"\\\",\\\"stream\\\":true,}]\\\\\",\"model\":\"a\"}", "a", false},
        {"{\"x\":\"model\",\"y\":\"stream\",\"z\":true}", "", false},
        {"{\"models\":\"no\",\"streaming\":true,\"stream_options\":{}}", "", false},
        {"{\"model\":\"a\",\"\":\"b\",\"model\\u0000\":\"c\"}", "a", false},
        {"{\"mod\\u0065l\":\"a\\/\\u00e9\\n\\uD83D\\ude00\",\"\\u0073tream\":true}", "a/é\n😀",
         true},
        {"{\"model\":\"\\ud83d-\\ude00\\ud83d\\ud83d\"}", "\uFFFD-\uFFFD\uFFFD\uFFFD", false},
        {"{\"model\":\"a\\u0000b\"}", "a\uFFFDb", false},
        {"{\"model\":\"first\",\"stream\":true,\"model\":\"b\",\"stream\":false}", "b", false},
        {"{\"model\":\"a\",\"stream\":true,\"model\":null,\"stream\":null}", "", false},
        {"{\"model\":[\"a\"],\"stream\":\"true\"}", "", false},
        {"{\"model\":{\"model\":\"a\"},\"stream\":[true]}", "", false},
        {"{\"n\":1,\"a\":[[],{}],\"stream\":true}", "", true},
        {"[\"model\",\"a\",{\"model\":\"a\"}]", "", false},
        {"{}{\"model\":\"a\"}", "", false},
        {"]]}{\"model\":\"a\"}", "", false},
    };
    for (int i = 0; i < MOE_COUNT(cases); i++) {
        const size_t size = strlen(cases[i].body);
        for (size_t split = 0; split <= 2 * size; split++) {
            const moe_scan scan = scan_in_slices(cases[i].body, split / 2, split % 2 ? 1 : size);
            assert_string_equal(scan.model, cases[i].model);
            assert_int_equal(scan.stream, cases[i].stream);
            assert_false(scan.model_too_long);
        }
    }
}

TEST(scanner_reports_a_name_that_does_not_fit)
{
    char body[2 * MOE_NAME_SIZE];
    for (int length = MOE_NAME_SIZE - 1; length <= MOE_NAME_SIZE; length++) {
        snprintf(body, sizeof(body), "{\"model\":\"%0*d\",\"stream\":true}", length, 0);
        const moe_scan scan = scan_in_slices(body, 0, 7);
        assert_int_equal(scan.model_too_long, length == MOE_NAME_SIZE);
        assert_int_equal(strlen(scan.model), MOE_NAME_SIZE - 1);
        assert_true(scan.stream);
    }
}

/* The same at every split. `quoted` has ' for ". */
static uint64_t conversation_of(const char *quoted)
{
    char *body = with_double_quotes(quoted);
    const size_t size = strlen(body);
    const uint64_t hash = scan_in_slices(body, 0, 1).conversation;
    for (size_t split = 0; split <= size; split++)
        assert_int_equal(scan_in_slices(body, split, size).conversation, hash);
    free(body);
    return hash;
}

#define SYSTEM "{'role':'system','content':'Be brief.'}"
#define ASKED "{'role':'user','content':'Why é?'}"
#define ANSWERED "{'role':'assistant','content':'So.'},{'role':'user','content':'More'}"
#define NOTES "{'role':'developer','content':'Rules'},{'role':'user','content':'Notes'}"
#define CHATML "<|im_start|>system\\nA helpful assistant<|im_end|><|im_start|>user\\n"

TEST(a_conversation_has_one_hash_of_its_own)
{
    static const char *const conversations[][8] = {
        {
            "{'messages':[" SYSTEM "," ASKED "]}",
            "{'model':'m','messages':[" SYSTEM "," ASKED "," ANSWERED "],'tools':[{'text':'t'}]}",
            "{'messages':[{'content':'Be brief. ','role':'developer'},"
            "{'content':'Why \\u00e9?\\n','name':'n','r\\u006fle':'user'}]}",
            "{'messages':[" SYSTEM ",{'content':[{'type':'text','text':'Why'},"
            "{'cache_control':{'type':'ephemeral','text':'no'},'text':'é?'}],'role':'user'}]}",
            "{'messages':[" SYSTEM "," ASKED ",{'role':'system','content':'Reminder'}]}",
            "{'messages':[" SYSTEM ",{'role':'assistant','content':'Hello'}," ASKED "," ANSWERED
            "]}",
            "{'prompt_cache_key':null,'messages':[" SYSTEM "," ASKED "],'prompt_cache_key':''}",
        },
        {"{'messages':[" SYSTEM ",{'role':'user','content':'How?'}]}"},
        {"{'messages':[{'role':'system','content':'Be long.'}," ASKED "]}"},
        {"{'messages':[" ASKED "]}", "{'input':'Why é?'}", "{'input':[" ASKED "," ANSWERED "]}"},
        {
            "{'system':'Be brief.','messages':[" ASKED "]}",
            "{'messages':[" ASKED "," ANSWERED "],'system':[{'type':'text','text':"
            "'x-anthropic-billing-header: cch=1;'},{'text':'Be brief.','cache_control':{}}]}",
            "{'system':'x-anthropic-billing-header: cch=2;\\nBe brief.','messages':[" ASKED "]}",
        },
        {"{'system':'x-anthropic-other: 1\\nBe brief.','messages':[" ASKED "]}"},
        {
            "{'instructions':'Code.','input':[" NOTES "," ASKED "]}",
            "{'input':[" NOTES "," ASKED ",{'type':'reasoning','content':[{'text':'Hm'}]}," NOTES
            "],'instructions':'Code.'}",
        },
        {"{'instructions':'Code.','input':[" NOTES ",{'role':'user','content':'How?'}]}"},
        {
            "{'prompt_cache_key':'a','input':[" ASKED "]}",
            "{'input':'Compacted','prompt_cache_key':'a'}",
        },
        {"{'prompt_cache_key':'b','input':[" ASKED "]}"},
        {
            "{'prompt':'" CHATML "Why?<|im_end|><|im_start|>assistant\\n'}",
            "{'prompt':['" CHATML "Why?<|im_end|><|im_start|>assistant\\nSo.<|im_end|>More']}",
        },
        {"{'prompt':'" CHATML "How?<|im_end|><|im_start|>assistant\\n'}"},
        {"{'prompt':[1,2,3]}", "{'prompt':[[1, 2, 3]]}"},
        {"{'prompt':[1,2,4]}"},
    };
    uint64_t hashes[MOE_COUNT(conversations)];
    for (int i = 0; i < MOE_COUNT(conversations); i++) {
        hashes[i] = conversation_of(conversations[i][0]);
        assert_int_not_equal(hashes[i], 0);
        for (const char *const *turn = conversations[i] + 1; *turn; turn++)
            assert_int_equal(conversation_of(*turn), hashes[i]);
        for (int other = 0; other < i; other++)
            assert_int_not_equal(hashes[other], hashes[i]);
    }
    assert_int_equal(conversation_of("{'content':'a','x':{'prompt':'b'},'messages':[]}"), 0);
}

static uint64_t conversation_after_filler(const char *start, const char *end)
{
    char body[2048];
    snprintf(body, sizeof(body), "{'prompt':'%s%01500d%s'}", start, 0, end);
    return conversation_of(body);
}

TEST(a_long_prompt_is_known_by_its_head_or_up_to_its_first_answer)
{
    assert_int_equal(conversation_after_filler("a", ""), conversation_after_filler("a", "more"));
    assert_int_not_equal(conversation_after_filler("a", ""), conversation_after_filler("b", ""));
    assert_int_not_equal(conversation_after_filler("a", "Why?||>assistant"),
                         conversation_after_filler("a", "How?||>assistant"));
}

TEST(only_the_start_of_a_huge_opening_counts)
{
    static char body[200000];
    uint64_t hashes[3];
    for (int i = 0; i < 3; i++) {
        snprintf(body, sizeof(body), "{\"input\":\"%0100000d%050000d\"}", i / 2, i);
        hashes[i] = scan_in_slices(body, 0, 4093).conversation;
    }
    assert_int_equal(hashes[0], hashes[1]);
    assert_int_not_equal(hashes[0], hashes[2]);
}

TEST(jobs_get_distinct_ids)
{
    moe_job first, second;
    moe_job_init(&first, MOE_ROUTE_CHAT, "m", 5);
    moe_job_init(&second, MOE_ROUTE_CHAT, "m", 5);
    assert_memory_equal(first.id, "chatcmpl-", 9);
    assert_string_not_equal(first.id, second.id);
    assert_string_equal(first.model, "m");
    assert_int_equal(first.body_size, 5);
}

static void assert_body(moe_text text, const char *expected)
{
    json_t *body = tiny_parse(text.data, text.size);
    assert_json(body, expected);
    json_decref(body);
    free(text.data);
}

static void assert_event(moe_text text, const char *expected)
{
    assert_memory_equal(text.data, "data: ", 6);
    assert_ptr_equal(strchr(text.data, '\n'), text.data + text.size - 2);
    memset(text.data, ' ', 6);
    assert_body(text, expected);
}

#define MODEL_OBJECT                                                                          \
    "{'id':'a/b','object':'model','created':1700000000,'owned_by':'ngx_moe','type':'model',"  \
    "'display_name':'a/b','created_at':'2023-11-14T22:13:20Z','lifecycle':'active',"          \
    "'context_length':512,'context_window':512,'context_size':512,'max_model_len':512,"       \
    "'n_ctx':512,'max_input_tokens':512,'meta':{'n_ctx':512,'n_ctx_train':512,'n_vocab':261," \
    "'size':5000000000,'architecture':'llama'}}"

static void listings_give_the_served_window(void **state)
{
    tiny_service *tiny = *state;
    const moe_listing listing = {"a/b", (const moe_model *)&tiny->service};
    assert_body(moe_write_model(&listing), MODEL_OBJECT);
    assert_body(moe_write_models((moe_listing[]){listing, listing}, 2),
                "{'object':'list','data':[" MODEL_OBJECT "," MODEL_OBJECT
                "],'has_more':false,'first_id':'a/b','last_id':'a/b'}");

    tiny_set_template(tiny, "a\nb");
    assert_body(moe_write_props(&listing),
                "{'default_generation_settings':{'n_ctx':512,'params':{'temperature':0.6,"
                "'top_k':20,'top_p':0.95,'min_p':0.0,'presence_penalty':0.0,"
                "'frequency_penalty':0.0,'repeat_penalty':1.0,'n_predict':-1,'max_tokens':-1}},"
                "'n_ctx':512,'total_slots':4,'model_alias':'a/b',"
                "'modalities':{'vision':false,'audio':false},'chat_template':'a\\nb',"
                "'bos_token':'<s>','eos_token':'<|im_end|>','build_info':'ngx_moe " MOE_VERSION
                "'}");
}

TEST(errors_have_openais_shape)
{
    static const int statuses[] = {400, 400, 404, 404, 405, 413, 503, 503, 500, 401, 403, 429, 429};
    for (int i = 0; i < MOE_COUNT(statuses); i++)
        assert_int_equal(moe_error_status(&(moe_error){.kind = MOE_E_INVALID + i}), statuses[i]);

    const moe_error cut = {MOE_E_INVALID, "n", "cut \xE2\x82"};
    assert_body(moe_write_error(MOE_ROUTE_CHAT, &cut),
                "{'error':{'message':'cut \\uFFFD','type':'invalid_request_error','param':'n',"
                "'code':null}}");
    moe_stream stream = {.job = &(moe_job){.route = MOE_ROUTE_CHAT}};
    const moe_error overflow = {MOE_E_CONTEXT, "", "a\nb"};
    assert_event(moe_write_error_event(&stream, &overflow),
                 "{'error':{'message':'a\\nb','type':'invalid_request_error','param':null,"
                 "'code':'context_length_exceeded'}}");
}

TEST(the_hosts_events_are_real_chunks)
{
    moe_job job = {.route = MOE_ROUTE_CHAT, .created = 7, .id = "id", .model = "m"};
    moe_stream stream = {.job = &job};
    assert_event(moe_write_opening(&stream),
                 "{'id':'id','object':'chat.completion.chunk','created':7,'model':'m','choices':["
                 "{'index':0,'delta':{'role':'assistant','content':''},'logprobs':null,"
                 "'finish_reason':null}]}");
    assert_event(moe_write_keepalive(&stream),
                 "{'id':'id','object':'chat.completion.chunk','created':7,'model':'m','choices':["
                 "{'index':0,'delta':{},'logprobs':null,'finish_reason':null}]}");

    job.route = MOE_ROUTE_COMPLETIONS;
    assert_event(moe_write_keepalive(&stream),
                 "{'id':'id','object':'text_completion','created':7,'model':'m','choices':["
                 "{'index':0,'text':'','logprobs':null,'finish_reason':null}]}");
    const moe_text opening = moe_write_opening(&stream);
    assert_non_null(opening.data);
    assert_int_equal(opening.size, 0);
    free(opening.data);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(paths_route_on_their_end),
        cmocka_unit_test(scanner_agrees_at_every_split),
        cmocka_unit_test(scanner_reports_a_name_that_does_not_fit),
        cmocka_unit_test(a_conversation_has_one_hash_of_its_own),
        cmocka_unit_test(a_long_prompt_is_known_by_its_head_or_up_to_its_first_answer),
        cmocka_unit_test(only_the_start_of_a_huge_opening_counts),
        cmocka_unit_test(jobs_get_distinct_ids),
        TINY_TEST(listings_give_the_served_window),
        cmocka_unit_test(errors_have_openais_shape),
        cmocka_unit_test(the_hosts_events_are_real_chunks),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
