/*
 * Where a match stands. JSON is read one way whatever the schema, so there is one stack, and each
 * of its levels lists the shapes that are still possible. The lists lie in the match's arena, and
 * all else in a small cursor. A trial only appends to the arena, so dropping its cursor undoes it.
 */
#ifndef MOE_TEXT_GRAMMAR_CURSOR_H
#define MOE_TEXT_GRAMMAR_CURSOR_H

#include "engine/text/grammar/spelling.h"

#define MOE_LONGEST_TOKEN 256 /* bytes; a longer one is never allowed */
#define MOE_MOST_BLANKS 16    /* in a row, and 4 more for each open object or array */

/* An open object or array, or a holder: the place of one whole value. */
typedef struct moe_level {
    uint32_t at, size; /* of its candidates. The level around it is saved just before `base`. */
    uint32_t base;
    uint32_t count; /* of members or items that have begun */
    uint8_t depth;
    uint8_t kind; /* MOE_SHAPE_ARRAY, MOE_SHAPE_OBJECT or MOE_HOLDER */
} moe_level;

#define MOE_HOLDER MOE_SHAPE_NULL

typedef enum {
    MOE_JSON_DEAD,
    MOE_JSON_BEFORE_VALUE,
    MOE_JSON_OPENED,
    MOE_JSON_BEFORE_KEY,
    MOE_JSON_IN_KEY,
    MOE_JSON_BEFORE_COLON,
    MOE_JSON_IN_STRING,
    MOE_JSON_IN_NUMBER,
    MOE_JSON_IN_WORD,
    MOE_JSON_AFTER_VALUE,
} moe_json_stage;

typedef struct moe_json_reading {
    moe_level level;
    union {
        moe_spelling text;
        moe_numeral numeral;
        struct {
            const char *rest;
            moe_shape_kind kind;
        } word;
    };
    uint8_t stage;
    uint16_t blanks;
} moe_json_reading;

/* An XML value read as raw text, and how much of what would end it has come. */
typedef struct moe_raw_reading {
    moe_spelling text;
    moe_said before_break; /* the value, if the line break just read is not part of it */
    moe_said value;        /* the value, if the mark being read ends it */
    moe_said later;        /* the value, if the mark's second `<` begins another mark */
    uint32_t least;        /* characters of any string that fits */
    uint8_t mark;          /* a MOE_MARK_AT value plus the bytes read of that part */
    uint8_t blanks;        /* between its tags */
    bool alive;            /* all so far can be text */
    bool fresh, block, after_break;
    bool canonical;  /* the mark's tags start their lines, as templates write them */
    bool after_json; /* the mark follows a whole JSON value */
    bool no_value;   /* it follows the function's name */
} moe_raw_reading;

enum {
    MOE_MARK_AT_GAP = sizeof(MOE_PARAMETER_END) - 1,
    MOE_MARK_AT_BRACKET,
    MOE_MARK_AT_PARAMETER = 20,
    MOE_MARK_AT_FUNCTION = 40,
};

typedef enum {
    MOE_CALL_SCRIPT, /* fixed text */
    MOE_CALL_NAME,
    MOE_CALL_KEY,
    MOE_CALL_RAW,
    MOE_CALL_JSON,
} moe_call_stage;

typedef struct moe_cursor {
    moe_json_reading json;
    moe_raw_reading raw; /* its `text` also holds an XML call's name and keys */
    moe_level labels;    /* an XML call's tools, then its parameters */
    const char *script;
    uint32_t top; /* of the arena */
    uint8_t stage;
} moe_cursor;

struct moe_match {
    const moe_grammar *grammar;
    moe_match_rules rules;
    const moe_node *root;
    bool pythonic; /* True, False and None are read */
    bool trial;
    size_t work; /* candidates and shapes visited, since the last mask began */
    moe_cursor cursor;
    moe_cursor trials[MOE_LONGEST_TOKEN + 1];
    size_t arena_size;
    uint64_t arena[];
};

/* Each of these takes one byte. After false, the cursor is of no use: try a copy first. */
bool moe_json_step(moe_match *match, moe_cursor *cursor, uint8_t byte); /* value.c */
bool moe_raw_step(moe_match *match, moe_cursor *cursor, uint8_t byte);  /* raw.c */
bool moe_call_step(moe_match *match, moe_cursor *cursor, uint8_t byte); /* call.c */

static inline bool moe_step(moe_match *match, moe_cursor *cursor, uint8_t byte)
{
    return match->rules.form == MOE_FORM_VALUE ? moe_json_step(match, cursor, byte)
                                               : moe_call_step(match, cursor, byte);
}

/* value.c. Both are about the value that the cursor's holder waits for. */
bool moe_json_is_whole(const moe_match *match, const moe_cursor *cursor);
void moe_json_settle(moe_match *match, moe_cursor *cursor); /* a whole one takes no more digits */

/* raw.c. Begins a parameter's value, or what follows the function's name. */
bool moe_raw_begin(moe_match *match, moe_cursor *cursor);
void moe_raw_begin_without_value(moe_cursor *cursor);

/* Whether the next byte is prescribed by the tag that has to follow, although text could go on. */
bool moe_raw_is_steered(const moe_match *match, const moe_cursor *cursor);

/* call.c */
void moe_call_start(moe_match *match, moe_cursor *cursor);
bool moe_call_is_whole(const moe_cursor *cursor);

#endif
