/* Runs a grid: its blocks one after another, and the warps of each from barrier to barrier. */
#include <fenv.h>
#include <stdarg.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "tests/emulator/device/block.h"

#define CACHE_LINE 64

/* Every floating-point type reads this as NaN. */
#define UNWRITTEN 0xff

/* The state of the last launch, whose memory the next one takes over. */
static _Atomic(block_state *) spare;

static void free_block(block_state *block)
{
    if (!block)
        return;
    for (int i = 0; i < MAX_WARPS; i++)
        free(block->warps[i].copies.bytes);
    free(block->registers.bytes);
    free(block->constants.bytes);
    free(block->shared.bytes);
    free(block->local.bytes);
    free(block->cache.bytes);
    emu_races_free(&block->races);
    free(block);
}

__attribute__((destructor)) static void free_spare(void)
{
    free_block(atomic_exchange(&spare, NULL));
}

static void note_lack_of_memory(emu_fault *fault, const emu_launch *launch)
{
    fault->kind = EMU_FAULT_HOST_MEMORY;
    snprintf(fault->message, sizeof(fault->message), "the emulator ran out of memory in %.200s",
             launch->kernel->name);
}

void *emu_reserve(block_state *block, buffer *memory, size_t size)
{
    if (memory->bytes && size <= memory->size)
        return memory->bytes;
    size = (size + memory->size) / CACHE_LINE * CACHE_LINE + CACHE_LINE;
    uint8_t *bytes = aligned_alloc(CACHE_LINE, size);
    if (!bytes) {
        note_lack_of_memory(block->fault, block->launch);
        longjmp(block->failed, 1);
    }
    if (memory->bytes)
        memcpy(bytes, memory->bytes, memory->size);
    memset(bytes + memory->size, 0, size - memory->size);
    free(memory->bytes);
    *memory = (buffer){bytes, size};
    return bytes;
}

const emu_place *emu_place_of(const block_state *block, uint32_t instruction)
{
    return &block->program->module->places[block->program->code[instruction].place];
}

void emu_fail(emu_warp *warp, int lane, emu_fault_kind kind, const char *format, ...)
{
    block_state *block = state_of(warp)->block;
    const emu_place *place = &block->program->module->places[state_of(warp)->op->place];
    emu_fault *fault = block->fault;
    fault->kind = kind;

    char what[400], outer[160] = "";
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(what, sizeof(what), format, arguments);
    va_end(arguments);
    if (place->outer_line)
        snprintf(outer, sizeof(outer), " (from %s:%d)", place->outer_file, place->outer_line);
    snprintf(fault->message, sizeof(fault->message),
             "%.120s:%d%s: %s, in thread (%u,%u,%u) of block (%u,%u,%u) of %.200s", place->file,
             place->line, outer, what, warp->thread[0][lane], warp->thread[1][lane],
             warp->thread[2][lane], warp->block[0], warp->block[1], warp->block[2],
             warp->launch->kernel->name);
    longjmp(block->failed, 1);
}

static uint64_t next_random(block_state *block)
{
    return emu_mixed(block->random += EMU_RANDOM_STEP);
}

static uint64_t common_divisor(uint64_t a, uint64_t b)
{
    return b ? common_divisor(b, a % b) : a;
}

/* Visits each of `count` things once, since its stride shares no factor with the count. */
typedef struct {
    uint64_t at, stride, count;
} tour;

static tour plan_tour(block_state *block, uint64_t count)
{
    if (block->launch->order == EMU_ORDER_FORWARD)
        return (tour){0, 1, count};
    if (block->launch->order == EMU_ORDER_REVERSE)
        return (tour){count - 1, count - 1, count};
    uint64_t stride = next_random(block) % count;
    while (common_divisor(count, stride) != 1)
        stride++;
    return (tour){next_random(block) % count, stride, count};
}

static uint64_t next_stop(tour *order)
{
    const uint64_t at = order->at;
    order->at = (at + order->stride) % order->count;
    return at;
}

static uint8_t *spread_constants(block_state *block)
{
    const emu_program *program = block->program;
    uint8_t *slots =
        emu_reserve(block, &block->constants, 2 * EMU_SLOT_BYTES * program->constant_count);
    uint8_t *slot = slots;
    for (int i = 0; i < program->constant_count; i++) {
        const emu_constant constant = program->constants[i];
        if (constant.wide)
            each_lane (lane)
                ((uint64_t *)slot)[lane] = constant.value;
        else
            each_lane (lane)
                ((uint32_t *)slot)[lane] = constant.value;
        slot += EMU_SLOT_BYTES << constant.wide;
    }
    return slots;
}

static void start_launch(block_state *block)
{
    const emu_launch *launch = block->launch;
    const emu_program *program = block->program;
    block->random = launch->seed;
    block->threads = launch->block[0] * launch->block[1] * launch->block[2];
    block->warp_count = (block->threads + EMU_LANES - 1) / EMU_LANES;
    block->shared_bytes = (size_t)program->shared_bytes + launch->dynamic_shared_bytes;

    const size_t register_bytes = program->register_slots * EMU_SLOT_BYTES;
    uint8_t *registers = emu_reserve(block, &block->registers, register_bytes * block->warp_count);
    uint8_t *constants = spread_constants(block);
    emu_reserve(block, &block->shared, block->shared_bytes);
    emu_reserve(block, &block->local, (size_t)program->local_bytes * EMU_LANES * block->warp_count);
    emu_map_windows(block);
    emu_races_start_launch(block);

    uint32_t thread[3] = {0};
    for (uint32_t i = 0; i < block->warp_count; i++) {
        emu_warp *warp = &block->warps[i].view;
        block->warps[i].block = block;
        warp->slots[0] = registers + i * register_bytes;
        warp->slots[1] = constants;
        warp->index = i;
        warp->launch = launch;
        each_lane (lane) {
            for (int axis = 0; axis < 3; axis++)
                warp->thread[axis][lane] = thread[axis];
            for (int axis = 0; axis < 3 && ++thread[axis] == launch->block[axis]; axis++)
                thread[axis] = 0;
        }
    }
}

static void start_block(block_state *block, uint64_t number)
{
    const uint32_t *grid = block->launch->grid;
    const uint32_t index[3] = {number % grid[0], number / grid[0] % grid[1],
                               number / grid[0] / grid[1]};
    memset(block->shared.bytes, UNWRITTEN, block->shared_bytes);
    memset(block->local.bytes, UNWRITTEN, (size_t)block->program->local_bytes * block->threads);
    block->started++;
    emu_races_start_block(block);
    for (uint32_t i = 0; i < block->warp_count; i++) {
        warp_state *warp = &block->warps[i];
        const uint32_t threads = block->threads - i * EMU_LANES;
        memcpy(warp->view.block, index, sizeof(index));
        memset(warp->next, 0, sizeof(warp->next));
        warp->alive = threads < EMU_LANES ? (1u << threads) - 1 : EMU_ALL_LANES;
        warp->at_barrier = warp->waiting = warp->loops = warp->wrote = 0;
        warp->copy_count = 0;
    }
}

static void run_block(block_state *block)
{
    for (;;) {
        uint32_t alive = 0, running = 0;
        tour order = plan_tour(block, block->warp_count);
        for (uint32_t i = 0; i < block->warp_count; i++) {
            warp_state *warp = &block->warps[next_stop(&order)];
            emu_run_warp(warp);
            alive |= warp->alive;
            running |= warp->alive & ~warp->at_barrier;
        }
        if (!alive)
            return;
        if (!running)
            emu_open_barrier(block);
    }
}

static void run_grid(block_state *block)
{
    const uint32_t *grid = block->launch->grid;
    start_launch(block);
    tour order = plan_tour(block, (uint64_t)grid[0] * grid[1] * grid[2]);
    for (uint64_t i = 0; i < order.count; i++) {
        start_block(block, next_stop(&order));
        run_block(block);
        block->counters->blocks++;
        block->counters->threads += block->threads;
    }
}

static bool run_until_fault(block_state *block)
{
    if (setjmp(block->failed))
        return false;
    run_grid(block);
    return true;
}

bool emu_rough;

bool emu_execute(const emu_launch *launch, emu_counters *counters, emu_fault *fault)
{
    block_state *block = atomic_exchange(&spare, NULL);
    if (!block && !(block = calloc(1, sizeof(*block)))) {
        note_lack_of_memory(fault, launch);
        return false;
    }
    block->launch = launch;
    block->program = launch->kernel->program;
    block->counters = counters;
    block->fault = fault;

    /* The caller may be flushing subnormal numbers to zero. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    const bool finished = run_until_fault(block);
    fesetenv(&callers);

    emu_races_end_launch(block);
    free_block(atomic_exchange(&spare, block));
    return finished;
}
