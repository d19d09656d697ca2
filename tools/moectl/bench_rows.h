/* The rows of moectl bench's table: which of them are wanted, and running those. */
#ifndef MOECTL_BENCH_ROWS_H
#define MOECTL_BENCH_ROWS_H

#include "tools/moectl/bench_work.h"

#define BENCH_SHORT_CONTEXT 64
#define BENCH_MOST_ROWS 16

typedef struct session {
    const char *model, *only;
    moe_cpu_options cpu;
    moe_type kv;
    int cores, threads, context, batch, layers, milliseconds, profiled;
    gauge gauge;
    bool started;
    int expert_layers; /* of the whole model */
    int rows, samples;
    double sampling_seconds;
    moe_error err;
} session;

typedef enum {
    ROW_OF_STEPS,
    ROW_OF_EXPERTS,
    ROW_OF_DRAFTS,
} row_kind;

typedef struct row {
    row_kind kind;
    step_shape shape;
    bool alike; /* all tokens choose the same experts */
    char name[64];
} row;

typedef struct row_list {
    row of[BENCH_MOST_ROWS];
    int count;
    int context; /* the most tokens that any row's sequence holds */
} row_list;

/* Each adds those that the session wants. Drafts come last: they have a table of their own. */
void add_step_rows(const session *s, row_list *list);
void add_expert_rows(const session *s, row_list *list, const char *label);
void add_draft_row(const session *s, row_list *list);

/* `drafting` has the MTP block, if the model has one. */
int run_rows(session *s, const row_list *list, const moe_weights *weights,
             const moe_weights *drafting);

#endif
