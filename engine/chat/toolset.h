/*
 * The tools of one request, whichever dialect brought them. It holds its own references, so it
 * outlives the request's JSON. A zeroed toolset is empty, with `auto` and parallel calls.
 */
#ifndef MOE_CHAT_TOOLSET_H
#define MOE_CHAT_TOOLSET_H

#include "engine/text/grammar.h"

#define MOE_MAX_TOOLS 4096

/* The one parameter of the function that a custom tool is shown as. */
#define MOE_CUSTOM_PARAMETER "input"

/* A tool as a dialect reads it. All is borrowed, and all but the name may be left zero. */
typedef struct moe_tool_spec {
    moe_str space; /* its namespace */
    moe_str name, description;
    const json_t *parameters; /* a schema; of a function only */
    bool custom;              /* it takes raw text */
    moe_str syntax, grammar;  /* of that text, for the model to read: "lark", and a definition */
    bool deferred;            /* left out of the prompt, yet callable */
    const json_t *shown;      /* what templates print, if the client's own object will do */
} moe_tool_spec;

typedef struct moe_tool {
    moe_str name;            /* as the model writes it: joined to its namespace */
    moe_str space, own_name; /* as the client gave them; `space` is empty if there is none */
    json_t *parameters;      /* NULL if it declares none */
    bool custom;
    bool allowed; /* false if the request's choice leaves it out */
} moe_tool;

typedef enum {
    MOE_CHOOSE_AUTO,
    MOE_CHOOSE_NONE, /* the tools stay in the prompt, so that its start does not change */
    MOE_CHOOSE_REQUIRED,
} moe_tool_choice;

typedef enum {
    MOE_CALLS_UNKNOWN, /* the template teaches neither */
    MOE_CALLS_XML,     /* <tool_call> <function=NAME> <parameter=KEY> ... */
    MOE_CALLS_JSON,    /* <tool_call> {"name": NAME, "arguments": {...}} */
} moe_call_form;

typedef struct moe_toolset {
    /* A dialect sets these three. A named choice is `required`, one call and one allowed tool. */
    moe_tool_choice choice;
    bool one_call;   /* parallel calls are off */
    bool open_names; /* the model may call a tool that is not listed; a deferred tool sets it */

    moe_tool *items;
    size_t count, capacity;
    json_t *shown;   /* for a conversation's `tools`, after json_incref(); NULL if none */
    json_t *indices; /* by name */
    bool restricted; /* not all are allowed */

    /* From moe_toolset_prepare(). The grammar lists the tools in the order of `items`. */
    moe_call_form form;
    moe_grammar *grammar; /* NULL unless the tools are callable */

    /* What masks will ensure of a call that has really begun, so that its JSON can stream. */
    bool syntax_guided, values_guided;
} moe_toolset;

/* Of two tools with one name the first counts. */
int moe_toolset_add(moe_toolset *tools, const moe_tool_spec *spec, moe_error *err);
void moe_toolset_free(moe_toolset *tools);

/* By the name that the model writes. NULL if there is none. */
const moe_tool *moe_toolset_find(const moe_toolset *tools, moe_str name);

/* After all are added. The first use bars every other tool. Fails if there is no such tool. */
int moe_toolset_allow(moe_toolset *tools, moe_str space, moe_str name, moe_error *err);

/* A named choice. Fails as moe_toolset_allow() does. */
int moe_toolset_force(moe_toolset *tools, moe_str space, moe_str name, moe_error *err);

/* A new grammar of their calls, which the caller frees. */
moe_grammar *moe_toolset_compile(const moe_toolset *tools, bool only_allowed, moe_error *err);

/* Comes last. Fails if a call is required and cannot be made. */
int moe_toolset_prepare(moe_toolset *tools, moe_call_form form, moe_error *err);

/* Whether a reply is searched for calls. */
bool moe_toolset_callable(const moe_toolset *tools);

/* These three are for callable tools. `tool` is NULL for one that was not offered. */

/* The MOE_JSON_ types that a parameter may have. */
unsigned moe_toolset_types(const moe_toolset *tools, const moe_tool *tool, moe_str key);

/* Whether a parameter's schema accepts this JSON, which is not a string. */
bool moe_toolset_takes(const moe_toolset *tools, const moe_tool *tool, moe_str key, moe_str json);

/* Whether the request allows this call, and the tool's schema accepts the arguments. */
bool moe_toolset_accepts(const moe_toolset *tools, moe_str name, moe_str arguments);

/* Appends the name that the model sees, for a tool or for a call in the history. */
void moe_tool_join_name(moe_buf *out, moe_str space, moe_str name);

/* The arguments of a custom tool's call in the history: a new object, or NULL without memory. */
json_t *moe_custom_arguments(moe_str input);

#endif
