/*
 * attention [LIBRARY]: runs one step of attention on the first GPU, or else on the CPU. Standard
 * input has the header below and then the arrays, each after its size; the output and the pages go
 * to standard output.
 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/cpu/cpu.h"
#include "kernels/gpu.h"
#include "kernels/kv.h"
#include "tests/support/probe.h"

typedef struct header {
    int32_t heads, kv_heads, head_size, rotary, adjacent_pairs, gated;
    int32_t tokens, run_count, longest_run, longest_context;
    int32_t lowest_page; /* the number of the first page that is given */
    char key_type[8], value_type[8];
} header;

typedef struct array {
    void *data;
    uint64_t size;
} array;

/* An empty array is NULL. */
static array take(moe_device *device)
{
    array taken = {0};
    if (!fread(&taken.size, sizeof(taken.size), 1, stdin))
        die("an array is missing");
    if (!taken.size)
        return taken;
    void *host = allocate(taken.size, 1);
    taken.data = device->ops->allocate(device, taken.size);
    if (!taken.data || !fread(host, taken.size, 1, stdin))
        die("an array is cut short or too large");
    device->ops->write(device, taken.data, host, taken.size);
    free(host);
    return taken;
}

static void give(moe_device *device, array given)
{
    void *host = allocate(given.size, 1);
    device->ops->read(device, host, given.data, given.size);
    fwrite(host, given.size, 1, stdout);
    free(host);
}

/* Where page 0 would be, so that high page numbers need no memory below them. */
static uint8_t *origin(const header *shape, moe_type type, array pages)
{
    const size_t page = moe_row_bytes(type, shape->head_size) * shape->kv_heads * MOE_PAGE_TOKENS;
    return (uint8_t *)pages.data - shape->lowest_page * page;
}

static moe_device *open_device(const char *path, const header *shape)
{
    const moe_limits limits = {.tokens = shape->tokens,
                               .head_size = shape->head_size,
                               .heads = shape->heads,
                               .kv_heads = shape->kv_heads,
                               .runs = shape->run_count};
    if (!path)
        return moe_cpu_open(&(moe_cpu_options){moe_cpu_best_tier(), 1, 1}, &limits);
    moe_gpu_error err;
    moe_gpu_info cards[MOE_MAX_GPUS];
    const moe_gpu_library *library = load_backend(path, cards, 1);
    moe_device *device = library->open(&(moe_gpu_options){.uuid = cards[0].uuid}, &limits, &err);
    if (!device)
        die("%s", err.message);
    return device;
}

int main(int argc, char **argv)
{
    header shape;
    if (argc > 2 || !fread(&shape, sizeof(shape), 1, stdin))
        return 2;
    moe_device *device = open_device(argv[1], &shape);

    moe_step step = {shape.tokens, shape.run_count, shape.longest_run,
                     .longest_context = shape.longest_context};
    step.runs = take(device).data;
    step.pages = take(device).data;
    moe_attention layer = {shape.heads,          shape.kv_heads, shape.head_size, shape.rotary,
                           shape.adjacent_pairs, shape.gated,    .eps = 1e-6f};
    layer.key_type = moe_kv_named(shape.key_type);
    layer.value_type = moe_kv_named(shape.value_type);
    layer.query_gain = take(device).data;
    layer.key_gain = take(device).data;
    layer.turns = take(device).data;
    layer.queries = take(device).data;
    layer.keys = take(device).data;
    layer.values = take(device).data;
    const array out = take(device), keys = take(device), values = take(device);
    layer.out = out.data;
    layer.key_pages = origin(&shape, layer.key_type, keys);
    layer.value_pages = origin(&shape, layer.value_type, values);

    device->ops->attention(device, &layer, &step);
    const char *fault = device->ops->wait(device);
    if (fault)
        die("%s", fault);
    give(device, out);
    give(device, keys);
    give(device, values);
    device->ops->close(device);
    return 0;
}
