/* The state of a running launch: one block at a time, whose warps take turns. */
#ifndef MOE_TESTS_EMULATOR_DEVICE_BLOCK_H
#define MOE_TESTS_EMULATOR_DEVICE_BLOCK_H

#include <setjmp.h>

#include "tests/emulator/device/program.h"

#define MAX_WARPS 32
#define KNOWN_REGIONS 64
#define PAGE_BUCKETS 16384

/* Memory that only grows, and is kept from launch to launch. */
typedef struct {
    void *bytes;
    size_t size;
} buffer;

typedef struct {
    buffer reads;
    uint32_t count;
} read_log;

/* Empty if `high` is 0. */
typedef struct {
    uint64_t low, high;
} range;

/* For the race check: since the last barrier for shared memory, since the launch for global. */
typedef struct {
    range written, deferred;
    uint32_t first_deferred, last_deferred; /* counted from 1 */
} span_history;

/* An allocation or a variable. */
typedef struct {
    uint64_t start, size;
    uint8_t *bytes;
    uint32_t lane_stride; /* not 0 if each thread has its own */
    emu_space space;
    bool writable;
    const char *name; /* NULL for an allocation */
    span_history history;
} span;

typedef enum {
    ACCESS_READ,
    ACCESS_WRITE,
    ACCESS_ATOMIC,
} access_kind;

typedef struct {
    emu_warp view;
    struct block_state *block;
    const emu_instruction *op;

    uint32_t next[EMU_LANES]; /* the instruction of each lane that is not running */
    uint32_t alive, at_barrier;
    uint32_t waiting; /* for other lanes of the warp */
    uint32_t loops;
    /* Lanes that wrote to global memory since the last barrier, and while others were waiting. */
    uint32_t wrote, wrote_while_awaited;

    /* What was done before these times, by any lane or by [other], is visible to [lane]. */
    uint32_t synchronized, synchronized_with[EMU_LANES][EMU_LANES];

    buffer copies;
    size_t copy_count;
    uint32_t copy_group[EMU_LANES];
} warp_state;

typedef struct {
    /* Time moves on at each barrier, and never starts again between blocks or launches. */
    uint32_t now, barrier_time, block_time, launch_time;
    bool fenced;   /* some thread of the launch */
    bool acquired; /* this block has used an atomic on global memory */
    buffer shared_cells;
    read_log shared_reads, global_reads;
    struct shadow_page *buckets[PAGE_BUCKETS], *used_pages, *spare_pages;
} race_state;

typedef struct block_state {
    const emu_launch *launch;
    const emu_program *program;
    emu_counters *counters;
    emu_fault *fault;
    jmp_buf failed;
    uint64_t random;

    warp_state warps[MAX_WARPS];
    uint32_t warp_count, threads;
    buffer registers, constants, shared, local, cache;
    uint64_t started; /* blocks, over all launches */
    size_t shared_bytes;

    span windows[EMU_WINDOWS], regions[KNOWN_REGIONS];
    uint32_t regions_found;
    race_state races;
} block_state;

static inline warp_state *state_of(emu_warp *warp)
{
    return (warp_state *)warp;
}

static inline int first_lane(uint32_t lanes)
{
    return __builtin_ctz(lanes);
}

/* execute.c. Growing keeps the contents, and new bytes are zeros. */
void *emu_reserve(block_state *block, buffer *memory, size_t size);
const emu_place *emu_place_of(const block_state *block, uint32_t instruction);

/* warp.c. Runs until every lane has left or is at a barrier, or until others should have a turn. */
void emu_run_warp(warp_state *warp);
void emu_open_barrier(block_state *block);

/* memory.c */
void emu_map_windows(block_state *block);

/* traffic.c */
void emu_count_traffic(block_state *block, const uint64_t *address, uint32_t lanes);

/* races.c. `unchanged` are the lanes that write what is already there. */
void emu_races_start_launch(block_state *block);
void emu_races_end_launch(block_state *block);
void emu_races_free(race_state *races);
void emu_races_start_block(block_state *block);
void emu_races_barrier(block_state *block);
void emu_races_warp_barrier(warp_state *warp, uint32_t lanes);
void emu_races_access(warp_state *warp, span *in, access_kind kind, uint32_t size,
                      const uint64_t *address, uint32_t lanes, uint32_t unchanged);

#endif
