/* The parts of Anthropic's Messages dialect. Errors go to the field that is read. */
#ifndef MOE_API_ANTHROPIC_ANTHROPIC_H
#define MOE_API_ANTHROPIC_ANTHROPIC_H

#include "engine/api/anthropic/wire.h"
#include "engine/api/dialect.h"

/* What a request's tools and history are read into. */
typedef struct moe_anthropic_input {
    moe_conversation conversation;
    moe_toolset *tools;
    json_t *unseen; /* owned: by name, the deferred tools that the model has not been shown yet */
} moe_anthropic_input;

/* An exchange's `own`. */
typedef struct moe_anthropic_output {
    bool omits_thought; /* it travels in the signature alone */

    moe_block_kind kind; /* of the block being written */
    moe_buf identity;    /* its JSON members that never change, each after a comma */
    moe_buf text;        /* what of it has not been streamed */
    moe_buf blocks;      /* a whole body's finished ones, with commas between */
    bool call_cut;
} moe_anthropic_output;

/* tools.c: `tools` and `tool_choice`. They come before the history, which refers to them. */
void moe_anthropic_read_tools(const moe_field *body, moe_anthropic_input *input);

/* Appends what a block that finds, adds or removes a tool tells the model. False for any other. */
bool moe_anthropic_read_tool_news(const moe_field *block, moe_anthropic_input *input,
                                  moe_buf *content);

/* input.c: `system` and `messages`. */
void moe_anthropic_read_history(const moe_field *body, moe_anthropic_input *input);

/* output.c */
void moe_anthropic_event(moe_api_choice *choice, const moe_event *event);
void moe_anthropic_finish(moe_api_choice *choice);

#define MOE_BETWEEN_BLOCKS "\n\n"

#endif
