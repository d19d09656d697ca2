/* Graphs of one stream. Capturing keeps work from the queue, and a launch queues copies of it. */
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/runtime/runtime.h"

/* Of the card's memory. It is a guess, which no card has confirmed. */
#define NODE_BYTES (8 * EMU_KIB)

struct CUgraph_st {
    emu_work *first, *last;
    size_t nodes;
    bool spoilt; /* by a call that capturing does not allow */
};

/* Destroyed ones are kept, so that a handle never comes to mean another. */
struct CUgraphExec_st {
    struct CUgraphExec_st *next;
    struct CUgraph_st graph;
    emu_card *card;
    bool uploaded, destroyed;
};

static cudaGraphExec_t instances;
static _Thread_local cudaGraph_t capture;
static _Thread_local cudaStream_t captured;

static emu_work *copy_of(const emu_work *work)
{
    emu_work *copy = memcpy(emu_new(work->size), work, work->size);
    copy->next = NULL;
    return copy;
}

static void append(cudaGraph_t graph, emu_work *work)
{
    *(graph->first ? &graph->last->next : &graph->first) = work;
    graph->last = work;
    graph->nodes++;
}

static void empty(cudaGraph_t graph)
{
    for (emu_work *work; (work = graph->first); free(work))
        graph->first = work->next;
}

bool emu_capture(cudaStream_t stream, emu_work *work)
{
    if (capture && stream == captured)
        append(capture, work);
    return capture && stream == captured;
}

cudaError_t emu_outside_capture(void)
{
    if (!capture)
        return cudaSuccess;
    capture->spoilt = true;
    return emu_refuse(cudaErrorStreamCaptureUnsupported, "a stream is being captured");
}

static cudaError_t begin(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    if (mode != cudaStreamCaptureModeThreadLocal)
        return emu_refuse(cudaErrorInvalidValue, "only thread-local capture leaves others alone");
    capture = emu_new(sizeof(*capture));
    captured = stream;
    return cudaSuccess;
}

cudaError_t cudaStreamBeginCapture(cudaStream_t stream, enum cudaStreamCaptureMode mode)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, emu_check_stream(stream) ?: begin(stream, mode));
}

static cudaError_t destroy_graph(cudaGraph_t graph)
{
    empty(graph);
    free(graph);
    return cudaSuccess;
}

static cudaError_t end(cudaStream_t stream, cudaGraph_t *graph)
{
    if (!capture || stream != captured)
        return emu_refuse(cudaErrorIllegalState, "the stream is not being captured");
    cudaGraph_t ended = capture;
    capture = NULL;
    *graph = ended->spoilt ? NULL : ended;
    return *graph ? cudaSuccess : destroy_graph(ended) ?: cudaErrorStreamCaptureInvalidated;
}

cudaError_t cudaStreamEndCapture(cudaStream_t stream, cudaGraph_t *graph)
{
    return EMU_CALL(EMU_NEEDS_DRIVER, end(stream, graph));
}

cudaError_t cudaGraphDestroy(cudaGraph_t graph)
{
    return EMU_CALL(EMU_NEEDS_DRIVER, destroy_graph(graph));
}

static cudaError_t instantiate(cudaGraphExec_t *instance, cudaGraph_t graph)
{
    *instance = emu_new(sizeof(**instance));
    **instance = (struct CUgraphExec_st){.next = instances, .card = emu_current_card()};
    instances = *instance;
    for (const emu_work *work = graph->first; work; work = work->next)
        append(&instances->graph, copy_of(work));
    return cudaSuccess;
}

cudaError_t cudaGraphInstantiate(cudaGraphExec_t *instance, cudaGraph_t graph,
                                 unsigned long long flags)
{
    (void)flags;
    return EMU_CALL(EMU_NEEDS_CONTEXT, instantiate(instance, graph));
}

static cudaError_t known(cudaGraphExec_t instance)
{
    for (cudaGraphExec_t made = instances; made; made = made->next)
        if (made == instance && !made->destroyed && made->card == emu_current_card())
            return cudaSuccess;
    return emu_refuse(cudaErrorInvalidValue, "the graph was destroyed, or is not this card's");
}

static cudaError_t upload(cudaGraphExec_t instance, cudaStream_t stream)
{
    cudaError_t status = emu_check_stream(stream) ?: known(instance);
    if (!status && !instance->uploaded)
        status = emu_take(instance->card, instance->graph.nodes * NODE_BYTES, "graph");
    if (!status)
        instance->uploaded = true;
    return status;
}

cudaError_t cudaGraphUpload(cudaGraphExec_t instance, cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, upload(instance, stream));
}

static cudaError_t launch(cudaGraphExec_t instance, cudaStream_t stream)
{
    emu_totals.submissions++;
    emu_totals.graph_launches++;
    for (const emu_work *work = instance->graph.first; work; work = work->next) {
        emu_work *copy = copy_of(work);
        copy->replayed = true;
        emu_queue(stream, copy);
    }
    return cudaSuccess;
}

cudaError_t cudaGraphLaunch(cudaGraphExec_t instance, cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, upload(instance, stream) ?: launch(instance, stream));
}

static cudaError_t destroy_instance(cudaGraphExec_t instance)
{
    if (instance->uploaded)
        emu_give_back(instance->card, instance->graph.nodes * NODE_BYTES);
    empty(&instance->graph);
    instance->destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaGraphExecDestroy(cudaGraphExec_t instance)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known(instance) ?: destroy_instance(instance));
}
