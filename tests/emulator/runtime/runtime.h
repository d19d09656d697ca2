/*
 * What the files of the stand-in runtime share. One lock covers all of it: a call holds the lock
 * from emu_enter() to emu_leave(), and queued work runs inside calls.
 */
#ifndef MOE_TESTS_EMULATOR_RUNTIME_RUNTIME_H
#define MOE_TESTS_EMULATOR_RUNTIME_RUNTIME_H

#include <cuda_runtime_api.h>

#include "tests/emulator/execute.h"
#include "tests/emulator/runtime/report.h"
#include "tests/emulator/runtime/settings.h"

/* The limits that all cards have in common. */
#define EMU_WARP 32
#define EMU_BLOCK_THREADS 1024
#define EMU_BLOCK_DEPTH 64
#define EMU_BLOCK_REGISTERS 65536
#define EMU_GRID_HEIGHT 65535
#define EMU_PLAIN_SHARED_BYTES (48 * EMU_KIB)

static inline size_t emu_round_up(size_t size, size_t unit)
{
    return (size + unit - 1) / unit * unit;
}

/* cards.c */

typedef struct {
    const emu_model *model;
    int index; /* along the bus, as in the settings and the report */
    size_t total, taken;
    bool has_context;
    size_t whole_bytes, small_bytes; /* held by this process, in grains of their own and not */
    cudaError_t sticky;
} emu_card;

void emu_find_cards(void);
/* cudaSuccess if there is a driver and a visible card. */
cudaError_t emu_driver_status(void);
emu_card *emu_current_card(void);
cudaError_t emu_open_context(emu_card *card);

/* calls.c */

typedef enum {
    EMU_NEEDS_NOTHING,
    EMU_NEEDS_DRIVER,
    EMU_MAY_BE_CAPTURED, /* a sound context, on the current card */
    EMU_NEEDS_CONTEXT,   /* the same, and no capture under way */
} emu_need;

/* Takes the lock whatever it returns. */
cudaError_t emu_enter(const char *call, emu_need need);
/* Keeps a failure for cudaGetLastError(). */
cudaError_t emu_leave(cudaError_t status);
#define EMU_CALL(need, work) emu_leave(emu_enter(__func__, need) ?: (work))

/* A violation that CUDA also refuses, with `status`, and after which it goes on working. */
EMU_PRINTF(2) cudaError_t emu_refuse(cudaError_t status, const char *format, ...);
/* A violation that leaves the card with the sticky error `status`. */
EMU_PRINTF(3) cudaError_t emu_break(emu_card *card, cudaError_t status, const char *format, ...);
uint64_t emu_random(void);

/* capacity.c */

size_t emu_free_bytes(const emu_card *card);
/* Reports `event` if the card has the room, and a fault if not. */
cudaError_t emu_take(emu_card *card, size_t size, const char *event);
void emu_give_back(emu_card *card, size_t size);

/* memory.c */

typedef enum {
    EMU_MEMORY_DEVICE,
    EMU_MEMORY_PINNED,
} emu_memory_kind;

typedef struct emu_block {
    struct emu_block *next;
    emu_memory_kind kind;
    emu_region region;
    emu_card *card; /* the only one that may touch it, or NULL for all */
} emu_block;

/* NULL unless one allocation holds all `size` bytes and `card` may touch it. */
const emu_block *emu_reach(const emu_card *card, uint64_t address, size_t size);
/* Why emu_reach() gave NULL, as a clause. It lasts until the next call. */
const char *emu_why_unreachable(const emu_card *card, uint64_t address, size_t size);
void emu_fill(const emu_block *block, uint64_t address, int value, size_t size);

static inline void *emu_bytes(const emu_block *block, uint64_t address)
{
    return (char *)block->region.bytes + (address - block->region.start);
}

/* streams.c */

/* The head of a larger struct from emu_new(), which the stream frees. */
typedef struct emu_work {
    struct emu_work *next;
    void (*run)(struct emu_work *work, emu_card *card);
    /* These are for work that a graph can hold. The first is called at each queueing. */
    void (*count)(struct emu_work *work);
    size_t size;
    bool replayed;
    bool is_kernel;
    struct CUstream_st *awaited; /* it starts once this has done `awaited_count` pieces of work */
    uint64_t awaited_count;
} emu_work;

/* Work may be queued only on a stream of the current card. */
cudaError_t emu_check_stream(cudaStream_t stream);
void emu_queue(cudaStream_t stream, emu_work *work);
/* Runs all that is queued on `card`, or on every card for NULL. */
void emu_drain(const emu_card *card);

/* graphs.c */

/* Takes the work if the stream is being captured. */
bool emu_capture(cudaStream_t stream, emu_work *work);
cudaError_t emu_outside_capture(void);

/* sabotage.c */

/* Whether the launch that is being queued is the one chosen to fail. */
bool emu_launch_is_doomed(void);
void emu_fail_launch(emu_card *card, const char *kernel);
bool emu_kernel_is_wrong(const char *name);
void emu_delay_if_slow(const char *name);
/* Between these two, a wrong kernel runs: whatever it changed in the regions is then spoilt. */
void emu_watch(const emu_region *region);
void emu_spoil_watched(void);

#endif
