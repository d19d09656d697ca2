/* The fields that every dialect which generates takes in OpenAI's spelling. */
#ifndef MOE_API_OPTIONS_H
#define MOE_API_OPTIONS_H

#include "engine/api/dialect.h"

/* Sampling, limits, stop strings and streaming. `least_tokens` bounds the output limit. */
void moe_read_options(moe_exchange *exchange, const moe_field *body, int least_tokens);

/* Refuses a member that would change the answer, unless it is empty or false. */
void moe_refuse_unsupported(const moe_field *object, const char *key);

/* "auto", "none" or "required". */
moe_tool_choice moe_read_tool_mode(moe_field field);

/* Adds a string, or an array of them. */
void moe_read_stops(moe_stops *stops, moe_field field);

#endif
