/* What drafts cost, and how many must be accepted to pay for that. */
#ifndef MOECTL_BENCH_DRAFTS_H
#define MOECTL_BENCH_DRAFTS_H

#include "tools/moectl/bench_work.h"

#define BENCH_DRAFTS 15

/* Prints the table. `work` has one stream, with room for BENCH_DRAFTS. */
int bench_drafts(model_work *work, double seconds, moe_error *err);

#endif
