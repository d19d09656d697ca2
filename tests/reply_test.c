/* Tokens to reply events: the same reasoning and text wherever tokens split the bytes. */
#include <utf8proc.h>

#include "engine/chat/reply.h"
#include "tests/support/tiny_service.h"

typedef struct example {
    moe_thought thought;
    const char *said, *reasoning, *text;
    bool stopped;
    const char *stops[3];
} example;

typedef struct transcript {
    moe_reply_rules rules;
    moe_reply reply;
    moe_buf reasoning, text;
} transcript;

static void record(void *receiver, const moe_event *event)
{
    transcript *t = receiver;
    const utf8proc_uint8_t *bytes = (const utf8proc_uint8_t *)event->text.data;
    assert_true(utf8proc_decompose(bytes, (utf8proc_ssize_t)event->text.size, NULL, 0, 0) > 0);
    if (event->kind == MOE_EVENT_REASONING)
        assert_int_equal(t->text.size, 0);
    moe_buf_add(event->kind == MOE_EVENT_TEXT ? &t->text : &t->reasoning, bytes, event->text.size);
}

static void start(transcript *t, const tiny_service *tiny, const example *e)
{
    *t = (transcript){
        .rules = {&tiny->vocab, tiny->service.tokenizer, e->thought, .receive = record}};
    moe_error err;
    for (int i = 0; i < MOE_COUNT(e->stops) && e->stops[i]; i++) {
        assert_int_equal(moe_stops_add(&t->rules.stops, moe_str_of(e->stops[i]), &err), 0);
    }
    moe_buf_puts(&t->reasoning, "");
    moe_buf_puts(&t->text, "");
    moe_reply_init(&t->reply, &t->rules, t);
}

static void conclude(transcript *t, const example *e)
{
    const bool stopped = moe_reply_end(&t->reply, true);
    assert_string_equal(t->reasoning.data, e->reasoning);
    assert_string_equal(t->text.data, e->text);
    assert_int_equal(stopped, e->stopped);
    moe_reply_free(&t->reply);
    moe_stops_free(&t->rules.stops);
    moe_buf_free(&t->reasoning);
    moe_buf_free(&t->text);
}

static bool say_bytes(transcript *t, const char *bytes)
{
    bool stopped = false;
    for (; *bytes && !stopped; bytes++)
        stopped = moe_reply_token(&t->reply, (unsigned char)*bytes);
    return stopped;
}

/* A vocabulary in which the bytes [from, to) of `text` are token TINY_PIECES + ids[from][to]. */
enum {
    LONGEST = 64
};

static tiny_service *with_every_substring(const char *text, int ids[LONGEST][LONGEST])
{
    static moe_str pieces[LONGEST * LONGEST];
    const size_t size = strlen(text);
    assert_true(size < LONGEST);
    int count = 0;
    for (size_t from = 0; from < size; from++) {
        for (size_t to = from + 1; to <= size; to++) {
            ids[from][to] = count;
            pieces[count++] = (moe_str){text + from, to - from};
        }
    }
    return tiny_new(pieces, count);
}

/* As one, two or three tokens in every way, and a byte at a time. */
static void check_every_split(const example *e)
{
    static int ids[LONGEST][LONGEST];
    tiny_service *tiny = with_every_substring(e->said, ids);
    const size_t size = strlen(e->said);
    transcript t;
    for (size_t first = 0; first <= size; first++) {
        for (size_t second = first; second <= size; second++) {
            const size_t cuts[] = {0, first, second, size};
            start(&t, tiny, e);
            for (int i = 0; i < 3; i++) {
                if (cuts[i] < cuts[i + 1])
                    moe_reply_token(&t.reply, TINY_PIECES + ids[cuts[i]][cuts[i + 1]]);
            }
            conclude(&t, e);
        }
    }
    start(&t, tiny, e);
    say_bytes(&t, e->said);
    conclude(&t, e);
    tiny_free(tiny);
}

#define NEVER MOE_THOUGHT_NEVER
#define MAY_OPEN MOE_THOUGHT_MAY_OPEN
#define OPEN MOE_THOUGHT_OPEN

/* Most examples have no stop strings. */
#pragma GCC diagnostic ignored "-Wmissing-field-initializers"

TEST(reasoning_is_apart_from_text)
{
    static const example examples[] = {
        {OPEN, "a\n\nb\n</think>\n\n  c\n", "a\n\nb", "  c\n"},
        {OPEN, "\n</think>\n\nc", "", "c"},
        {OPEN, "<think>\na</think>c", "a", "c"},
        {OPEN, " a<</th\n</think </think>b</think>", " a<</th\n</think ", "b</think>"},
        {OPEN, "cut short\n</thi", "cut short\n</thi", ""},
        {OPEN, "<thi", "<thi", ""},
        {OPEN, "é\n</think>\n\n", "é", ""},
        {MAY_OPEN, "\n <think>\n😀\n</think>\n\nc", "😀", "c"},
        {MAY_OPEN, "\n <thing> <think>a</think>", "", "\n <thing> <think>a</think>"},
        {MAY_OPEN, " <think", "", " <think"},
        {MAY_OPEN, "\n\n", "", "\n\n"},
        {NEVER, "<think>a</think>\nb", "", "<think>a</think>\nb"},
    };
    for (int i = 0; i < MOE_COUNT(examples); i++)
        check_every_split(&examples[i]);
}

/* The replacements are those of Python's bytes.decode(errors="replace"). */
TEST(text_is_valid_utf8)
{
    static const example examples[] = {
        {NEVER, "é中😀", "", "é中😀"},
        {NEVER, "\x80-\xE4\xB8-\xF0\x9F\x98", "", "\uFFFD-\uFFFD-\uFFFD"},
        {NEVER, "\xED\xA0\x80\xC0\xAF", "", "\uFFFD\uFFFD\uFFFD\uFFFD\uFFFD"},
        {OPEN, "\xF0\x9F</think>\x98\x80", "\uFFFD", "\uFFFD\uFFFD"},
    };
    for (int i = 0; i < MOE_COUNT(examples); i++)
        check_every_split(&examples[i]);
}

TEST(stop_strings_end_the_text)
{
    static const example examples[] = {
        {NEVER, "one END two", "", "one ", true, {"END"}},
        {NEVER, "END", "", "", true, {"", "END"}},
        {NEVER, "one EN", "", "one EN", false, {"END"}},
        {NEVER, "aabaabaaab.", "", "aab", true, {"aabaaab"}},
        {NEVER, "xabcd", "", "xa", true, {"abcd", "bc"}},
        {NEVER, "xabcd", "", "x", true, {"c", "abc"}},
        {NEVER, "中丫中文字", "", "中丫", true, {"中文"}},
        {NEVER, "😁😀!", "", "😁", true, {"😀"}},
        {NEVER, "a\xF0\x9F", "", "a", true, {"\uFFFD"}},
        {OPEN, "a\nb\n</think>\n\nc\nd", "a\nb", "c", true, {"\n"}},
        {MAY_OPEN, " <thin", "", " <", true, {"th"}},
    };
    for (int i = 0; i < MOE_COUNT(examples); i++)
        check_every_split(&examples[i]);
}

static void text_waits_only_while_it_must(void **state)
{
    const example e = {OPEN, NULL, "a\n<b", "x ENo", false, {"END"}};
    transcript t;
    start(&t, *state, &e);
    say_bytes(&t, "a\n<");
    assert_string_equal(t.reasoning.data, "a");
    say_bytes(&t, "b");
    assert_string_equal(t.reasoning.data, "a\n<b");
    moe_reply_token(&t.reply, TINY_UNTHINK);
    say_bytes(&t, "x EN");
    assert_string_equal(t.text.data, "x ");
    say_bytes(&t, "o");
    assert_string_equal(t.text.data, "x ENo");
    assert_int_equal(t.reply.reasoning_tokens, 5);
    conclude(&t, &e);
}

static void control_tokens_are_not_printed(void **state)
{
    tiny_service *tiny = *state;
    tiny->vocab.kinds[TINY_THINK] = tiny->vocab.kinds[TINY_UNTHINK] = MOE_TOKEN_CONTROL;
    const int32_t tokens[] = {TINY_THINK, 'a', TINY_UNTHINK, 'b', TINY_BOS, '<', TINY_START};
    const example e = {MAY_OPEN, NULL, "a", "b<", true, {"<|im_start|>"}};
    transcript t;
    start(&t, tiny, &e);
    for (int i = 0; i < MOE_COUNT(tokens); i++)
        assert_int_equal(moe_reply_token(&t.reply, tokens[i]), tokens[i] == TINY_START);
    conclude(&t, &e);
}

/* Texts and stops over two letters overlap in every way. The expectation is a plain search. */
static void stop_matching_agrees_with_plain_search(void **state)
{
    for (unsigned text_bits = 0; text_bits < 256; text_bits++) {
        for (unsigned stop_bits = 2; stop_bits < 64; stop_bits++) {
            char said[9] = "", stop[6] = "", text[9] = "";
            for (int i = 0; i < 8; i++)
                said[i] = text[i] = "ab"[text_bits >> i & 1];
            for (int i = 0; stop_bits >> i > 1; i++)
                stop[i] = "ab"[stop_bits >> i & 1];
            char *found = strstr(text, stop);
            if (found)
                *found = '\0';

            const example e = {NEVER, said, "", text, found != NULL, {stop}};
            transcript t;
            start(&t, *state, &e);
            assert_int_equal(say_bytes(&t, said), e.stopped);
            conclude(&t, &e);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reasoning_is_apart_from_text),
        cmocka_unit_test(text_is_valid_utf8),
        cmocka_unit_test(stop_strings_end_the_text),
        TINY_TEST(text_waits_only_while_it_must),
        TINY_TEST(control_tokens_are_not_printed),
        TINY_TEST(stop_matching_agrees_with_plain_search),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
