/* Reads one call, from just after `<function` or its opening brace. */
#ifndef MOE_CHAT_CALLS_CALL_H
#define MOE_CHAT_CALLS_CALL_H

#include "engine/chat/calls/literal.h"
#include "engine/chat/calls/marks.h"
#include "engine/chat/markup.h"
#include "engine/chat/toolset.h"

/* Arguments that make no sense as an object are handed on as this member, as they were written. */
#define MOE_UNREAD_ARGUMENTS "arguments"

typedef enum {
    MOE_CALL_GOES_ON,
    MOE_CALL_WAITS, /* for more text */
    MOE_CALL_DONE,
    MOE_CALL_IS_PROSE, /* only before it is named, or if it is doubted */
} moe_call_status;

typedef struct moe_call_reader {
    /* Set by the owner. */
    const moe_toolset *tools;
    moe_marks *marks;
    bool bare;    /* it had no <tool_call> */
    bool doubted; /* nothing is sent yet: odd syntax makes it prose, and `out` is always JSON */
    bool guided;  /* a mask holds it to the grammar, as far as the toolset says */

    bool named;
    moe_buf name;
    const moe_tool *tool; /* NULL if it was not offered */
    moe_buf out;          /* arguments that are settled; the owner may take them */

    int state; /* the form's own */
    int members;
    moe_buf key;
    moe_literal literal;
    moe_buf json;            /* from the literal, and not settled */
    size_t value_start;      /* in the marks' text */
    bool streaming;          /* the literal goes straight to `out` */
    unsigned types;          /* XML: of the parameter */
    const char *const *ends; /* XML: what ends the value */
    moe_buf others;          /* JSON: members beside the name and the arguments */
    bool has_arguments;      /* JSON */
} moe_call_reader;

/* Each reads one mark or byte. */
moe_call_status moe_read_xml_call(moe_call_reader *call);
moe_call_status moe_read_json_call(moe_call_reader *call);

/* Whether the call lacks a last tag that would be forgiven if the turn ended here. */
bool moe_xml_call_awaits_end(const moe_call_reader *call);

/* For a named call that is cut off: each moves what it still has to `out`, and closes nothing. */
void moe_cut_xml_call(moe_call_reader *call);
void moe_cut_json_call(moe_call_reader *call);

static inline bool moe_call_is_raw(const moe_call_reader *call)
{
    return call->tool && call->tool->custom && !call->doubted;
}

#endif
