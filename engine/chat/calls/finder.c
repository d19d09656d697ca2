/*
 * Prose is sent up to its last byte of ink. White space and held calls lie beyond that, so they go
 * out unchanged as soon as more prose follows, and held calls are read again if none does.
 */
#include "engine/chat/calls/finder.h"

#include <openssl/rand.h>
#include <string.h>

#include "engine/base/numbers.h"

#define FUNCTION "<function"

enum {
    WRAPPED_XML,
    WRAPPED_TWICE,
    WRAPPED_JSON,
    BARE_XML,
};

#define OPENERS                                                                                   \
    MOE_CALL_OPEN " " FUNCTION, MOE_CALL_OPEN " " MOE_CALL_OPEN " " FUNCTION, MOE_CALL_OPEN " {", \
        FUNCTION

static const char *const in_prose[] = {OPENERS, NULL};
static const char *const after_call[] = {
    OPENERS, "</tool_call>", "</function>", "</parameter>", "} </tool_call>", NULL,
};

void moe_finder_init(moe_call_finder *finder, const moe_toolset *tools,
                     void (*receive)(void *, const moe_event *), void *receiver)
{
    *finder = (moe_call_finder){
        .tools = tools, .receive = receive, .receiver = receiver, .thought_end = SIZE_MAX};
}

static bool call_failed(const moe_call_reader *call)
{
    return call->name.failed || call->out.failed || call->key.failed || call->json.failed ||
           call->others.failed;
}

static void close_call(moe_call_finder *finder)
{
    moe_call_reader *call = &finder->call;
    finder->failed |= call_failed(call);
    moe_buf_free(&call->name);
    moe_buf_free(&call->out);
    moe_buf_free(&call->key);
    moe_buf_free(&call->json);
    moe_buf_free(&call->others);
    finder->in_call = finder->announced = false;
}

void moe_finder_free(moe_call_finder *finder)
{
    close_call(finder);
    moe_buf_free(&finder->marks.text);
}

bool moe_finder_failed(const moe_call_finder *finder)
{
    return finder->failed || finder->marks.text.failed || call_failed(&finder->call);
}

static void send_up_to(moe_call_finder *finder, moe_event_kind kind, size_t end)
{
    const char *text = finder->marks.text.data;
    /* No answer starts with the line break that followed a call. */
    while (finder->begun && !finder->has_text && finder->sent < end &&
           (text[finder->sent] == '\n' || text[finder->sent] == '\r'))
        finder->sent++;
    if (finder->sent >= end)
        return;
    finder->receive(finder->receiver,
                    &(moe_event){kind, moe_marks_between(&finder->marks, finder->sent, end), NULL});
    finder->has_text |= kind == MOE_EVENT_TEXT;
    finder->sent = end;
}

static void send_prose(moe_call_finder *finder)
{
    const size_t end = finder->prose_end;
    send_up_to(finder, MOE_EVENT_REASONING, moe_least_size(end, finder->thought_end));
    send_up_to(finder, MOE_EVENT_TEXT, end);
}

static void mark_as_prose(moe_call_finder *finder, size_t end)
{
    finder->prose_end = end;
    finder->held = 0;
    finder->after_call = false;
}

static void follow_layout(moe_layout *layout, char c)
{
    layout->previous = c;
    if (c == '\n') {
        const bool closes = layout->ticks >= layout->fence && !layout->has_words;
        if (layout->ticks >= 3 && (!layout->fence || closes))
            layout->fence = layout->fence ? 0 : layout->ticks;
        *layout = (moe_layout){.fence = layout->fence};
    } else if (c == '`') {
        /* After words it makes the line's first backticks inline code. */
        layout->ticks = layout->has_words ? 0 : layout->ticks + 1;
        layout->has_ink = true;
    } else if (!moe_is_space(c)) {
        layout->has_ink = layout->has_words = true;
    }
}

static void make_id(moe_call_finder *finder, char *id)
{
    static const char letters[] = "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789";
    unsigned char noise[MOE_CALL_ID_SIZE - sizeof(MOE_CALL_ID_PREFIX)] = {0};
    finder->failed |= RAND_bytes(noise, sizeof(noise)) != 1;
    id = stpcpy(id, MOE_CALL_ID_PREFIX);
    for (size_t i = 0; i < sizeof(noise); i++)
        *id++ = letters[noise[i] % (sizeof(letters) - 1)];
    *id = '\0';
}

static void send_of_call(moe_call_finder *finder, moe_event_kind kind, moe_str text)
{
    finder->receive(finder->receiver, &(moe_event){kind, text, &finder->sending});
}

static void announce(moe_call_finder *finder)
{
    const moe_call_reader *call = &finder->call;
    const moe_tool *tool = call->tool;
    send_prose(finder);
    finder->sending = (moe_reply_call){
        .index = finder->begun++,
        .space = tool ? tool->space : (moe_str){"", 0},
        .name = tool ? tool->own_name : moe_buf_str(&call->name),
        .custom = tool && tool->custom,
    };
    make_id(finder, finder->sending.id);
    finder->announced = true;
    send_of_call(finder, MOE_EVENT_CALL_BEGIN, (moe_str){"", 0});
}

static void send_arguments(moe_call_finder *finder)
{
    moe_buf *out = &finder->call.out;
    if (out->size)
        send_of_call(finder, MOE_EVENT_CALL_ARGUMENTS, moe_buf_str(out));
    moe_buf_truncate(out, 0);
}

static void send_end(moe_call_finder *finder, bool complete)
{
    send_arguments(finder);
    finder->sending.complete = complete && !call_failed(&finder->call);
    send_of_call(finder, MOE_EVENT_CALL_END, (moe_str){"", 0});
    finder->sent = finder->prose_end = finder->marks.to;
}

/* Whether a call that began here would be in thought, in code, or after one that is. */
static bool is_quoted(const moe_call_finder *finder)
{
    return (finder->held && finder->held_start >= finder->thought_end) ||
           finder->thought_end == SIZE_MAX || finder->layout.fence ||
           finder->layout.previous == '`';
}

/* A model that means a call starts it on a line of its own, or at least breaks the line in it. */
static bool is_doubtful(const moe_call_finder *finder, int opener)
{
    const moe_str tags = moe_marks_between(&finder->marks, finder->marks.from, finder->marks.to);
    if (is_quoted(finder) || finder->form != finder->tools->form)
        return true;
    if (opener == BARE_XML)
        return finder->layout.previous && !finder->after_call;
    return finder->layout.has_ink && !memchr(tags.data, '\n', tags.size);
}

static void open_call(moe_call_finder *finder, int opener)
{
    moe_marks *marks = &finder->marks;
    /* A call that the thought only drafted is now being made, or something else is. */
    if (finder->held && finder->held_start < finder->thought_end && finder->thought_end != SIZE_MAX)
        mark_as_prose(finder, finder->thought_end);
    if (!finder->held)
        finder->held_start = marks->from;
    finder->call_start = marks->from;

    finder->form = opener == WRAPPED_JSON ? MOE_CALLS_JSON : MOE_CALLS_XML;
    finder->body_start = marks->to - (opener == WRAPPED_JSON ? 1 : strlen(FUNCTION));
    const bool doubted = !finder->releasing && is_doubtful(finder, opener);
    finder->call = (moe_call_reader){
        .tools = finder->tools,
        .marks = marks,
        .bare = opener == BARE_XML,
        .doubted = doubted,
        .guided = finder->tools->syntax_guided && !doubted && !finder->releasing,
    };
    finder->in_call = true;
}

static bool step_in_prose(moe_call_finder *finder, bool plain)
{
    static const char *const nothing[] = {NULL};
    moe_marks *marks = &finder->marks;
    if (plain)
        moe_marks_seek(marks, marks->to);
    const char *const *patterns = finder->after_call ? after_call : in_prose;
    const int mark = moe_marks_next(marks, plain ? nothing : patterns);
    if (mark == MOE_MARK_WAIT)
        return false;
    if (mark == MOE_MARK_BYTE) {
        follow_layout(&finder->layout, moe_marks_byte(marks));
        if (!moe_is_space(moe_marks_byte(marks)))
            mark_as_prose(finder, marks->to);
    } else if (mark <= BARE_XML) {
        open_call(finder, mark);
    } else if (!finder->held) {
        finder->sent = finder->prose_end = marks->to;
    }
    return true;
}

/* What looked like a call is prose up to `end`. The rest is read again: it may begin one. */
static void take_back(moe_call_finder *finder, size_t end)
{
    moe_marks_seek(&finder->marks, end);
    mark_as_prose(finder, end);
    for (size_t at = finder->call_start; at < end; at++)
        follow_layout(&finder->layout, finder->marks.text.data[at]);
}

static void end_call(moe_call_finder *finder)
{
    const moe_call_reader *call = &finder->call;
    if (!call->doubted) {
        send_end(finder, true);
    } else if (moe_toolset_accepts(finder->tools, moe_buf_str(&call->name),
                                   moe_buf_str(&call->out))) {
        finder->held++;
    } else {
        take_back(finder, finder->marks.to);
        return;
    }
    finder->after_call = true;
    finder->layout = (moe_layout){.fence = finder->layout.fence};
}

/* An example that was never closed must not swallow the call after it. Returns 0 if none has. */
static size_t find_fresh_start(const moe_call_finder *finder)
{
    static const char line[] = "\n" MOE_CALL_OPEN "\n";
    const size_t end = finder->marks.to;
    const moe_str body = moe_marks_between(&finder->marks, finder->body_start, end);
    return finder->call.doubted && moe_str_ends(body, line) ? end - strlen(line) : 0;
}

static bool step_in_call(moe_call_finder *finder)
{
    moe_call_reader *call = &finder->call;
    const moe_call_status status =
        finder->form == MOE_CALLS_XML ? moe_read_xml_call(call) : moe_read_json_call(call);
    if (call->named && !call->doubted && !finder->announced)
        announce(finder);
    if (status == MOE_CALL_WAITS)
        return false;
    if (status == MOE_CALL_DONE)
        end_call(finder);
    else if (status == MOE_CALL_IS_PROSE)
        take_back(finder, finder->marks.from);
    else if (find_fresh_start(finder))
        take_back(finder, find_fresh_start(finder));
    else
        return true;
    close_call(finder);
    return true;
}

static void run(moe_call_finder *finder, bool plain)
{
    const int most = finder->tools->one_call ? 1 : finder->begun + MOE_MAX_HELD_CALLS;
    bool moved = true;
    while (moved && !moe_finder_failed(finder)) {
        if (finder->in_call)
            moved = step_in_call(finder);
        else
            moved = (!finder->releasing || finder->begun < most) && step_in_prose(finder, plain);
    }
    if (finder->announced)
        send_arguments(finder);
    send_prose(finder);
}

/* Whether nothing is left undecided, unless it is the start of a closing tag. */
static bool is_at_rest(const moe_call_finder *finder)
{
    const moe_marks *marks = &finder->marks;
    const char *rest = marks->text.data + marks->to;
    return !finder->in_call && (!marks->ahead || (rest[0] == '<' && rest[1] == '/'));
}

static void end_thought(moe_call_finder *finder)
{
    moe_marks *marks = &finder->marks;
    if (!finder->held || !is_at_rest(finder))
        mark_as_prose(finder, marks->text.size);
    close_call(finder);
    moe_marks_seek(marks, marks->text.size);
    finder->thought_end = marks->text.size;
    finder->layout = (moe_layout){0};
}

static void forget_sent(moe_call_finder *finder)
{
    const size_t count = finder->sent;
    if (!count || finder->in_call || finder->held)
        return;
    moe_buf_drop_front(&finder->marks.text, count);
    finder->marks.to -= count;
    finder->sent = 0;
    finder->prose_end -= count;
    if (finder->thought_end != SIZE_MAX)
        finder->thought_end -= moe_least_size(finder->thought_end, count);
}

void moe_finder_take(moe_call_finder *finder, moe_event_kind kind, moe_str text, bool plain)
{
    if (kind == MOE_EVENT_TEXT && finder->thought_end == SIZE_MAX)
        end_thought(finder);
    moe_buf_add(&finder->marks.text, text.data, text.size);
    run(finder, plain);
    forget_sent(finder);
}

static void release(moe_call_finder *finder)
{
    moe_marks_seek(&finder->marks, finder->held_start);
    finder->held = 0;
    finder->after_call = false;
    finder->releasing = true;
    run(finder, false);
}

/* Markup that was cut short is dropped. If the model ended there, it may have been a mention. */
static bool ends_in_markup(const moe_call_finder *finder, bool turn_ended)
{
    const moe_marks *marks = &finder->marks;
    if (finder->held || finder->thought_end == SIZE_MAX)
        return false;
    if (finder->in_call)
        return !finder->call.doubted && !turn_ended;
    const char *rest = marks->text.data + marks->to;
    if (finder->after_call)
        return !marks->ahead || rest[0] == '<';
    return !turn_ended && marks->ahead && moe_starts_with(rest, MOE_CALL_OPEN);
}

void moe_finder_end(moe_call_finder *finder, bool turn_ended)
{
    finder->marks.turn_ended = turn_ended;
    if (finder->in_call)
        run(finder, false);
    if (finder->announced) {
        if (finder->form == MOE_CALLS_XML)
            moe_cut_xml_call(&finder->call);
        else
            moe_cut_json_call(&finder->call);
        send_end(finder, false);
    } else if (turn_ended && moe_finder_holds_call(finder)) {
        release(finder);
    } else if (!ends_in_markup(finder, turn_ended)) {
        mark_as_prose(finder, finder->marks.text.size);
        send_prose(finder);
    }
    close_call(finder);
}

moe_str moe_finder_open_call(const moe_call_finder *finder)
{
    const moe_call_reader *call = &finder->call;
    if (!finder->in_call || call->doubted || (call->bare && !call->named))
        return (moe_str){NULL, 0};
    return moe_marks_between(&finder->marks, finder->body_start, finder->marks.text.size);
}

moe_str moe_finder_forgivable_call(const moe_call_finder *finder)
{
    if (!finder->announced || finder->form != MOE_CALLS_XML ||
        !moe_xml_call_awaits_end(&finder->call))
        return (moe_str){NULL, 0};
    return moe_marks_between(&finder->marks, finder->body_start, finder->marks.to);
}

moe_str moe_finder_opener(const moe_call_finder *finder)
{
    const moe_marks *marks = &finder->marks;
    const size_t tag = strlen(MOE_CALL_OPEN);
    if (finder->in_call || marks->ahead <= tag || is_quoted(finder) ||
        !moe_starts_with(marks->text.data + marks->to, MOE_CALL_OPEN))
        return (moe_str){NULL, 0};
    const moe_str rest = moe_marks_between(marks, marks->to + tag, marks->text.size);
    return memchr(rest.data, '\n', rest.size) ? rest : (moe_str){NULL, 0};
}

bool moe_finder_holds_call(const moe_call_finder *finder)
{
    return finder->held && is_at_rest(finder);
}
