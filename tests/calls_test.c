/* Tokens to calls: the same events wherever tokens split the bytes, whatever the model writes. */
#include "tests/support/call_examples.h"
#include "tests/support/tiny_service.h"

enum {
    JSON = 1,     /* the template's form */
    THINKING = 2, /* the prompt has opened a thought */
    AT_LIMIT = 4, /* the model did not end the turn */
    UNMASKED = 8, /* no mask would let it be said */
    ONE_CALL = 16,
    DEFERRED = 32, /* names are free */
    ONLY_PING = 64,
    NONE = 128,
};

typedef struct example {
    const char *said, *events;
    unsigned flags;
    const char *stop;
} example;

#define OPEN(name) "<tool_call>\n<function=" name ">\n"
#define CLOSE "</function>\n</tool_call>"
#define CALL(name, parameters) OPEN(name) parameters CLOSE
#define IS(key, value) "<parameter=" key ">\n" value "\n</parameter>\n"
#define JSON_CALL(body) "<tool_call>\n" body "\n</tool_call>"
#define LS CALL("ls", IS("path", "."))
#define JSON_LS JSON_CALL("{\"name\": \"ls\", \"arguments\": {\"path\": \".\"}}")
#define LISTED "ls({\"path\": \".\"})"
#define SET(key, value, json) CALL("set", IS(key, value)), "set({\"" key "\": " json "})"
#define PROSE(text) text, "S[" text "]"

static void make_rules(moe_reply_rules *rules, const tiny_service *tiny, const example *e)
{
    *rules = (moe_reply_rules){
        .vocab = &tiny->vocab,
        .tokenizer = tiny->service.tokenizer,
        .thought = e->flags & THINKING ? MOE_THOUGHT_OPEN : MOE_THOUGHT_MAY_OPEN,
        .tools = {.choice = e->flags & NONE ? MOE_CHOOSE_NONE : MOE_CHOOSE_AUTO,
                  .one_call = e->flags & ONE_CALL,
                  .open_names = e->flags & DEFERRED},
        .receive = log_event,
    };
    moe_error err;
    add_example_tools(&rules->tools);
    if (e->flags & ONLY_PING)
        assert_false(moe_toolset_allow(&rules->tools, (moe_str){0}, (moe_str){"ping", 4}, &err));
    if (e->stop)
        assert_false(moe_stops_add(&rules->stops, moe_str_of(e->stop), &err));
    const moe_call_form form = e->flags & JSON ? MOE_CALLS_JSON : MOE_CALLS_XML;
    assert_false(moe_toolset_prepare(&rules->tools, form, &err));
}

static void free_rules(moe_reply_rules *rules)
{
    moe_toolset_free(&rules->tools);
    moe_stops_free(&rules->stops);
}

static void say_bytes(moe_reply *reply, const char *bytes)
{
    for (; *bytes; bytes++)
        moe_reply_token(reply, (unsigned char)*bytes);
}

static void conclude(moe_reply *reply, event_log *log, const example *e)
{
    moe_reply_end(reply, !(e->flags & AT_LIMIT));
    close_log(log);
    if (log->fault || strcmp(log->text.data, e->events) != 0)
        fail_msg("\nsaid     %s\nexpected %s\nbut got  %s\n%s", e->said, e->events, log->text.data,
                 log->fault ? log->fault : "");
    assert_int_equal(reply->calls_begun, log->calls);
    assert_int_equal(reply->calls_complete, log->calls - log->cut_off);
    moe_reply_free(reply);
    moe_buf_free(&log->text);
    *log = (event_log){0};
}

/* As two tokens in every way, and a byte at a time. */
static void check_every_split(const example *e)
{
    const size_t size = strlen(e->said);
    moe_str *pieces = calloc(2 * size, sizeof(*pieces));
    for (size_t cut = 0; cut < size; cut++) {
        pieces[2 * cut] = (moe_str){e->said, cut ? cut : 1};
        pieces[2 * cut + 1] = (moe_str){e->said + cut, size - cut};
    }
    tiny_service *tiny = tiny_new(pieces, 2 * (int)size);
    moe_reply_rules rules;
    make_rules(&rules, tiny, e);
    moe_reply reply;
    event_log log = {0};
    for (int guided = 0; guided <= !(e->flags & UNMASKED); guided++) {
        rules.tools.syntax_guided = rules.tools.values_guided = guided;
        for (int cut = 0; cut < (int)size; cut++) {
            moe_reply_init(&reply, &rules, &log);
            if (cut)
                moe_reply_token(&reply, TINY_PIECES + 2 * cut);
            moe_reply_token(&reply, TINY_PIECES + 2 * cut + 1);
            conclude(&reply, &log, e);
        }
        moe_reply_init(&reply, &rules, &log);
        say_bytes(&reply, e->said);
        conclude(&reply, &log, e);
    }
    free_rules(&rules);
    tiny_free(tiny);
    free(pieces);
}

#define CHECK(...)                                       \
    do {                                                 \
        static const example examples[] = {__VA_ARGS__}; \
        for (int i = 0; i < MOE_COUNT(examples); i++)    \
            check_every_split(&examples[i]);             \
    } while (0)

/* Most examples have no flags, and hardly any a stop string. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

TEST(calls_and_text_alternate)
{
    CHECK({LS, LISTED}, {JSON_LS, LISTED, JSON}, {"\n\n" LS "\n", LISTED},
          {"Looking.\n\n" LS, "S[Looking.]" LISTED}, {"Looking." LS, "S[Looking.]" LISTED},
          {"Hm.\n</think>\n\n" LS, "T[Hm.]" LISTED, THINKING},
          {LS "\n" CALL("ping", ""), LISTED "ping({})"}, {JSON_LS JSON_LS, LISTED LISTED, JSON},
          {"A\n" LS "\nB\n" LS "\n\nC\n", "S[A]" LISTED "S[\nB]" LISTED "S[\n\nC\n]"},
          {LS "\n\nDone.", LISTED "S[Done.]"},
          {"```\nx\n```\n" LS, "S[```\nx\n```]" LISTED, AT_LIMIT},
          {"```x``` and\n" LS, "S[```x``` and]" LISTED, AT_LIMIT},
          {CALL("mcp__files__stat", IS("path", "é")), "mcp__files/stat({\"path\": \"é\"})"},
          {CALL("rm", IS("n", "1") IS("s", "a b")), "rm({\"n\": 1, \"s\": \"a b\"})"},
          {PROSE(LS), NONE});
}

TEST(strings_are_kept_byte_for_byte)
{
    CHECK({SET("string", "", "\"\"")}, {SET("string", "\n\n", "\"\\n\\n\"")},
          {SET("string", "  if a:\r\n\tb = \"\\n\"\n", "\"  if a:\\r\\n\\tb = \\\"\\\\n\\\"\\n\"")},
          {SET("string", "語😀\x01 &amp;", "\"語😀\\u0001 &amp;\"")},
          {SET("string", "\xff\xe8\xaa", "\"\uFFFD\uFFFD\"")},
          {SET("string", "a\n</parameter>\nb", "\"a\\n</parameter>\\nb\"")},
          {SET("string", "</parameter></function>", "\"</parameter></function>\"")},
          {SET("string", "\n</parameter>", "\"\\n</parameter>\"")},
          {SET("string", "<parameter=x>\n</think>", "\"<parameter=x>\\n</think>\"")},
          {SET("string", "a\n" CALL("ls", "") "\nb",
               "\"a\\n<tool_call>\\n<function=ls>\\n</function>\\n</tool_call>\\nb\"")},
          {JSON_CALL("{\"name\": \"ls\", \"arguments\": {\"path\": \"</tool_call>}\\u00e9\\\"\"}}"),
           "ls({\"path\": \"</tool_call>}\\u00e9\\\"\"})", JSON});
}

TEST(the_schema_gives_the_type)
{
    CHECK({SET("string", "123", "\"123\"")}, {SET("string", "True", "\"True\"")},
          {SET("string", "\"a\"", "\"\\\"a\\\"\"")}, {SET("string", "[1]", "\"[1]\"")},
          {SET("number", "100", "100")}, {SET("number", " -1.50E+3 ", "-1.50E+3")},
          {SET("number", "123456789012345678901234567890", "123456789012345678901234567890")},
          {SET("boolean", "True", "true")}, {SET("boolean", "false", "false")},
          {SET("paths", "[\"a\",\"b\"]", "[\"a\", \"b\"]")}, {SET("paths", "None", "null")},
          {SET("object", "{\n \"b\":{},\"a\":[1.0,[]]\n}", "{\"b\": {}, \"a\": [1.0, []]}")},
          {SET("maybe", "null", "null")}, {SET("maybe", "nullable", "\"nullable\"")},
          {SET("maybe", "7", "\"7\"")}, {SET("either", "7", "7")}, {SET("either", "3", "\"3\"")},
          {SET("either", "7 up", "\"7 up\"")}, {SET("either", "[\"a\"]", "[\"a\"]")},
          {SET("either", "[1]", "\"[1]\"")}, {SET("enum", "1", "\"1\"")}, {SET("enum", "2", "2")},
          {SET("any", "{\"a\": True}", "{\"a\": true}")}, {SET("any", " 007", "\" 007\"")});
}

TEST(values_that_no_mask_would_allow)
{
    CHECK({SET("array", "['it\\'s \"\\x41\"', None,]", "[\"it's \\\"\\u0041\\\"\", null]")},
          {SET("array", "[\"\\d\\users\n\"]", "[\"\\\\d\\\\users\\n\"]")},
          {SET("array", "[1, 2", "\"[1, 2\""), UNMASKED},
          {SET("array", "[1] or 2", "\"[1] or 2\""), UNMASKED},
          {SET("object", "{\"a\":}", "\"{\\\"a\\\":}\""), UNMASKED},
          {SET("array", "[,]", "\"[,]\""), UNMASKED}, {SET("number", "ten", "\"ten\"")},
          {SET("number", "1.", "\"1.\""), UNMASKED}, {SET("number", "", "\"\"")},
          {SET("number", "[1]", "[1]")}, {SET("other", "1", "1")},
          {SET("number", "1}, \"x\": {", "\"1}, \\\"x\\\": {\""), UNMASKED});
}

TEST(sloppy_xml_is_still_a_call)
{
    CHECK({"I'll look.\n\n<function=ls>\n" IS("path", ".") CLOSE, "S[I'll look.]" LISTED, AT_LIMIT},
          {"I'll look. <function=ls>\n" IS("path", ".") CLOSE, "S[I'll look.]" LISTED},
          {"<function=new>\n</function>", "new({})", DEFERRED},
          {"<tool_call><function=ls><parameter=path>.</parameter></function></tool_call>", LISTED},
          {OPEN("ls") "<parameter=path>\n.</parameter>\n\n" CLOSE, LISTED},
          {"<tool_call>\n<function=ls\n<parameter=path\n.\n</parameter>\n</function>", LISTED},
          {OPEN("ls") "<parameter=path>\n.\n" CLOSE, LISTED},
          {OPEN("ls") IS("path", ".") "</tool_call>\n", LISTED},
          {"<tool_call>\n" LS "\n</tool_call>\n<tool_call>", LISTED},
          {OPEN("ping") "</function>\n<function=ping>\n" CLOSE, "ping({})ping({})"},
          {CALL("ls", "{\"path\": \".\"}\n"), "ls({\"arguments\": {\"path\": \".\"}})"},
          {JSON_LS, LISTED}, {LS, LISTED, JSON});
}

#define JSON_LS_WITH(rest) JSON_CALL("{\"name\": \"ls\"" rest)

TEST(sloppy_json_is_still_a_call)
{
    CHECK({JSON_CALL("{\"arguments\":{\"path\":\".\"},\"name\":\"\\u006cs\"}"), LISTED, JSON},
          {JSON_CALL("{'name': 'ls', 'parameters': {'path': '.'},}"), LISTED, JSON},
          {JSON_LS_WITH(", \"id\": 1, \"arguments\": {\"path\": \".\"}, \"n\": 2}"), LISTED, JSON},
          {JSON_LS_WITH(", \"arguments\": \"{\\\"path\\\": \\\".\\\"}\"}"), LISTED, JSON},
          {JSON_LS_WITH(", \"path\": \".\"}"), LISTED, JSON},
          {JSON_LS_WITH(", \"arguments\": {\"path\": \".\"}"), LISTED, JSON},
          {JSON_LS_WITH(", \"arguments\": {\"path\": \".\"}}}"), LISTED, JSON},
          {JSON_LS_WITH("}"), "ls({})", JSON},
          {JSON_LS_WITH(", \"arguments\": {}}"), "ls({})", JSON},
          {JSON_LS_WITH(", \"arguments\": null}"), "ls({})", JSON},
          {JSON_LS_WITH(", \"arguments\": 5}"), "ls({\"arguments\": 5})", JSON},
          {JSON_LS_WITH(", \"arguments\": {\"path\": \"a\"b\"}}"),
           "ls({\"arguments\": \"{\\\"path\\\": \\\"a\\\"b\\\"}}\"})", JSON | UNMASKED});
}

TEST(custom_tools_get_raw_text)
{
    CHECK({CALL("patch", IS("input", "*** \"a\"\n+\\1\n")), "patch(*** \"a\"\n+\\1\n)"},
          {CALL("patch", "*** a\n"), "patch(*** a)"}, {CALL("patch", IS("input", "")), "patch()"},
          {CALL("patch", IS("input", "1")), "patch(1)", THINKING},
          {JSON_CALL("{\"name\": \"patch\", \"arguments\": {\"input\": \"a\\n\\u00e9\"}}"),
           "patch(a\né)", JSON},
          {OPEN("patch") "<parameter=input>\nab", "patch(ab!", AT_LIMIT});
}

TEST(mentions_stay_prose)
{
    CHECK({PROSE("Write <tool_call> and then <function=ls> or </tool_call>. ")},
          {PROSE("<tool_call> is the tag: <tool_call>")}, {PROSE("<tool_call>\nis the tag")},
          {PROSE("<function=ls> lists.\n<function=NAME>\n</function>")},
          {PROSE("<tool_call>\n<functional>")}, {PROSE("<tool_call>\n{a} <tool_call>\n{}"), JSON},
          {PROSE("Use <tool_call><function=ping></function></tool_call> for that.")},
          {PROSE("Use `" LS "`")}, {PROSE("So:\n```xml\n" LS "\n```")},
          {PROSE("````\n```\n" LS "\n```\n````\n")}, {PROSE("a < b <t <func\n")},
          {"Not <function=ls><parameter=path>x but\n" LS,
           "S[Not <function=ls><parameter=path>x but]" LISTED},
          {"```\nunclosed\n" LS, "S[```\nunclosed]" LISTED});
}

#define ONLY_THOUGHT(text) text, "T[" text "]"

TEST(a_call_in_thought_counts_if_valid_and_last)
{
    CHECK({"I look.\n\n" LS, "T[I look.]" LISTED, THINKING},
          {"I look.\n" JSON_LS "\n", "T[I look.]" LISTED, THINKING | JSON},
          {"<think>" LS "\n" LS "\n</think>\n\n", LISTED LISTED},
          {LS "\n" CALL("ping", ""), LISTED, THINKING | ONE_CALL},
          {CALL("new", ""), "new({})", THINKING | DEFERRED},
          {"Say " LS "\n</think>\n\nNo.", "T[Say " LS "]S[No.]", THINKING},
          {LS "\n</think>\n\n" CALL("ping", ""), "T[" LS "]ping({})", THINKING},
          {LS " no,\n" CALL("ping", ""), "T[" LS " no,]ping({})", THINKING},
          {OPEN("ls") "<parameter=path></think>Hi", "T[" OPEN("ls") "<parameter=path>]S[Hi]",
           THINKING},
          {ONLY_THOUGHT(LS " or not"), THINKING}, {ONLY_THOUGHT(LS), THINKING | AT_LIMIT},
          {ONLY_THOUGHT(LS), THINKING | ONLY_PING}, {ONLY_THOUGHT(CALL("rm", "")), THINKING},
          {ONLY_THOUGHT(CALL("write", IS("path", "a"))), THINKING},
          {ONLY_THOUGHT(CALL("set", IS("enum", "off"))), THINKING},
          {ONLY_THOUGHT(LS "\n" OPEN("ls")), THINKING});
}

TEST(a_cut_off_call_is_never_closed)
{
    CHECK({OPEN("ls") "<parameter=path>\n/us", "ls({\"path\": \"/us!", AT_LIMIT},
          {OPEN("ls") IS("path", "/"), "ls({\"path\": \"/!"}, {OPEN("ping"), "ping({!", AT_LIMIT},
          {OPEN("ls") "<parameter=path>\n/\n" CLOSE, "ls({\"path\": \"/!", AT_LIMIT},
          {OPEN("set") "<parameter=array>\n[1]", "set({\"array\": [1]!", AT_LIMIT},
          {"<tool_call>\n{\"name\": \"ls\", \"arguments\": {\"path\": \"/\"}",
           "ls({\"path\": \"/\"!", JSON | AT_LIMIT},
          {"A\n<tool_call>\n<func", "S[A]", AT_LIMIT},
          {"A\n<tool_call>\n<function=l", "S[A]", AT_LIMIT},
          {OPEN("ping") "</function>\n</tool_", "ping({})", AT_LIMIT},
          {CALL("ls", IS("path", "/usr")), "ls({\"path\": \"/!", 0, "usr"},
          {LS, "ls({\"path\": \".!", 0, "</function>"}, {LS "\n" LS, LISTED, 0, "</tool_call>"},
          {LS "</think>STOP", "T[" LS "]", THINKING, "STOP"});
}

static void no_start_of_a_call_is_complete(void **state)
{
    static const example wholes[] = {
        {OPEN("set") IS("object", "{\"a\": {}}") IS("number", "12") IS("any", "x") "</function>"},
        {"<tool_call>\n{\"name\": \"set\", \"arguments\": {\"object\": {}, \"number\": 1}}", "",
         JSON},
    };
    for (size_t i = 0; i < 4 * MOE_COUNT(wholes); i++) {
        const example *e = &wholes[i / 4];
        moe_reply_rules rules;
        make_rules(&rules, *state, e);
        rules.tools.syntax_guided = rules.tools.values_guided = i & 1;
        for (size_t size = 0; size <= strlen(e->said); size++) {
            moe_reply reply;
            event_log log = {0};
            moe_reply_init(&reply, &rules, &log);
            for (size_t at = 0; at < size; at++)
                moe_reply_token(&reply, e->said[at]);
            moe_reply_end(&reply, i & 2);
            close_log(&log);
            assert_null(log.fault);
            assert_int_equal(reply.calls_complete, size == strlen(e->said));
            moe_reply_free(&reply);
            moe_buf_free(&log.text);
        }
        free_rules(&rules);
    }
}

static void events_keep_up_with_the_model(void **state)
{
    static const struct {
        example so_far;
        moe_place place;
        const char *call, *opener;
        bool holds;
    } moments[] = {
        {{"Hi <tool_call>", "S[Hi"}, MOE_PLACE_TEXT},
        {{"Hi <tool_call>\n<f", "S[Hi"}, MOE_PLACE_TEXT, .opener = "\n<f"},
        {{"```\n<tool_call>\n", "S[```"}, MOE_PLACE_TEXT},
        {{"<tool_call>\n<function", ""}, MOE_PLACE_CALL, "<function"},
        {{"<tool_call>\n{", "", JSON}, MOE_PLACE_CALL, "{"},
        {{"<function=l", ""}, MOE_PLACE_TEXT},
        {{"<function=ls>\n", "ls({"}, MOE_PLACE_CALL, "<function=ls>\n"},
        {{OPEN("ls") "<parameter=path>\na\xc3", "ls({\"path\": \"a"},
         MOE_PLACE_CALL,
         "<function=ls>\n<parameter=path>\na\xc3"},
        {{OPEN("set") "<parameter=paths>\n[\"a", "set({\"paths\": [\"a"},
         MOE_PLACE_CALL,
         "<function=set>\n<parameter=paths>\n[\"a"},
        {{"<tool_call>\n{\"name\":\"ls\",\"arguments\":{\"path\":\"a", "ls({\"path\": \"a", JSON},
         MOE_PLACE_CALL,
         "{\"name\":\"ls\",\"arguments\":{\"path\":\"a"},
        {{OPEN("ping") "</function>", "ping({})"}, MOE_PLACE_TEXT},
        {{"A\n" OPEN("ls"), "T[A", THINKING}, MOE_PLACE_THOUGHT},
        {{"A\n" LS "\n", "T[A", THINKING}, MOE_PLACE_THOUGHT, .holds = true},
        {{"A\n" LS "\n</think>\n", "T[A", THINKING}, MOE_PLACE_TEXT, .holds = true},
    };
    for (int i = 0; i < MOE_COUNT(moments); i++) {
        moe_reply_rules rules;
        make_rules(&rules, *state, &moments[i].so_far);
        rules.tools.syntax_guided = rules.tools.values_guided = true;
        moe_reply reply;
        event_log log = {0};
        moe_buf call = {0};
        moe_reply_init(&reply, &rules, &log);
        say_bytes(&reply, moments[i].so_far.said);

        moe_buf_puts(&log.text, "");
        assert_string_equal(log.text.data, moments[i].so_far.events);
        assert_int_equal(moe_reply_place(&reply), moments[i].place);
        assert_int_equal(moe_reply_holds_call(&reply), moments[i].holds);
        const moe_str opener = moe_reply_opener(&reply);
        assert_true(moments[i].opener ? moe_str_is(opener, moments[i].opener) : !opener.data);
        moe_reply_call_text(&reply, &call);
        if (moments[i].call)
            assert_string_equal(call.data, moments[i].call);
        moe_buf_free(&call);
        moe_buf_free(&log.text);
        moe_reply_free(&reply);
        free_rules(&rules);
    }
}

/* Reading any of these again for each byte would outlast the test runner. */
static void long_runs_take_linear_time(void **state)
{
    static const char *const runs[][2] = {
        {"a", "\n"},
        {"<tool_call>", " "},
        {"a ", "<tool_call><function=ls><parameter=path>"},
        {OPEN("ls") "<parameter=path>\n</parameter>", "\n"},
        {OPEN("set") "<parameter=either>\n", "1"},
        {"<think>", "<function=ping>\n</function>"},
        {"<tool_call>{\"name\":\"ls\",\"arguments\":{\"a\":[", "1,"},
    };
    moe_reply_rules rules;
    make_rules(&rules, *state, &(example){0});
    for (int i = 0; i < MOE_COUNT(runs); i++) {
        moe_reply reply;
        event_log log = {0};
        moe_reply_init(&reply, &rules, &log);
        say_bytes(&reply, runs[i][0]);
        for (size_t size = 0; size < 200000; size += strlen(runs[i][1]))
            say_bytes(&reply, runs[i][1]);
        moe_reply_end(&reply, true);
        assert_null(log.fault);
        assert_true(log.events && log.calls <= MOE_MAX_HELD_CALLS);
        moe_buf_free(&log.text);
        moe_reply_free(&reply);
    }
    free_rules(&rules);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(calls_and_text_alternate),
        cmocka_unit_test(strings_are_kept_byte_for_byte),
        cmocka_unit_test(the_schema_gives_the_type),
        cmocka_unit_test(values_that_no_mask_would_allow),
        cmocka_unit_test(sloppy_xml_is_still_a_call),
        cmocka_unit_test(sloppy_json_is_still_a_call),
        cmocka_unit_test(custom_tools_get_raw_text),
        cmocka_unit_test(mentions_stay_prose),
        cmocka_unit_test(a_call_in_thought_counts_if_valid_and_last),
        cmocka_unit_test(a_cut_off_call_is_never_closed),
        TINY_TEST(no_start_of_a_call_is_complete),
        TINY_TEST(events_keep_up_with_the_model),
        TINY_TEST(long_runs_take_linear_time),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
