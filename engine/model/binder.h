/*
 * Finds a tensor by its role and checks its type and shape at once. The first failure sticks and
 * later calls give zeroed views and NULL, so a caller binds a whole part and checks once.
 */
#ifndef MOE_MODEL_BINDER_H
#define MOE_MODEL_BINDER_H

#include "engine/files/checkpoint.h"
#include "engine/model/names.h"

typedef struct moe_binder {
    const moe_checkpoint *checkpoint;
    moe_naming naming;
    bool *bound;     /* for each tensor of the checkpoint */
    moe_buf *blocks; /* pointers to all that was allocated, for the caller to free */
    moe_error *err;
    bool flattens; /* a row may have any shape, as a convolution's kernel does */
    bool failed;
} moe_binder;

/* It can find tensors at once, and bind them between the next two. */
moe_binder moe_binder_of(const moe_checkpoint *checkpoint);
void moe_bind_begin(moe_binder *binder, moe_buf *blocks, moe_error *err);
/* Returns -1 if anything has failed. */
int moe_bind_end(moe_binder *binder);

static inline bool moe_in_folder(const moe_binder *binder)
{
    return binder->naming.format == MOE_FORMAT_FOLDER;
}

void moe_bind_fail_memory(moe_binder *binder);

/* Zeroed memory that is recorded in `blocks`. */
void *moe_bind_allocate(moe_binder *binder, size_t count, size_t size);

void moe_free_blocks(moe_buf *blocks);

/* Blames the file of `tensor`, or the whole checkpoint if that is NULL. */
MOE_PRINTF(3)
void moe_bind_fail(moe_binder *binder, const moe_tensor *tensor, const char *format, ...);

const moe_tensor *moe_bind_find(const moe_binder *binder, moe_role role);

/* Matrices that follow each other in one tensor. */
typedef struct moe_bound_stack {
    moe_matrix first;
    const float *scales; /* one for each, or NULL if all have the first's */
} moe_bound_stack;

moe_matrix moe_stacked(const moe_bound_stack *stack, int index);

/* These also bind the tensors of scales that go with it. */
moe_bound_stack moe_bind_stack(moe_binder *binder, moe_role role, int count, int rows, int cols);
moe_matrix moe_bind_matrix(moe_binder *binder, moe_role role, int rows, int cols);

/* A copy of a small tensor, whose values are all finite. */
float *moe_bind_floats(moe_binder *binder, moe_role role, int rows, int cols);

/* The same two for a tensor that has no role. */
moe_bound_stack moe_bind_named(moe_binder *binder, const char *name, int count, int rows, int cols);
float *moe_bind_named_floats(moe_binder *binder, const char *name, int rows, int cols);

/*
 * The next tensor that nothing has bound, after that one or from the start; NULL at the end or once
 * the binder has failed. It passes over scales of activations and of KV, which here have their own.
 */
const moe_tensor *moe_next_unbound(const moe_binder *binder, const moe_tensor *after);

/* For scales.c. Fails unless the tensor has the shape, whose contiguous dimension comes first. */
bool moe_bind_shape(moe_binder *binder, const moe_tensor *tensor, int cols, int rows, int count);

/* scales.c: gives a stack its plane and its scales, from the tensors beside that of this name. */
void moe_bind_scales(moe_binder *binder, moe_bound_stack *stack, int count, const char *name);

#endif
