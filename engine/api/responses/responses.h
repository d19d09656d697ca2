/* The parts of the Responses dialect. Errors go to the field that is read. */
#ifndef MOE_API_RESPONSES_RESPONSES_H
#define MOE_API_RESPONSES_RESPONSES_H

#include "engine/api/dialect.h"

/* The item of the output that is being written. */
typedef struct moe_response_item {
    const struct moe_item_form *form; /* NULL if there is none */
    char id[48];
    moe_buf identity; /* JSON members that never change, each after a comma */
    moe_buf text;
} moe_response_item;

/* An exchange's `own`. */
typedef struct moe_response {
    bool summarized;  /* thought is given as a summary too, and streamed as one */
    bool sealed;      /* and as `encrypted_content` */
    moe_buf settings; /* JSON members that repeat the request, each after a comma */

    moe_response_item item;
    moe_buf output; /* the finished items, with commas between */
    int output_count;
    bool answered; /* there is more in the output than thought */
    bool call_cut;
} moe_response;

/* input.c: `instructions` and `input`. Some items bring tools. */
void moe_responses_read_input(const moe_field *body, moe_conversation *conversation,
                              moe_toolset *tools);

/* tools.c. Both append to `echo` what they took, as JSON. */
void moe_responses_read_tools(moe_field list, moe_toolset *tools, moe_buf *echo); /* may be NULL */
void moe_responses_read_choice(moe_field choice, moe_toolset *tools, moe_buf *echo);

/* output.c */
void moe_responses_event(moe_api_choice *choice, const moe_event *event);
void moe_responses_finish(moe_api_choice *choice);

#endif
