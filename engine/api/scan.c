/*
 * Finds `model`, `stream` and a conversation's opening in a body without parsing it. On valid JSON
 * the first two agree with the parser: escapes count in keys too, and of two members with one name
 * the later wins.
 */
#include <string.h>
#include <utf8proc.h>

#include "engine/api/opening.h"
#include "engine/base/numbers.h"
#include "engine/moe.h"

#define REPLACEMENT 0xFFFD
#define LEVELS 6 /* nothing that lies deeper matters */

typedef enum {
    BETWEEN,
    IN_STRING,
    IN_ESCAPE,
    IN_HEX,
} place;

/* What a value is, by where it stands. */
typedef enum {
    NOTHING,
    NAME, /* of a member */
    BODY,
    MODEL,
    STREAM,
    CACHE_KEY,
    SYSTEM,
    PROMPT,
    HISTORY,
    MESSAGE,
    ROLE,
    CONTENT,
} meaning;

static const struct {
    const char *name;
    meaning within, is;
} members[] = {
    {"model", BODY, MODEL},   {"stream", BODY, STREAM},       {"prompt_cache_key", BODY, CACHE_KEY},
    {"system", BODY, SYSTEM}, {"instructions", BODY, SYSTEM}, {"text", SYSTEM, SYSTEM},
    {"prompt", BODY, PROMPT}, {"messages", BODY, HISTORY},    {"input", BODY, HISTORY},
    {"role", MESSAGE, ROLE},  {"content", MESSAGE, CONTENT},  {"text", CONTENT, CONTENT},
};

typedef struct level {
    uint8_t meaning;
    bool is_object;
} level;

typedef struct scanner {
    moe_opening opening;
    uint32_t place;
    uint32_t string; /* the meaning of the current one */
    uint32_t depth;
    uint32_t length;     /* of the string so far */
    uint32_t hex, hexes; /* a \u escape, and how many of its digits have come */
    uint32_t high;       /* a surrogate that waits for its pair */
    bool value_next;     /* a colon has just passed */
    bool done;
    level levels[LEVELS];    /* the open arrays and objects */
    char name[20], role[12]; /* the latest; cut short, they are longer than any of ours */
} scanner;

_Static_assert(sizeof(scanner) <= sizeof(((moe_scan *)0)->state), "moe_scan.state is too small");

static bool append(scanner *s, char *text, size_t room, const void *bytes, size_t count)
{
    const size_t fitting = s->length + count < room ? count : room - 1 - s->length;
    memcpy(text + s->length, bytes, fitting);
    s->length += (uint32_t)fitting;
    text[s->length] = '\0';
    if (fitting < count)
        s->string = NOTHING;
    return fitting == count;
}

static void keep(moe_scan *scan, scanner *s, const void *bytes, size_t count)
{
    if (s->string == MODEL)
        scan->model_too_long = !append(s, scan->model, sizeof(scan->model), bytes, count);
    else if (s->string == NAME)
        append(s, s->name, sizeof(s->name), bytes, count);
    else if (s->string == ROLE)
        append(s, s->role, sizeof(s->role), bytes, count);
    else if (s->string != NOTHING)
        moe_opening_add(&s->opening, bytes, count);
}

static void keep_character(moe_scan *scan, scanner *s, uint32_t code)
{
    utf8proc_uint8_t bytes[4];
    keep(scan, s, bytes, (size_t)utf8proc_encode_char((utf8proc_int32_t)code, bytes));
}

static void drop_lone_surrogate(moe_scan *scan, scanner *s)
{
    if (s->high)
        keep_character(scan, s, REPLACEMENT);
    s->high = 0;
}

static void keep_utf16(moe_scan *scan, scanner *s, uint32_t unit)
{
    const bool is_low = (unit & 0xFC00) == 0xDC00;
    if (s->high && is_low) {
        keep_character(scan, s, 0x10000 + ((s->high & 0x3FF) << 10) + (unit & 0x3FF));
        s->high = 0;
        return;
    }
    drop_lone_surrogate(scan, s);
    if ((unit & 0xFC00) == 0xD800)
        s->high = unit;
    else /* A NUL would cut the name short, and so make it another model's. */
        keep_character(scan, s, is_low || !unit ? REPLACEMENT : unit);
}

static void step_hex(moe_scan *scan, scanner *s, unsigned char c)
{
    s->hex = s->hex << 4 | ((c <= '9' ? c : c + 9U) & 0xF);
    if (++s->hexes < 4)
        return;
    s->place = IN_STRING;
    keep_utf16(scan, s, s->hex);
}

static void step_escape(moe_scan *scan, scanner *s, unsigned char c)
{
    static const char letters[] = "bfnrt", meanings[] = "\b\f\n\r\t";
    if (c == 'u') {
        s->place = IN_HEX;
        s->hex = s->hexes = 0;
        return;
    }
    const char *letter = memchr(letters, c, sizeof(letters) - 1);
    s->place = IN_STRING;
    keep_utf16(scan, s, letter ? (uint32_t)meanings[letter - letters] : c);
}

/* Nearly all of a body is the plain text of strings. Returns how many bytes it took. */
static size_t step_string(moe_scan *scan, scanner *s, const char *rest, size_t size)
{
    if (*rest == '\\') {
        s->place = IN_ESCAPE;
        return 1;
    }
    drop_lone_surrogate(scan, s);
    if (*rest == '"') {
        s->place = BETWEEN;
        if (s->string == HISTORY || s->string == MESSAGE)
            moe_opening_end_message(&s->opening, "user");
        return 1;
    }
    size_t plain = 1;
    while (plain < size && rest[plain] != '"' && rest[plain] != '\\')
        plain++;
    keep(scan, s, rest, plain);
    return plain;
}

static level innermost(const scanner *s)
{
    return s->depth && s->depth <= LEVELS ? s->levels[s->depth - 1] : (level){NOTHING, false};
}

/* Of whatever starts here. */
static meaning next_meaning(const scanner *s)
{
    const level in = innermost(s);
    if (in.meaning == NOTHING)
        return s->depth ? NOTHING : BODY;
    if (!in.is_object && (in.meaning == SYSTEM || in.meaning == CONTENT))
        return in.meaning;
    if (!in.is_object && s->opening.complete)
        return NOTHING;
    if (!in.is_object)
        return in.meaning == HISTORY ? MESSAGE : in.meaning == PROMPT ? PROMPT : NOTHING;
    if (!s->value_next)
        return NAME;
    for (int i = 0; i < MOE_COUNT(members); i++) {
        if (members[i].within == in.meaning && !strcmp(members[i].name, s->name))
            return members[i].is;
    }
    return NOTHING;
}

static void begin_string(scanner *s, meaning is)
{
    s->place = IN_STRING;
    s->string = is == BODY || is == STREAM ? NOTHING : is;
    s->length = 0;
    if (is == NAME)
        s->name[0] = '\0';
    else if (is == CACHE_KEY)
        moe_opening_begin_text(&s->opening, MOE_OPENING_KEY);
    else if (is == SYSTEM)
        moe_opening_begin_text(&s->opening, MOE_OPENING_SYSTEM);
    else if (is == HISTORY || is == MESSAGE || is == CONTENT)
        moe_opening_begin_text(&s->opening, MOE_OPENING_MESSAGE);
}

/* Takes the first byte of a name or a value, or any byte of a number. */
static void step_value(moe_scan *scan, scanner *s, char c)
{
    const meaning is = next_meaning(s);
    s->value_next = false;
    if (is == STREAM) {
        scan->stream = c == 't';
    } else if (is == MODEL) {
        scan->model[0] = '\0';
        scan->model_too_long = false;
    } else if (is == MESSAGE || is == ROLE) {
        s->role[0] = '\0';
    } else if (is == PROMPT) {
        moe_opening_begin_text(&s->opening, MOE_OPENING_PROMPT);
    }

    if (c == '"') {
        begin_string(s, is);
    } else if (c == '{' || c == '[') {
        if (s->depth++ < LEVELS)
            s->levels[s->depth - 1] = (level){(uint8_t)is, c == '{'};
    } else if (is == PROMPT && c >= '0' && c <= '9') {
        moe_opening_add(&s->opening, &c, 1);
    }
}

static void step_between(moe_scan *scan, scanner *s, unsigned char c)
{
    if (c == '}' || c == ']') {
        if (innermost(s).meaning == MESSAGE)
            moe_opening_end_message(&s->opening, s->role);
        s->done = s->depth-- <= 1;
    } else if (c == ':') {
        s->value_next = true;
    } else if (c > ' ' && c != ',') {
        step_value(scan, s, (char)c);
    }
}

void moe_scan_feed(moe_scan *scan, const char *slice, size_t size)
{
    scanner s;
    memcpy(&s, scan->state, sizeof(s));
    for (size_t at = 0; at < size && !s.done;) {
        if (s.place == IN_STRING) {
            at += step_string(scan, &s, slice + at, size - at);
            continue;
        }
        const unsigned char c = (unsigned char)slice[at++];
        if (s.place == BETWEEN)
            step_between(scan, &s, c);
        else if (s.place == IN_ESCAPE)
            step_escape(scan, &s, c);
        else
            step_hex(scan, &s, c);
    }
    scan->conversation = moe_opening_hash(&s.opening);
    memcpy(scan->state, &s, sizeof(s));
}
