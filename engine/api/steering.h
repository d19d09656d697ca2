/* What a request asks of its reply in any dialect: the answer's format, the thought's length. */
#ifndef MOE_API_STEERING_H
#define MOE_API_STEERING_H

#include "engine/api/dialect.h"

/* Each of these accepts an absent field, and may be called before or after the other readers. */

/*
 * {"type": "text" | "json_object" | "json_schema"}, with `schema` and `strict` either beside the
 * type or in a member `json_schema`. `strict` here is the dialect's default.
 */
void moe_read_format(moe_exchange *exchange, moe_field format, bool strict);

/* A level such as "low", which bounds the thought. */
void moe_read_effort(moe_exchange *exchange, moe_field effort);

/* The fields that clients send to any route: `response_format`, efforts and budgets. */
void moe_read_steering(moe_exchange *exchange, const moe_field *body);

/* Comes after them all, once the exchange has its tasks. */
int moe_prepare_steering(moe_exchange *exchange, moe_error *err);

#endif
