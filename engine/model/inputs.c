/*
 * What a step tells its devices. It is packed, so that one copy takes it to a GPU. The lists of
 * pages, which grow with the context, stay on each GPU and only their changes are sent.
 */
#include <string.h>

#include "engine/base/numbers.h"
#include "engine/model/offload/offload.h"

#define SHORTEST_CONTEXT 1024 /* that a replayed step is launched for */

/* Where each array starts. The runs are first, and the turns last: only attention reads them. */
typedef struct packing {
    size_t saves, tokens, wanted, followed, turns, end;
} packing;

static packing pack(const moe_shape *shape, const moe_step_counts *counts)
{
    packing at;
    at.saves = moe_grains(counts->runs * sizeof(moe_run));
    at.tokens = at.saves + moe_grains(counts->saves * sizeof(moe_save));
    at.wanted = at.tokens + moe_grains(counts->tokens * sizeof(int32_t));
    at.followed = at.wanted + moe_grains(counts->outputs * sizeof(int32_t));
    at.turns = at.followed + moe_grains(counts->followed * sizeof(int32_t));
    at.end = at.turns + (size_t)counts->tokens * shape->rotary * sizeof(float);
    return at;
}

size_t moe_inputs_bytes(const moe_shape *shape, const moe_step_counts *counts)
{
    return pack(shape, counts).end;
}

static int page_count(const moe_chunk *chunk)
{
    return (chunk->past + chunk->count + MOE_PAGE_TOKENS - 1) / MOE_PAGE_TOKENS;
}

static void add_chunk(moe_step_counts *counts, const moe_chunk *chunk)
{
    counts->runs++;
    counts->tokens += chunk->count;
    counts->saves += chunk->save_count;
    counts->outputs += chunk->outputs;
    counts->drafts += chunk->drafts;
}

static bool has_sound_drafts(const moe_forward *f, const moe_chunk *chunk, int room, bool drafting)
{
    if (drafting)
        return moe_has_mtp(f) && chunk->count == 1 && !chunk->save_count;
    const int saved = chunk->save_count ? chunk->saves[chunk->save_count - 1].after : 1;
    return chunk->drafts >= 0 && chunk->drafts <= room && chunk->drafts <= chunk->count - saved;
}

static int count_step(const moe_forward *f, const moe_chunk *chunks, int count, bool drafting,
                      moe_step_counts *used, moe_error *err)
{
    const moe_capacity *room = &f->capacity;
    if (count < 1 || count > room->runs)
        return moe_fail(err, MOE_E_SYSTEM, "a step has %d sequences, not 1 to %d", count,
                        room->runs);
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        if (chunk->count < 1 || chunk->count > room->tokens - used->tokens ||
            page_count(chunk) > room->pages || chunk->slot < 0 || chunk->slot >= room->slots ||
            chunk->outputs > chunk->count || chunk->outputs > room->outputs - used->outputs ||
            chunk->save_count > room->slots - used->saves ||
            !has_sound_drafts(f, chunk, room->drafts - used->drafts, drafting))
            return moe_fail(err, MOE_E_SYSTEM, "a step is larger than the engine was planned for");
        for (const moe_chunk *earlier = chunks; earlier < chunk; earlier++)
            if (earlier->slot == chunk->slot)
                return moe_fail(err, MOE_E_SYSTEM, "two sequences of a step share slot %d",
                                chunk->slot);
        add_chunk(used, chunk);
    }
    used->followed = moe_has_mtp(f) ? used->tokens : 0;
    return 0;
}

/* `before` counts the step's earlier chunks. */
static void write_chunk(const moe_forward *f, const packing *at, const moe_chunk *chunk,
                        const moe_step_counts *before)
{
    uint8_t *inputs = f->stages[MOE_CPU].inputs;
    moe_run *run = (moe_run *)inputs + before->runs;
    moe_save *saves = (moe_save *)(inputs + at->saves) + before->saves;
    int32_t *tokens = (int32_t *)(inputs + at->tokens) + before->tokens;
    int32_t *wanted = (int32_t *)(inputs + at->wanted) + before->outputs;
    float *turns = (float *)(inputs + at->turns) + (size_t)before->tokens * f->shape.rotary;

    *run = (moe_run){.first = before->tokens,
                     .count = chunk->count,
                     .past = chunk->past,
                     .first_page = chunk->slot * f->capacity.pages,
                     .slot = chunk->slot,
                     .first_save = before->saves,
                     .saves = chunk->save_count,
                     .drafts = chunk->drafts,
                     .first_draft = before->drafts};
    for (int i = 0; i < chunk->count; i++)
        tokens[i] = chunk->tokens[i] < 0 ? 0 : chunk->tokens[i];
    moe_write_turns(f, chunk, turns);
    for (int i = 0; i < chunk->save_count; i++)
        saves[i] = chunk->saves[i];
    for (int i = 0; i < chunk->outputs; i++)
        wanted[i] = before->tokens + chunk->count - chunk->outputs + i;
}

/* A chunk's first token follows its slot's row, or a guess, or at the very start the zeros. */
static void write_followed(const moe_forward *f, const packing *at, const moe_chunk *chunk,
                           int first, bool drafting)
{
    int32_t *followed = (int32_t *)(f->stages[MOE_CPU].inputs + at->followed) + first;
    if (drafting && chunk->drafts)
        followed[0] = f->mtp.drafted_rows[chunk->slot];
    else
        followed[0] = chunk->past ? chunk->slot : f->capacity.slots;
    for (int i = 1; i < chunk->count; i++)
        followed[i] = moe_first_hidden(&f->capacity) + first + i - 1;
}

static void send_pages(const moe_forward *f, const moe_chunk *chunk)
{
    const size_t row = (size_t)chunk->slot * f->capacity.pages;
    int32_t *known = f->stages[MOE_CPU].pages + row;
    int first = 0, end = page_count(chunk);
    while (first < end && known[first] == chunk->pages[first])
        first++;
    if (first == end)
        return;
    while (known[end - 1] == chunk->pages[end - 1])
        end--;

    const size_t size = (end - first) * sizeof(int32_t);
    memcpy(known + first, chunk->pages + first, size);
    for (int home = 1; home <= f->capacity.placement.gpu_count; home++) {
        const moe_stage *gpu = &f->stages[home];
        if (gpu->attends)
            gpu->device->ops->upload(gpu->device, gpu->pages + row + first, known + first, size);
    }
}

static void point_into_inputs(moe_stage *stage, const packing *at, const moe_step *step)
{
    stage->step = *step;
    stage->step.runs = (const moe_run *)stage->inputs;
    stage->step.pages = stage->pages;
    stage->step.saves = (const moe_save *)(stage->inputs + at->saves);
    stage->tokens = (const int32_t *)(stage->inputs + at->tokens);
    stage->wanted = (const int32_t *)(stage->inputs + at->wanted);
    stage->followed = (const int32_t *)(stage->inputs + at->followed);
    stage->turns = (const float *)(stage->inputs + at->turns);
}

void moe_gather(const moe_forward *forward, bool gathering)
{
    for (int home = 1; home <= forward->capacity.placement.gpu_count; home++)
        forward->stages[home].device->ops->gather(forward->stages[home].device, gathering);
}

/* Takes back what the step needs of the memory that is lent to the cache. */
static int claim_memory(moe_forward *f, const moe_chunk *chunks, int count, bool drafting,
                        moe_error *err)
{
    int last = 0;
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++)
        for (int i = chunk->past / MOE_PAGE_TOKENS; i < page_count(chunk); i++)
            last = moe_most(last, chunk->pages[i]);
    moe_claim_page(f, last);
    MOE_EACH_OFFLOAD (stage, f)
        if (moe_begin_offload(stage->offload, f->counts.tokens, f->pages_used, drafting))
            return moe_stage_wait(stage, err);
    return 0;
}

/* Launches depend on the longest context, and can be replayed only while it stays the same. */
static int steady_context(int context)
{
    int rounded = SHORTEST_CONTEXT;
    while (rounded < context)
        rounded *= 2;
    return rounded;
}

static void send_packed(moe_forward *f, const packing *at, moe_step step)
{
    point_into_inputs(&f->stages[MOE_CPU], at, &step);
    moe_gather(f, moe_is_narrow(f));
    if (moe_is_narrow(f))
        step.longest_context = steady_context(step.longest_context);
    for (int home = 1; home <= f->capacity.placement.gpu_count; home++) {
        moe_stage *gpu = &f->stages[home];
        point_into_inputs(gpu, at, &step);
        gpu->device->ops->upload(gpu->device, gpu->inputs, f->stages[MOE_CPU].inputs,
                                 gpu->attends ? at->end : at->turns);
    }
}

int moe_send_inputs(moe_forward *forward, const moe_chunk *chunks, int count, bool drafting,
                    moe_error *err)
{
    if (forward->unfinished && moe_wait_for_all(forward, err))
        return -1;
    forward->unfinished = true;
    moe_step_counts used = {0}, before = {0};
    if (count_step(forward, chunks, count, drafting, &used, err))
        return -1;
    forward->counts = used;
    forward->chunks = chunks;
    moe_gather(forward, false);
    if (claim_memory(forward, chunks, count, drafting, err))
        return -1;

    const packing at = pack(&forward->shape, &used);
    moe_step step = {.tokens = used.tokens, .run_count = count};
    for (const moe_chunk *chunk = chunks; chunk < chunks + count; chunk++) {
        write_chunk(forward, &at, chunk, &before);
        if (used.followed)
            write_followed(forward, &at, chunk, before.tokens, drafting);
        send_pages(forward, chunk);
        add_chunk(&before, chunk);
        step.longest_run = moe_most(step.longest_run, chunk->count);
        step.longest_context = moe_most(step.longest_context, chunk->past + chunk->count);
    }
    send_packed(forward, &at, step);
    return 0;
}
