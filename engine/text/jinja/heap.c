/* Allocation under the memory limit, and the collector. */
#include <stdlib.h>
#include <string.h>

#include "engine/text/jinja/value.h"

enum {
    MIN_GARBAGE = 256 << 10
};

static void charge(jj_context *ctx, size_t count, size_t element_size)
{
    if (count > JJ_MAX_MEMORY || count * element_size > JJ_MAX_MEMORY - ctx->heap_bytes)
        jj_fail(ctx, "needs more than the limit of %d MiB of memory", JJ_MAX_MEMORY >> 20);
    jj_spend(ctx, 1 + count * element_size / 64);
    ctx->heap_bytes += count * element_size;
}

static jj_object *new_object(jj_context *ctx, size_t capacity, size_t element_size)
{
    charge(ctx, 1, sizeof(jj_object));
    charge(ctx, capacity, element_size);
    const size_t bytes = sizeof(jj_object) + capacity * element_size;
    jj_object *object = malloc(bytes);
    if (!object)
        jj_fail_memory(ctx);
    *object = (jj_object){.older = ctx->newest, .bytes = bytes, .capacity = capacity};
    ctx->newest = object;
    return object;
}

jj_object *jj_new_bytes(jj_context *ctx, size_t capacity)
{
    return new_object(ctx, capacity, 1);
}

jj_object *jj_new_values(jj_context *ctx, size_t capacity)
{
    jj_object *object = new_object(ctx, capacity, sizeof(jj_value));
    object->holds_values = true;
    return object;
}

jj_object *jj_new_record(jj_context *ctx, size_t count)
{
    jj_object *object = jj_new_values(ctx, count);
    memset(object->data, 0, count * sizeof(jj_value));
    object->used = count;
    return object;
}

void *jj_allocate(jj_context *ctx, size_t size)
{
    return memset(jj_new_bytes(ctx, size)->data, 0, size);
}

void *jj_grow_side(jj_context *ctx, jj_object *object, size_t capacity, size_t element_size)
{
    const size_t added = capacity - object->side_capacity;
    charge(ctx, added, element_size);
    void *side = realloc(object->side, capacity * element_size);
    if (!side)
        jj_fail_memory(ctx);
    object->side = side;
    object->side_capacity = (uint32_t)capacity;
    object->bytes += added * element_size;
    return side;
}

static void free_object(jj_context *ctx, jj_object **link)
{
    jj_object *object = *link;
    *link = object->older;
    ctx->heap_bytes -= object->bytes;
    free(object->side);
    free(object);
}

void jj_release(jj_context *ctx)
{
    while (ctx->newest)
        free_object(ctx, &ctx->newest);
    moe_buf_free(&ctx->scratch);
}

/* A collection visits the whole heap, so waiting for it to grow by half keeps the cost linear. */
static size_t next_threshold(const jj_context *ctx)
{
    return ctx->heap_bytes + ctx->heap_bytes / 2 + MIN_GARBAGE;
}

jj_region jj_region_begin(const jj_context *ctx)
{
    return (jj_region){ctx->newest, next_threshold(ctx)};
}

static void mark(jj_object **pending, jj_object *object)
{
    if (!object || object->marked)
        return;
    object->marked = true;
    if (object->holds_values) {
        object->pending = *pending;
        *pending = object;
    }
}

static void mark_reachable(jj_context *ctx, jj_object *boundary)
{
    jj_object *pending = NULL;
    mark(&pending, ctx->out->object);
    for (jj_object *old = boundary; old; old = old->older)
        mark(&pending, old);

    while (pending) {
        jj_object *object = pending;
        pending = object->pending;
        for (size_t i = 0; i < object->used; i++)
            mark(&pending, jj_cells(object)[i].object);
    }
}

void jj_region_collect(jj_context *ctx, jj_region *region)
{
    if (ctx->heap_bytes < region->threshold)
        return;
    mark_reachable(ctx, region->boundary);
    for (jj_object **link = &ctx->newest; *link;) {
        if ((*link)->marked) {
            (*link)->marked = false;
            link = &(*link)->older;
        } else {
            free_object(ctx, link);
        }
    }
    region->threshold = next_threshold(ctx);
}
