/* A Responses request gives the very prompt of the chat request that says the same. */
#include "engine/api/seal.h"
#include "tests/support/tiny_service.h"

static char *prompt_of(tiny_service *tiny, moe_route route, const char *body)
{
    tiny->service.context = 4096;
    tiny_set_template(tiny, "{{ tools | tojson }}{{ messages | tojson }}{{ enable_thinking }}");
    moe_exchange *exchange = tiny_open(tiny, route, body);
    int count;
    const moe_task *task = moe_exchange_tasks(exchange, &count);
    char *text = calloc((size_t)task->prompt_count + 1, 1);
    for (int i = 0; i < task->prompt_count; i++)
        text[i] = (char)(task->prompt[i] < TINY_BOS ? task->prompt[i] : '^');
    moe_exchange_free(exchange);
    return text;
}

/* `shown` proves that the prompts hold what the test is about. */
static void assert_same(tiny_service *tiny, const char *responses, const char *chat,
                        const char *shown)
{
    char *actual = prompt_of(tiny, MOE_ROUTE_RESPONSES, responses);
    char *expected = prompt_of(tiny, MOE_ROUTE_CHAT, chat);
    assert_string_equal(actual, expected);
    if (!strstr(actual, shown))
        fail_msg("no %s in %s", shown, actual);
    free(actual);
    free(expected);
}

#define ASK "{'role':'user','content':'q'}"
#define ITEMS(items) "{'input':[" ASK "," items "]}"
#define TURNS(turns) "{'messages':[" ASK "," turns "]}"
#define CALL_ITEM "{'type':'function_call','call_id':'c1','name':'f','arguments':'{}'}"
#define CHAT_CALL(id, name, arguments) \
    "{'id':'" id "','function':{'name':'" name "','arguments':" arguments "}}"
#define CALL_TURN "{'role':'assistant','tool_calls':[" CHAT_CALL("c1", "f", "'{}'") "]}"
#define RESULT_TURN(id, text) "{'role':'tool','tool_call_id':'" id "','content':" text "}"

static void messages_come_in_every_form(void **state)
{
    assert_same(*state, "{'input':'q','instructions':''}", "{'messages':[" ASK "]}", "\"q\"");
    assert_same(*state,
                "{'instructions':'i','input':[{'type':'message','role':'developer','content':["
                "{'type':'input_text','text':'d'}]},{'role':'user','content':[{'type':'input_text',"
                "'text':'a'},{'type':'input_text','text':'b\\ud83d'}]},{'type':'message','id':'m',"
                "'role':'assistant','content':[{'type':'output_text','text':'o'}]},"
                "{'role':'developer','content':'late'}," ASK "]}",
                "{'messages':[{'role':'system','content':'i\\n\\nd'},{'role':'user','content':"
                "'a\\n\\nb\\uFFFD'},{'role':'assistant','content':'o'},"
                "{'role':'system','content':'late'}," ASK "]}",
                "late");
}

static void an_assistants_items_make_one_turn(void **state)
{
    assert_same(
        *state,
        ITEMS(
            "{'type':'reasoning','summary':[],'content':[{'type':'reasoning_text','text':'why'}]},"
            "{'role':'assistant','content':'a'},"
            "{'type':'function_call','call_id':'c1','namespace':'mcp__db','name':'get',"
            "'arguments':'{\\'k\\':100}'},{'role':'assistant','content':'b'},"
            "{'type':'custom_tool_call','call_id':'c2','name':'patch','input':'*** {'},"
            "{'type':'function_call_output','call_id':'c1','output':'one'},"
            "{'type':'custom_tool_call_output','call_id':'c2','output':['two']}"),
        // clang-format off
        TURNS("{'role':'assistant','reasoning_content':'why','content':'a\\n\\nb','tool_calls':["
              CHAT_CALL("c1", "mcp__db__get", "{'k':100}") ","
              CHAT_CALL("c2", "patch", "{'input':'*** {'}") "]},"
              RESULT_TURN("c1", "'one'") "," RESULT_TURN("c2", "'two'")),
        // clang-format on
        "*** {");
}

#define THOUGHT(members) ITEMS("{'type':'reasoning'," members "}," CALL_ITEM)
#define SUMMARY(text) "'summary':[{'type':'summary_text','text':'" text "'}]"

static void a_thought_returns_by_any_of_its_three_members(void **state)
{
    static const char *const bodies[] = {
        THOUGHT(SUMMARY("no") ",'content':[{'type':'reasoning_text','text':'Why é'}]"),
        THOUGHT(SUMMARY("no") ",'content':null,'encrypted_content':'moe1.V2h5IMOp'"),
        THOUGHT(SUMMARY("Why é") ",'content':[],'encrypted_content':'gAAAAABoV2h5'"),
        THOUGHT(SUMMARY("Why é") ",'encrypted_content':'moe1.V2h5IMO'"),
        THOUGHT(SUMMARY("Why é") ",'encrypted_content':'moe1.////'"), /* not UTF-8 */
    };
    for (int i = 0; i < MOE_COUNT(bodies); i++)
        assert_same(
            *state, bodies[i],
            TURNS("{'role':'assistant','reasoning_content':'Why é','tool_calls':[" CHAT_CALL(
                "c1", "f", "'{}'") "]}"),
            "Why é");
}

TEST(a_seal_holds_a_thought_of_any_length)
{
    char text[1600];
    for (size_t i = 0; i < sizeof(text); i++)
        text[i] = (char)(i % 127);
    for (size_t size = 1; size <= sizeof(text); size++) {
        moe_buf sealed = {0}, thought = {0};
        moe_put_sealed(&sealed, "", (moe_str){text, size});
        moe_unseal(&thought, (moe_str){sealed.data + 1, sealed.size - 2});
        assert_int_equal(thought.size, size);
        assert_memory_equal(thought.data, text, size);
        moe_buf_free(&sealed);
        moe_buf_free(&thought);
    }
}

#define RESULT(output) \
    ITEMS(CALL_ITEM ",{'type':'function_call_output','call_id':'c1','output':" output "}")
#define CHAT_RESULT(text) TURNS(CALL_TURN "," RESULT_TURN("c1", text))

static void a_result_is_text_whatever_it_was(void **state)
{
    assert_same(*state, RESULT("[{'type':'input_image','image_url':'data:image/png;base64,QUJD'}]"),
                CHAT_RESULT("'[An image was left out here: this model reads only text.]'"),
                "An image");
    assert_same(*state, RESULT("{'sum':[1,2]}"), CHAT_RESULT("'{\\'sum\\': [1, 2]}'"), "sum");
    assert_same(*state, RESULT("[1,2]"), CHAT_RESULT("'[1, 2]'"), "[1, 2]");
    assert_same(*state, RESULT("{'type':'rain','mm':3}"),
                CHAT_RESULT("'{\\'type\\': \\'rain\\', \\'mm\\': 3}'"), "rain");
    assert_same(*state, RESULT("['a',1]"), CHAT_RESULT("'[\\'a\\', 1]'"), ", 1]");
    assert_same(*state, RESULT("[]"), CHAT_RESULT("''"), "c1");
    assert_same(*state, RESULT("null"), CHAT_RESULT("''"), "c1");
}

static void odd_items_are_not_fatal(void **state)
{
    assert_same(
        *state,
        ITEMS("{'type':'web_search_call','id':'w'},{'type':'compaction','encrypted_content':"
              "'x'},{'type':'reasoning','summary':[],'encrypted_content':'foreign'},"
              "{'type':'function_call_output','call_id':'gone','output':'orphan'},"
              "{'type':'function_call','call_id':'c1','name':'f','arguments':'{\\'a\\':'}"),
        TURNS(RESULT_TURN("gone", "'orphan'") ",{'role':'assistant','tool_calls':[" CHAT_CALL(
            "c1", "f", "'{\\'a\\':'") "]}"),
        "orphan");
}

#define FUNCTION(name) "{'type':'function','name':'" name "','description':'d','parameters':{}}"
#define CHAT_FUNCTION(name) \
    "{'type':'function','function':{'name':'" name "','description':'d','parameters':{}}}"

static void the_model_sees_all_tools_but_hosted_ones(void **state)
{
    // clang-format off
    assert_same(*state,
                "{'tools':[" FUNCTION("f") ",{'type':'web_search'},"
                "{'type':'namespace','name':'ns','tools':[" FUNCTION("a") "," FUNCTION("b") "]}],"
                "'input':[{'type':'additional_tools','role':'developer',"
                "'tools':[" FUNCTION("g") "]}," ASK "]}",
                "{'tools':[" CHAT_FUNCTION("f") "," CHAT_FUNCTION("ns__a") ","
                CHAT_FUNCTION("ns__b") "," CHAT_FUNCTION("g") "],'messages':[" ASK "]}",
                "ns__b");
    // clang-format on

    char *prompt =
        prompt_of(*state, MOE_ROUTE_RESPONSES,
                  "{'input':'q','tools':[{'type':'custom','name':'patch','format':{'type':"
                  "'grammar','syntax':'lark','definition':'start: BEGIN'}},"
                  "{'type':'function','name':'later','defer_loading':true}]}");
    assert_contains(prompt, "start: BEGIN");
    assert_contains(prompt, "later");
    free(prompt);
}

static void the_effort_switches_thinking(void **state)
{
    assert_same(*state, "{'input':'q','reasoning':{'effort':'none'}}",
                "{'messages':[" ASK "],'enable_thinking':false}", "False");
    assert_same(*state, "{'input':'q','reasoning':{'effort':'xhigh'}}",
                "{'messages':[" ASK "],'enable_thinking':true}", "True");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        TINY_TEST(messages_come_in_every_form),
        TINY_TEST(an_assistants_items_make_one_turn),
        TINY_TEST(a_thought_returns_by_any_of_its_three_members),
        cmocka_unit_test(a_seal_holds_a_thought_of_any_length),
        TINY_TEST(a_result_is_text_whatever_it_was),
        TINY_TEST(odd_items_are_not_fatal),
        TINY_TEST(the_model_sees_all_tools_but_hosted_ones),
        TINY_TEST(the_effort_switches_thinking),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
