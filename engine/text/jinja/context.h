/*
 * One parse or one render: its limits, its memory and its way out.
 *
 * Every function of the interpreter fails by calling jj_fail(), which unwinds to jj_protect().
 * That leaks nothing, because all memory belongs to the context.
 */
#ifndef MOE_TEXT_JINJA_CONTEXT_H
#define MOE_TEXT_JINJA_CONTEXT_H

#include <setjmp.h>

#include "engine/base/buf.h"

/* docs/templates.md states these. */
enum {
    JJ_MAX_SOURCE = 1 << 20,
    JJ_MAX_NESTING = 100,
    JJ_MAX_CALLS = 256,
    JJ_MAX_STACK = 512 << 10,
    JJ_MAX_MEMORY = 1 << 30,
    JJ_MAX_STRING = 128 << 20,
    JJ_MAX_RANGE = 100000,
    JJ_BASE_STEPS = 50000000,
    JJ_STEPS_PER_INPUT_VALUE = 64,
    JJ_STEPS_PER_INPUT_BYTE = 8,
};

typedef struct jj_value jj_value;

/* A block of bytes or of values. */
typedef struct jj_object {
    struct jj_object *older;
    struct jj_object *pending; /* the collector's work list */
    size_t bytes;              /* charged to the memory limit, with `side` */
    size_t used, capacity;     /* in bytes or in values */
    void *side;                /* a string's origins, or a dict's hash index */
    uint32_t side_used, side_capacity;
    bool holds_values, marked;
    _Alignas(8) char data[];
} jj_object;

typedef enum {
    JJ_PROCEED,
    JJ_BREAK,
    JJ_CONTINUE,
} jj_flow;

typedef struct jj_context {
    jmp_buf escape;
    moe_error *err;
    int line;
    uint64_t steps, max_steps;
    uintptr_t stack_base;

    jj_object *newest;
    size_t heap_bytes;
    moe_buf scratch;

    /* The evaluator's registers. */
    jj_object *globals; /* a value for each name in the template */
    jj_object *frame;
    jj_value *out;
    jj_flow flow;
    int calls;
} jj_context;

/* Runs `work` in a zeroed context. Whatever the result, jj_release() must follow. */
int jj_protect(jj_context *ctx, void (*work)(jj_context *, void *), void *argument, moe_error *err);
void jj_release(jj_context *ctx);

MOE_PRINTF(2) _Noreturn void jj_fail(jj_context *ctx, const char *format, ...);
_Noreturn void jj_fail_memory(jj_context *ctx);
_Noreturn void jj_fail_steps(jj_context *ctx);
_Noreturn void jj_fail_stack(jj_context *ctx);

/* Fails with the message that ctx->err already holds. */
_Noreturn void jj_unwind(jj_context *ctx);

static inline void jj_spend(jj_context *ctx, size_t steps)
{
    ctx->steps += steps;
    if (ctx->steps > ctx->max_steps)
        jj_fail_steps(ctx);
}

/* For copying or searching in bulk. */
static inline void jj_spend_bytes(jj_context *ctx, size_t bytes)
{
    jj_spend(ctx, 1 + bytes / 32);
}

/* Every recursive function starts with this. */
static inline void jj_descend(jj_context *ctx)
{
    if (ctx->stack_base - (uintptr_t)__builtin_frame_address(0) > JJ_MAX_STACK)
        jj_fail_stack(ctx);
    jj_spend(ctx, 1);
}

/* Both have room for `capacity` elements, none of them used yet. */
jj_object *jj_new_bytes(jj_context *ctx, size_t capacity);
jj_object *jj_new_values(jj_context *ctx, size_t capacity);

/* `count` values, all JJ_MISSING. */
jj_object *jj_new_record(jj_context *ctx, size_t count);

/* Zeroed memory. */
void *jj_allocate(jj_context *ctx, size_t size);

/* Returns object->side. */
void *jj_grow_side(jj_context *ctx, jj_object *object, size_t capacity, size_t element_size);

/*
 * Garbage is collected between the turns of a loop, and only among the objects made since that
 * loop began. Whatever the C stack below the loop refers to is older, so it needs no registering.
 */
typedef struct jj_region {
    jj_object *boundary;
    size_t threshold;
} jj_region;

jj_region jj_region_begin(const jj_context *ctx);

/* If enough has piled up, frees what neither ctx->out nor an object older than `region` reaches. */
void jj_region_collect(jj_context *ctx, jj_region *region);

#endif
