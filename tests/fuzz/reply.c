/*
 * What a model says, through the reply's parser. The input is a byte of the flags below, a byte
 * that decides where tokens split, and the text. A stop string may follow it, after a byte 0xFF.
 */
#include <string.h>

#include "tests/fuzz/fuzz.h"
#include "tests/support/call_examples.h"
#include "tests/support/tiny_service.h"

enum {
    JSON = 1,
    THINKING = 2,
    AT_LIMIT = 4,
    GUIDED = 8,
    ONE_CALL = 16,
    OPEN_NAMES = 32,
};

static const char *const words[] = {
    "\n</parameter>\n<parameter=",
    "\n</parameter>\n</function>\n</tool_call>",
    "</tool_call>\n<tool_call>\n<",
    "<tool_call>\n<function=",
    "<tool_call>\n{\"name\": \"",
    "\n</think>\n\n<tool_call>",
    "</tool_call>",
    "<tool_call>",
    "</parameter>",
    "```\n",
};

/* The words are tokens, and so is every pair of ASCII bytes. */
enum {
    WORDS = MOE_COUNT(words),
    PAIRS = 128 * 128,
};

static const tiny_service *service(void)
{
    static tiny_service *tiny;
    static moe_str pieces[WORDS + PAIRS];
    static char pairs[PAIRS][2];
    if (tiny)
        return tiny;
    for (int i = 0; i < WORDS; i++)
        pieces[i] = moe_str_of(words[i]);
    for (int i = 0; i < PAIRS; i++) {
        pairs[i][0] = (char)(i / 128);
        pairs[i][1] = (char)(i % 128);
        pieces[WORDS + i] = (moe_str){pairs[i], 2};
    }
    return tiny = tiny_new(pieces, WORDS + PAIRS);
}

static moe_reply_rules rules_for(uint8_t flags)
{
    static moe_toolset tools;
    moe_error err;
    if (!tools.count) {
        add_example_tools(&tools);
        REQUIRE(!moe_toolset_prepare(&tools, MOE_CALLS_XML, &err));
    }
    moe_reply_rules rules = {
        .vocab = &service()->vocab,
        .tokenizer = service()->service.tokenizer,
        .thought = flags & THINKING ? MOE_THOUGHT_OPEN : MOE_THOUGHT_MAY_OPEN,
        .tools = tools,
        .receive = log_event,
    };
    rules.tools.form = flags & JSON ? MOE_CALLS_JSON : MOE_CALLS_XML;
    rules.tools.syntax_guided = rules.tools.values_guided = flags & GUIDED;
    rules.tools.one_call = flags & ONE_CALL;
    rules.tools.open_names = flags & OPEN_NAMES;
    return rules;
}

static int32_t longest_token(const uint8_t *at, size_t size)
{
    for (int i = 0; i < WORDS; i++) {
        if (size >= strlen(words[i]) && !memcmp(at, words[i], strlen(words[i])))
            return TINY_PIECES + i;
    }
    return size > 1 && at[0] < 128 && at[1] < 128 ? TINY_PIECES + WORDS + at[0] * 128 + at[1]
                                                  : at[0];
}

/* The bits of `joins` say in turn whether a token is longer than a byte. */
static event_log say(const moe_reply_rules *rules, moe_str text, uint8_t joins, bool ends_turn)
{
    event_log log = {0};
    moe_reply reply;
    moe_reply_init(&reply, rules, &log);
    for (size_t at = 0, count = 0; at < text.size; count++) {
        const uint8_t *bytes = (const uint8_t *)text.data + at;
        const int32_t token =
            joins >> count % 8 & 1 ? longest_token(bytes, text.size - at) : *bytes;
        at += moe_token_bytes(rules->tokenizer, token).size;
        if (moe_reply_token(&reply, token))
            break;
        const moe_place place = moe_reply_place(&reply);
        REQUIRE((reply.calls_begun == reply.calls_complete && !moe_reply_holds_call(&reply)) ||
                (place == MOE_PLACE_CALL) != moe_reply_holds_call(&reply));
        REQUIRE(!moe_reply_opener(&reply).data || place == MOE_PLACE_TEXT);
    }
    moe_reply_end(&reply, ends_turn);
    close_log(&log);
    if (log.fault)
        fuzz_broken(__FILE__, __LINE__, log.fault);
    REQUIRE(!moe_reply_failed(&reply));
    moe_reply_free(&reply);
    return log;
}

static void require_same(const event_log *log, event_log other)
{
    REQUIRE(fuzz_same(moe_buf_str(&log->text), moe_buf_str(&other.text)));
    moe_buf_free(&other.text);
}

static void check_as_said(uint8_t flags, uint8_t joins, moe_str text, moe_str stop)
{
    moe_reply_rules rules = rules_for(flags);
    moe_error err;
    bool ascii = stop.size <= MOE_MAX_STOP_SIZE;
    for (size_t i = 0; i < stop.size; i++)
        ascii &= !(stop.data[i] & 0x80);
    REQUIRE(!ascii || !moe_stops_add(&rules.stops, stop, &err));

    const bool ends_turn = !(flags & AT_LIMIT);
    event_log log = say(&rules, text, 0, ends_turn);
    require_same(&log, say(&rules, text, joins, ends_turn));
    fuzz_accepted += log.calls > 0;

    /* Nothing is lost: with no call, the reply is what it would be with no tools. */
    rules.tools.choice = MOE_CHOOSE_NONE;
    if (!log.calls && ends_turn && !rules.stops.count)
        require_same(&log, say(&rules, text, joins, true));
    moe_buf_free(&log.text);
    moe_stops_free(&rules.stops);
}

/* Keeps the bytes that a mask would let through. If they make a call, it is read as a valid one. */
static void check_as_masked(uint8_t flags, uint8_t joins, moe_str text)
{
    const moe_reply_rules rules = rules_for((flags & JSON) | GUIDED);
    const moe_match_rules form = {.form = flags & JSON ? MOE_FORM_JSON_CALL : MOE_FORM_XML_CALL};
    moe_error err;
    moe_match *match = moe_match_new(rules.tools.grammar, &form, &err);
    moe_buf said = {0};
    moe_buf_puts(&said, MOE_CALL_OPEN "\n");
    for (size_t i = 0; i < text.size && !moe_match_complete(match); i++)
        moe_buf_add(&said, text.data + i, moe_match_feed(match, (moe_str){text.data + i, 1}));

    event_log log = say(&rules, moe_buf_str(&said), joins, false);
    REQUIRE((log.calls == 1 && !log.cut_off) == moe_match_complete(match));
    const moe_str name = {log.text.data, log.arguments_start - 1};
    const moe_tool *tool = log.calls ? moe_toolset_find(&rules.tools, name) : NULL;
    if (tool && !tool->custom && !log.cut_off)
        REQUIRE(moe_toolset_accepts(&rules.tools, name,
                                    (moe_str){log.text.data + log.arguments_start,
                                              log.text.size - log.arguments_start - 1}));
    moe_buf_free(&log.text);
    moe_buf_free(&said);
    moe_match_free(match);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moe_str rest = {(const char *)data, size};
    const uint8_t flags = fuzz_take_byte(&rest), joins = fuzz_take_byte(&rest);
    const moe_str text = fuzz_take(&rest, "\xFF", 1);
    check_as_said(flags, joins, text, rest);

    const char *start = flags & JSON ? "{" : "<function";
    const char *call = text.size ? memmem(text.data, text.size, start, strlen(start)) : NULL;
    if (call)
        check_as_masked(flags, joins, (moe_str){call, text.size - (size_t)(call - text.data)});
    return 0;
}
