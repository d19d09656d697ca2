/*
 * The main lane's work is written to a tape, and then played. A gathered tape that comes a second
 * time is made into a graph, which later stands for any tape with the very same bytes. So nothing
 * above has to know which steps are alike, and a graph cannot be replayed with stale arguments.
 */
#include <stdlib.h>
#include <string.h>

#include "kernels/cuda/operations.cuh"

constexpr size_t TAPE_BYTES = 1 << 20, ALIGNMENT = 16;

/* A graph of fewer saves nothing. */
constexpr int FEWEST_NODES = 3;
/* Of all graphs. They take memory on the card, for which MOE_GPU_CODE_BYTES leaves 8 KiB a node. */
constexpr int MOST_NODES = 6144, MOST_GRAPHS = 1024;
/* A graph gives way only once so many nodes have run without it, so that none is made in vain. */
constexpr uint64_t STALE_NODES = (uint64_t)64 * MOST_NODES;
/* Of the card, for kernels that cuBLAS may yet load: it cannot do without them. */
constexpr size_t SPARED_BYTES = 32 << 20;

/* A launch, whose arguments follow; or with no kernel a copy. */
struct alignas(ALIGNMENT) entry {
    size_t size;
    const void *kernel;
    unsigned blocks[3], threads[3];
    uint16_t arguments[MOE_MOST_ARGUMENTS]; /* from the entry's start */
    cudaMemcpyKind kind;
    size_t bytes; /* of shared memory, or to copy */
    void *to;
    const void *from;
};

struct graph {
    uint64_t digest, last_played;
    uint8_t *tape;
    size_t size;
    int nodes;
    cudaGraphExec_t ready;
};

struct moe_tape {
    alignas(ALIGNMENT) uint8_t bytes[TAPE_BYTES];
    size_t size;
    int nodes;
    bool gathering;

    graph graphs[MOST_GRAPHS];
    int graph_count, nodes_left;
    uint64_t played, paused_until; /* in nodes */
    uint64_t seen[MOST_GRAPHS];    /* digests of the latest tapes that had no graph */
    unsigned seen_count;
};

bool moe_open_tape(moe_gpu *gpu)
{
    gpu->tape = (moe_tape *)calloc(1, sizeof(moe_tape));
    if (gpu->tape)
        gpu->tape->nodes_left = MOST_NODES;
    else
        moe_gpu_fail(gpu, "reserving its memory", "out of RAM");
    return gpu->tape;
}

/* CUDA keeps a graph that is still running until it has ended. */
static void drop(moe_tape *tape, graph *old)
{
    cudaGraphExecDestroy(old->ready);
    free(old->tape);
    tape->nodes_left += old->nodes;
    *old = tape->graphs[--tape->graph_count];
}

void moe_close_tape(moe_gpu *gpu)
{
    while (gpu->tape && gpu->tape->graph_count)
        drop(gpu->tape, gpu->tape->graphs);
    free(gpu->tape);
}

static cudaError_t play_entry(entry *one, cudaStream_t stream)
{
    if (!one->kernel)
        return one->from ? cudaMemcpyAsync(one->to, one->from, one->bytes, one->kind, stream)
                         : cudaMemsetAsync(one->to, 0, one->bytes, stream);
    void *arguments[MOE_MOST_ARGUMENTS];
    for (int i = 0; i < MOE_MOST_ARGUMENTS; i++)
        arguments[i] = (uint8_t *)one + one->arguments[i];
    const unsigned *blocks = one->blocks, *threads = one->threads;
    return cudaLaunchKernel(one->kernel, {blocks[0], blocks[1], blocks[2]},
                            {threads[0], threads[1], threads[2]}, arguments, one->bytes, stream);
}

static cudaError_t play(moe_tape *tape, cudaStream_t stream)
{
    cudaError_t status = cudaSuccess;
    for (size_t at = 0; at < tape->size && !status; at += ((entry *)(tape->bytes + at))->size)
        status = play_entry((entry *)(tape->bytes + at), stream);
    return status;
}

/* It only has to tell most tapes apart. */
static uint64_t digest_of(const moe_tape *tape)
{
    uint64_t digest = 0, word;
    for (size_t at = 0; at < tape->size; at += sizeof(word)) {
        memcpy(&word, tape->bytes + at, sizeof(word));
        digest += word * (at * at + 1);
    }
    return digest;
}

static bool comes_again(moe_tape *tape, uint64_t digest)
{
    for (const uint64_t seen : tape->seen)
        if (seen == digest)
            return true;
    tape->seen[tape->seen_count++ % MOST_GRAPHS] = digest;
    return false;
}

static bool make_room(moe_tape *tape)
{
    const auto has_room = [&] {
        return tape->graph_count < MOST_GRAPHS && tape->nodes <= tape->nodes_left;
    };
    for (int i = tape->graph_count - 1; i >= 0 && !has_room(); i--)
        if (tape->played - tape->graphs[i].last_played > STALE_NODES)
            drop(tape, &tape->graphs[i]);
    return has_room();
}

/* Runs nothing, so a failure loses nothing. */
static cudaGraphExec_t instantiate(moe_tape *tape, cudaStream_t stream)
{
    cudaGraph_t captured = nullptr;
    cudaGraphExec_t ready = nullptr;
    size_t left, total;
    if (cudaMemGetInfo(&left, &total) || left < SPARED_BYTES ||
        cudaStreamBeginCapture(stream, cudaStreamCaptureModeThreadLocal))
        return nullptr;
    const bool played = !play(tape, stream);
    if (cudaStreamEndCapture(stream, &captured))
        return nullptr;
    const bool made = played && !cudaGraphInstantiate(&ready, captured, 0);
    cudaGraphDestroy(captured);
    if (made && !cudaGraphUpload(ready, stream))
        return ready;
    if (made)
        cudaGraphExecDestroy(ready);
    return nullptr;
}

static graph *add_graph(moe_tape *tape, uint64_t digest, cudaStream_t stream)
{
    auto *copy = (uint8_t *)malloc(tape->size);
    cudaGraphExec_t ready = copy ? instantiate(tape, stream) : nullptr;
    if (!ready) {
        cudaGetLastError();
        free(copy);
        tape->paused_until = tape->played + STALE_NODES;
        return nullptr;
    }
    memcpy(copy, tape->bytes, tape->size);
    tape->nodes_left -= tape->nodes;
    return &(tape->graphs[tape->graph_count++] = {digest, 0, copy, tape->size, tape->nodes, ready});
}

static graph *graph_for(moe_tape *tape, cudaStream_t stream)
{
    const uint64_t digest = digest_of(tape);
    for (graph *known = tape->graphs; known < tape->graphs + tape->graph_count; known++)
        if (known->digest == digest && known->size == tape->size &&
            !memcmp(known->tape, tape->bytes, tape->size))
            return known;
    const bool wanted = tape->played >= tape->paused_until && comes_again(tape, digest);
    return wanted && make_room(tape) ? add_graph(tape, digest, stream) : nullptr;
}

cudaStream_t moe_main_lane(moe_gpu *gpu)
{
    moe_tape *tape = gpu->tape;
    cudaStream_t stream = gpu->lanes[MOE_LANE_MAIN];
    if (tape->nodes && !gpu->fault[0]) {
        graph *same = tape->nodes >= FEWEST_NODES ? graph_for(tape, stream) : nullptr;
        tape->played += tape->gathering ? tape->nodes : 0;
        if (same)
            same->last_played = tape->played;
        moe_gpu_check(gpu, same ? cudaGraphLaunch(same->ready, stream) : play(tape, stream),
                      "starting its work");
    }
    tape->size = tape->nodes = 0;
    return stream;
}

void moe_cuda_gather(moe_device *device, bool gathering)
{
    moe_gpu *gpu = moe_gpu_enter(device);
    moe_main_lane(gpu);
    gpu->tape->gathering = gathering && gpu->variants & MOE_GRAPHS;
}

static size_t aligned(size_t size)
{
    return (size + ALIGNMENT - 1) / ALIGNMENT * ALIGNMENT;
}

static entry *new_entry(moe_gpu *gpu, size_t size)
{
    moe_tape *tape = gpu->tape;
    if (tape->size + size > TAPE_BYTES)
        moe_main_lane(gpu);
    auto *added = (entry *)memset(tape->bytes + tape->size, 0, size);
    added->size = size;
    tape->size += size;
    tape->nodes++;
    return added;
}

static void finish_entry(moe_gpu *gpu)
{
    if (!gpu->tape->gathering)
        moe_main_lane(gpu);
}

void moe_tape_launch(moe_gpu *gpu, const void *kernel, const moe_grid &grid,
                     const moe_argument *arguments, int count)
{
    size_t size = sizeof(entry);
    for (int i = 0; i < count; i++)
        size += aligned(arguments[i].size);
    entry *added = new_entry(gpu, size);
    added->kernel = kernel;
    memcpy(added->blocks, &grid.blocks, sizeof(added->blocks));
    memcpy(added->threads, &grid.threads, sizeof(added->threads));
    added->bytes = grid.shared_bytes;
    size_t at = sizeof(entry);
    for (int i = 0; i < count; at += aligned(arguments[i++].size)) {
        added->arguments[i] = (uint16_t)at;
        memcpy((uint8_t *)added + at, arguments[i].value, arguments[i].size);
    }
    finish_entry(gpu);
}

void moe_tape_copy(moe_gpu *gpu, void *to, const void *from, size_t size, cudaMemcpyKind kind)
{
    if (!size)
        return;
    entry *added = new_entry(gpu, sizeof(entry));
    added->kind = kind;
    added->bytes = size;
    added->to = to;
    added->from = from;
    finish_entry(gpu);
}
