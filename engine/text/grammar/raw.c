/*
 * The value of an XML parameter, read at once as raw text and as JSON. It ends where the reply's
 * reader ends it: at a mark, which is </parameter>, white space and the next tag. Until a mark is
 * whole its bytes may be text, so each possible start remembers what the value would be.
 */
#include "engine/text/grammar/levels.h"

static const char parameter[] = "<parameter=", function[] = "</function>";

/* Endings */

typedef struct ending {
    const moe_cursor *cursor;
    moe_candidate_test *next; /* what the tag after it needs, or NULL */
} ending;

static bool fits_json(const moe_match *match, const moe_cursor *cursor, const moe_node *node)
{
    if (cursor->raw.after_json)
        each_candidate (held, match, &cursor->json.level)
            if (held->node == node)
                return true;
    return false;
}

static bool may_end_value(const moe_match *match, const moe_level *level,
                          const moe_candidate *candidate, const void *argument)
{
    const ending *end = argument;
    const moe_raw_reading *raw = &end->cursor->raw;
    return (raw->no_value || fits_json(match, end->cursor, candidate->node) ||
            moe_node_has(match, candidate->node, moe_shape_takes_said, &raw->value)) &&
           (!end->next || end->next(match, level, candidate, NULL));
}

static bool mark_may_lead(const moe_match *match, const moe_cursor *cursor,
                          moe_candidate_test *next)
{
    return moe_level_any(match, &cursor->labels, may_end_value, &(ending){cursor, next});
}

static moe_candidate_test *needed_by(int mark)
{
    if (mark < MOE_MARK_AT_PARAMETER)
        return NULL;
    return mark < MOE_MARK_AT_FUNCTION ? moe_candidate_may_add : moe_candidate_may_end;
}

static bool may_restart(const moe_raw_reading *raw)
{
    return raw->mark == MOE_MARK_AT_BRACKET || raw->mark == MOE_MARK_AT_FUNCTION + 2;
}

static bool may_be_ending(const moe_match *match, const moe_cursor *cursor)
{
    const moe_raw_reading *raw = &cursor->raw;
    const moe_level *level = &cursor->labels;
    return (raw->mark && raw->blanks <= MOE_MOST_BLANKS &&
            mark_may_lead(match, cursor, needed_by(raw->mark))) ||
           (may_restart(raw) && moe_level_has(match, level, moe_shape_takes_said, &raw->later)) ||
           (raw->after_break &&
            moe_level_has(match, level, moe_shape_takes_said, &raw->before_break));
}

/*
 * A model that ends a value as templates do has ended it. If it then began the wrong tag, only the
 * tag's last byte could be refused, and all of the markup would become part of the value.
 */
bool moe_raw_is_steered(const moe_match *match, const moe_cursor *cursor)
{
    return cursor->raw.mark == MOE_MARK_AT_BRACKET && cursor->raw.canonical &&
           mark_may_lead(match, cursor, moe_candidate_may_add) !=
               mark_may_lead(match, cursor, moe_candidate_may_end);
}

/* Likewise the tags after a value that is too short are stopped as they begin. */
static bool ends_too_soon(const moe_raw_reading *raw, uint8_t byte)
{
    return raw->mark == 1 && byte == '/' && raw->canonical && !raw->after_json &&
           raw->value.length < raw->least;
}

static bool obeys(const moe_match *match, moe_cursor *cursor, uint8_t byte)
{
    if (ends_too_soon(&cursor->raw, byte))
        return false;
    if (!moe_raw_is_steered(match, cursor))
        return true;
    if (mark_may_lead(match, cursor, moe_candidate_may_end))
        return byte == '/';
    cursor->raw.alive = false;
    return byte == 'p';
}

/* Marks */

static bool advance_mark(moe_raw_reading *raw, uint8_t byte, moe_said here)
{
    const int mark = raw->mark;
    if (mark == MOE_MARK_AT_GAP && moe_is_blank(byte)) {
        raw->canonical &= byte == '\n' && !raw->blanks;
        raw->blanks += raw->blanks <= MOE_MOST_BLANKS;
        return true;
    }
    if (mark == MOE_MARK_AT_BRACKET) {
        raw->mark = (byte == 'p' ? MOE_MARK_AT_PARAMETER : MOE_MARK_AT_FUNCTION) + 2;
        return byte == 'p' || byte == '/';
    }
    raw->mark++;
    if (mark == MOE_MARK_AT_GAP) {
        raw->later = here;
        return byte == '<' && (raw->blanks || !raw->block);
    }
    if (mark < MOE_MARK_AT_GAP)
        return mark && byte == (uint8_t)MOE_PARAMETER_END[mark];
    return byte == (uint8_t)(mark < MOE_MARK_AT_FUNCTION ? parameter[mark - MOE_MARK_AT_PARAMETER]
                                                         : function[mark - MOE_MARK_AT_FUNCTION]);
}

/* `here` is the value if a mark begins with this byte. */
static void follow_mark(moe_raw_reading *raw, uint8_t byte, moe_said here)
{
    const bool restarts = raw->mark == MOE_MARK_AT_FUNCTION + 2 && byte == 'p';
    if (advance_mark(raw, byte, here))
        return;
    raw->mark = restarts ? 3 : byte == '<';
    raw->value = restarts ? raw->later : here;
    raw->canonical = raw->block && (restarts ? raw->canonical : raw->after_break);
    raw->blanks = 0;
    raw->after_json = raw->no_value = false;
}

static bool is_mark_whole(const moe_raw_reading *raw)
{
    return raw->mark == MOE_MARK_AT_PARAMETER + sizeof(parameter) - 1 ||
           raw->mark == MOE_MARK_AT_FUNCTION + sizeof(function) - 1;
}

static bool end_value(moe_match *match, moe_cursor *cursor)
{
    moe_candidate_test *next = needed_by(cursor->raw.mark);
    if (!moe_level_keep(match, cursor, &cursor->labels, may_end_value, &(ending){cursor, next}))
        return false;
    cursor->json = (moe_json_reading){0};
    cursor->stage = next == moe_candidate_may_add ? MOE_CALL_KEY : MOE_CALL_SCRIPT;
    cursor->script = " ";
    return next == moe_candidate_may_end ||
           moe_level_begin_key(match, &cursor->labels, &cursor->raw.text);
}

/* The two readings */

static void follow_json(moe_match *match, moe_cursor *cursor, uint8_t byte)
{
    if (byte == '<' && moe_json_is_whole(match, cursor)) {
        moe_json_settle(match, cursor);
        cursor->raw.after_json = true;
        cursor->json.stage = MOE_JSON_DEAD;
    } else if (!moe_json_step(match, cursor, byte)) {
        cursor->json.stage = MOE_JSON_DEAD;
    }
}

bool moe_raw_step(moe_match *match, moe_cursor *cursor, uint8_t byte)
{
    moe_raw_reading *raw = &cursor->raw;
    if (raw->fresh) {
        raw->fresh = false;
        if ((raw->block = byte == '\n'))
            return true;
    }
    if (!obeys(match, cursor, byte))
        return false;

    const moe_said said =
        raw->alive ? moe_spelling_said(&raw->text, match->grammar) : MOE_NOTHING_SAID;
    follow_mark(raw, byte, raw->after_break ? raw->before_break : said);
    if (is_mark_whole(raw))
        return end_value(match, cursor);
    raw->after_break = byte == '\n';
    raw->before_break = said;

    raw->alive = raw->alive && moe_spelling_put(&raw->text, match->grammar, byte, false) &&
                 moe_level_may_be_string(match, &cursor->labels, &raw->text);
    if (cursor->json.stage != MOE_JSON_DEAD)
        follow_json(match, cursor, byte);
    return raw->alive || cursor->json.stage != MOE_JSON_DEAD || may_be_ending(match, cursor);
}

static bool is_free_text(const moe_shape *shape, const void *unused)
{
    (void)unused;
    return shape->kind == MOE_SHAPE_STRING && !shape->least && shape->most == MOE_UNBOUNDED;
}

static uint32_t least_length(const moe_match *match, const moe_level *level)
{
    uint32_t least = MOE_UNBOUNDED;
    each_candidate (candidate, match, level) {
        const moe_shapes shapes = candidate->node->shapes;
        moe_count_work(match, shapes.count);
        for (size_t i = 0; i < shapes.count; i++) {
            const moe_shape *shape = shapes.items[i];
            if (shape->kind == MOE_SHAPE_WORDS)
                return 0;
            if (shape->kind == MOE_SHAPE_STRING && shape->least < least)
                least = shape->least;
        }
    }
    return least;
}

bool moe_raw_begin(moe_match *match, moe_cursor *cursor)
{
    moe_raw_reading *raw = &cursor->raw;
    *raw = (moe_raw_reading){.fresh = true, .least = least_length(match, &cursor->labels)};
    raw->alive = moe_level_begin_string(match, &cursor->labels, &raw->text);
    cursor->stage = MOE_CALL_RAW;

    bool needs_json = false;
    each_candidate (candidate, match, &cursor->labels)
        needs_json |= (candidate->node->types & ~(unsigned)MOE_JSON_STRING) &&
                      !moe_node_has(match, candidate->node, is_free_text, NULL);
    cursor->json = (moe_json_reading){.level = cursor->labels,
                                      .stage = needs_json ? MOE_JSON_BEFORE_VALUE : MOE_JSON_DEAD};
    return !needs_json || moe_level_hold(match, cursor, &cursor->json.level);
}

void moe_raw_begin_without_value(moe_cursor *cursor)
{
    cursor->raw =
        (moe_raw_reading){.value = MOE_NOTHING_SAID, .mark = MOE_MARK_AT_GAP, .no_value = true};
    cursor->json.stage = MOE_JSON_DEAD;
    cursor->stage = MOE_CALL_RAW;
}
