/* A finished plan in words, for the log and for `moectl plan`, and as JSON. */
#ifndef MOE_PLAN_REPORT_H
#define MOE_PLAN_REPORT_H

#include "engine/plan/estimate.h"

typedef void (*moe_line_sink)(void *context, moe_log_level level, const char *line);

/* One engine's part: a line that starts with "plan:", a table, and any warnings. */
void moe_describe_plan(const moe_allotment *plan, int engine, moe_line_sink sink, void *context);

/* Appends an object. docs/planning.md lists its members. `speed` may be NULL. */
void moe_write_plan(moe_buf *out, const moe_allotment *plan, const moe_estimate *speed);

#endif
