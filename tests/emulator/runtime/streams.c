/*
 * Streams and events. An event is a place in a stream. Destroyed ones are kept, so that a handle
 * never comes to mean another.
 */
#include <stdlib.h>

#include "tests/emulator/runtime/runtime.h"

struct CUstream_st {
    struct CUstream_st *next;
    emu_card *card;
    bool destroyed, computes;
    emu_work *first, *last;
    uint64_t queued, done;
};

struct CUevent_st {
    struct CUevent_st *next;
    emu_card *card;
    bool destroyed;
    cudaStream_t stream; /* NULL until it is recorded */
    uint64_t count;
};

static cudaStream_t streams;
static cudaEvent_t events;

static bool is_held_up(const emu_work *work)
{
    return work->awaited && work->awaited->done < work->awaited_count;
}

/* Runs the stream's next piece of work, or else one that stands in its way. */
static void step(cudaStream_t stream)
{
    while (is_held_up(stream->first))
        stream = stream->first->awaited;
    emu_work *work = stream->first;
    stream->first = work->next;
    if (work->run && !stream->card->sticky)
        work->run(work, stream->card);
    stream->done++;
    free(work);
}

/* Bursts are rare and long, so that a stream is sometimes far behind and sometimes level. */
static void shuffle(void)
{
    if (emu_settings.streams != EMU_STREAMS_SHUFFLED)
        return;
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (stream->first && emu_random() % 3 == 0)
            for (uint64_t n = 1 + emu_random() % (stream->queued - stream->done); n; n--)
                step(stream);
}

static void run_until(cudaStream_t stream, uint64_t count)
{
    shuffle();
    while (stream->done < count)
        step(stream);
}

void emu_queue(cudaStream_t stream, emu_work *work)
{
    if (emu_capture(stream, work))
        return;
    if (work->count)
        work->count(work);
    emu_totals.submissions += work->run && !work->replayed;
    *(stream->first ? &stream->last->next : &stream->first) = work;
    stream->last = work;
    stream->queued++;
    stream->computes |= work->is_kernel;
    const bool eager = emu_settings.streams == EMU_STREAMS_EAGER ||
                       (emu_settings.streams == EMU_STREAMS_COPIES && !stream->computes);
    run_until(stream, eager ? stream->queued : 0);
}

void emu_drain(const emu_card *card)
{
    for (cudaStream_t stream = streams; stream; stream = stream->next)
        if (!card || stream->card == card)
            run_until(stream, stream->queued);
}

static cudaError_t known_stream(cudaStream_t stream)
{
    if (!stream)
        return emu_refuse(cudaErrorInvalidResourceHandle, "the default stream is not to be used");
    for (cudaStream_t known = streams; known; known = known->next)
        if (known == stream && !known->destroyed)
            return cudaSuccess;
    return emu_refuse(cudaErrorInvalidResourceHandle, "the stream was destroyed or never made");
}

static cudaError_t known_event(cudaEvent_t event)
{
    for (cudaEvent_t known = events; known; known = known->next)
        if (known == event && !known->destroyed)
            return cudaSuccess;
    return emu_refuse(cudaErrorInvalidResourceHandle, "the event was destroyed or never made");
}

static cudaError_t on_current_card(const emu_card *card, const char *what)
{
    if (card == emu_current_card())
        return cudaSuccess;
    return emu_refuse(cudaErrorInvalidResourceHandle,
                      "the %s belongs to card %d, and the current card is %d", what, card->index,
                      emu_current_card()->index);
}

cudaError_t emu_check_stream(cudaStream_t stream)
{
    return known_stream(stream) ?: on_current_card(stream->card, "stream");
}

static cudaError_t make_stream(cudaStream_t *stream)
{
    *stream = emu_new(sizeof(**stream));
    **stream = (struct CUstream_st){.next = streams, .card = emu_current_card()};
    streams = *stream;
    return cudaSuccess;
}

/* The flags are about the default stream, which is refused. */
cudaError_t cudaStreamCreateWithFlags(cudaStream_t *stream, unsigned flags)
{
    (void)flags;
    return EMU_CALL(EMU_NEEDS_CONTEXT, make_stream(stream));
}

static cudaError_t destroy(bool *destroyed)
{
    *destroyed = true;
    return cudaSuccess;
}

cudaError_t cudaStreamDestroy(cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known_stream(stream) ?: destroy(&stream->destroyed));
}

static cudaError_t wait_for(cudaStream_t stream, uint64_t count)
{
    if (!stream)
        return cudaSuccess;
    run_until(stream, count);
    emu_totals.synchronizations++;
    emu_report_totals();
    return stream->card->sticky;
}

/* Each question moves the stream on, so that a loop of them ends. */
static cudaError_t ask_about(cudaStream_t stream, uint64_t count)
{
    if (!stream || stream->done >= count)
        return wait_for(stream, count);
    step(stream);
    return cudaErrorNotReady;
}

cudaError_t cudaStreamSynchronize(cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known_stream(stream) ?: wait_for(stream, stream->queued));
}

cudaError_t cudaStreamQuery(cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known_stream(stream) ?: ask_about(stream, stream->queued));
}

static cudaError_t make_event(cudaEvent_t *event)
{
    *event = emu_new(sizeof(**event));
    **event = (struct CUevent_st){.next = events, .card = emu_current_card()};
    events = *event;
    return cudaSuccess;
}

/* The flags are about timing and about how the host waits, neither of which is modelled. */
cudaError_t cudaEventCreateWithFlags(cudaEvent_t *event, unsigned flags)
{
    (void)flags;
    return EMU_CALL(EMU_NEEDS_CONTEXT, make_event(event));
}

cudaError_t cudaEventDestroy(cudaEvent_t event)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known_event(event) ?: destroy(&event->destroyed));
}

static cudaError_t record(cudaEvent_t event, cudaStream_t stream)
{
    const cudaError_t status =
        emu_check_stream(stream) ?: known_event(event) ?: on_current_card(event->card, "event");
    if (!status) {
        event->stream = stream;
        event->count = stream->queued;
    }
    return status;
}

cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, record(event, stream));
}

cudaError_t cudaEventSynchronize(cudaEvent_t event)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, known_event(event) ?: wait_for(event->stream, event->count));
}

cudaError_t cudaEventQuery(cudaEvent_t event)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT,
                    known_event(event) ?: ask_about(event->stream, event->count));
}

static cudaError_t queue_wait(cudaStream_t stream, cudaEvent_t event)
{
    emu_work *work = emu_new(sizeof(*work));
    work->awaited = event->stream;
    work->awaited_count = event->count;
    emu_queue(stream, work);
    return cudaSuccess;
}

cudaError_t cudaStreamWaitEvent(cudaStream_t stream, cudaEvent_t event, unsigned flags)
{
    (void)flags;
    return EMU_CALL(EMU_NEEDS_CONTEXT,
                    emu_check_stream(stream) ?: known_event(event) ?: queue_wait(stream, event));
}
