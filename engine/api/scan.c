/*
 * Finds `model` and `stream` in a body without parsing it. On valid JSON it agrees with the
 * parser: escapes count in keys too, and of two members with one name the later wins.
 */
#include <string.h>
#include <utf8proc.h>

#include "engine/moe.h"

#define REPLACEMENT 0xFFFD

typedef enum {
    BETWEEN,
    IN_STRING,
    IN_ESCAPE,
    IN_HEX,
} place;

/* Where the characters of the current string go. */
typedef enum {
    TO_NOWHERE,
    TO_KEY,
    TO_MODEL,
} sink;

typedef struct scanner {
    uint32_t place, sink;
    uint32_t depth;
    uint32_t length;     /* of the string so far */
    uint32_t hex, hexes; /* a \u escape, and how many of its digits have come */
    uint32_t high;       /* a surrogate that waits for its pair */
    bool value_next;     /* a top-level colon has just passed */
    bool done;
    char key[8]; /* the latest top-level key; empty if it cannot be one of ours */
} scanner;

_Static_assert(sizeof(scanner) <= sizeof(((moe_scan *)0)->state), "moe_scan.state is too small");

static void keep(moe_scan *scan, scanner *s, const void *bytes, size_t count)
{
    if (s->sink == TO_NOWHERE)
        return;
    char *text = s->sink == TO_KEY ? s->key : scan->model;
    const size_t room = s->sink == TO_KEY ? sizeof(s->key) : sizeof(scan->model);
    if (s->length + count >= room) {
        if (s->sink == TO_KEY)
            s->key[0] = '\0';
        else
            scan->model_too_long = true;
        s->sink = TO_NOWHERE;
        return;
    }
    memcpy(text + s->length, bytes, count);
    s->length += (uint32_t)count;
    text[s->length] = '\0';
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

static void step_string(moe_scan *scan, scanner *s, unsigned char c)
{
    if (c == '\\') {
        s->place = IN_ESCAPE;
        return;
    }
    drop_lone_surrogate(scan, s);
    if (c == '"')
        s->place = BETWEEN;
    else
        keep(scan, s, &c, 1);
}

/* Takes the first byte of a top-level member's value. */
static sink begin_value(moe_scan *scan, scanner *s, unsigned char c)
{
    s->value_next = false;
    if (!strcmp(s->key, "stream"))
        scan->stream = c == 't';
    if (strcmp(s->key, "model") != 0)
        return TO_NOWHERE;
    scan->model[0] = '\0';
    scan->model_too_long = false;
    return TO_MODEL;
}

static void step_between(moe_scan *scan, scanner *s, unsigned char c)
{
    if (c <= ' ')
        return;
    sink next = s->depth == 1 ? TO_KEY : TO_NOWHERE;
    if (s->value_next)
        next = begin_value(scan, s, c);

    if (c == '"') {
        s->place = IN_STRING;
        s->sink = next;
        s->length = 0;
        if (next == TO_KEY)
            s->key[0] = '\0';
    } else if (c == '{' || c == '[') {
        s->depth++;
    } else if (c == '}' || c == ']') {
        s->done = s->depth-- <= 1;
    } else if (c == ':') {
        s->value_next = s->depth == 1;
    }
}

/* Nearly all of a body is the plain text of strings that do not matter here. */
static size_t skip_plain_text(const char *slice, size_t at, size_t size)
{
    while (at < size && slice[at] != '"' && slice[at] != '\\')
        at++;
    return at;
}

void moe_scan_feed(moe_scan *scan, const char *slice, size_t size)
{
    scanner s;
    memcpy(&s, scan->state, sizeof(s));
    for (size_t at = 0; at < size && !s.done; at++) {
        if (s.place == IN_STRING && s.sink == TO_NOWHERE) {
            at = skip_plain_text(slice, at, size);
            if (at == size)
                break;
        }
        const unsigned char c = (unsigned char)slice[at];
        if (s.place == BETWEEN)
            step_between(scan, &s, c);
        else if (s.place == IN_STRING)
            step_string(scan, &s, c);
        else if (s.place == IN_ESCAPE)
            step_escape(scan, &s, c);
        else
            step_hex(scan, &s, c);
    }
    memcpy(scan->state, &s, sizeof(s));
}
