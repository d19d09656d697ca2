/*
 * The device half of the emulator, as the stand-in runtime sees it: kernels translated from PTX,
 * and the execution of one grid. Nothing here knows of streams, cards or allocators.
 */
#ifndef MOE_TESTS_EMULATOR_EXECUTE_H
#define MOE_TESTS_EMULATOR_EXECUTE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

typedef struct {
    uint32_t offset, size;
} emu_parameter;

typedef struct {
    const char *name; /* mangled, as __cudaRegisterFunction gives it */
    int target;       /* of the PTX: 75 for sm_75 */
    const emu_parameter *parameters;
    int parameter_count;
    uint32_t parameter_bytes;
    uint32_t static_shared_bytes;
    uint32_t local_bytes; /* of one thread */
    int max_threads;      /* from __launch_bounds__, or 0 */
    int registers;        /* of one thread by ptxas, or 0 if the translator was not told */
    const struct emu_program *program;
} emu_kernel;

/*
 * NULL if no translated file has the name. The files register themselves in constructors that run
 * before those without a priority, such as nvcc's.
 */
const emu_kernel *emu_kernel_find(const char *name);

/* One allocation. It lies above 4 GiB: lower addresses stand for shared and local memory. */
typedef struct {
    uint64_t start, size;
    void *bytes; /* where the executor finds `start`; it may be another mapping of that memory */
    bool writable;
} emu_region;

/*
 * False if no allocation that the launch may touch holds `address`. Answers are remembered until
 * the launch ends, and no longer.
 */
typedef bool emu_find_region_fn(void *context, uint64_t address, emu_region *region);

typedef enum {
    EMU_ORDER_FORWARD,
    EMU_ORDER_REVERSE,
    EMU_ORDER_SEEDED,
} emu_order;

typedef struct {
    const emu_kernel *kernel;
    uint32_t grid[3], block[3]; /* none is 0, and a block has at most 1024 threads */
    uint32_t dynamic_shared_bytes;
    const void *parameters; /* kernel->parameter_bytes, laid out as kernel->parameters says */
    emu_order order;        /* of blocks, and of the warps in each */
    uint64_t seed;
    bool check_global_races; /* slower; races on shared memory are always checked */
    bool count_traffic;      /* slower too */
    emu_find_region_fn *find_region;
    void *context;
} emu_launch;

typedef enum {
    EMU_FAULT_NONE,
    EMU_FAULT_OUT_OF_BOUNDS, /* in any state space; also an access that the region forbids */
    EMU_FAULT_MISALIGNED,
    EMU_FAULT_SHARED_RACE,
    EMU_FAULT_GLOBAL_RACE,
    EMU_FAULT_DIVERGENCE, /* a barrier or warp operation that not all its threads reach */
    EMU_FAULT_DEADLOCK,   /* a loop that does not end */
    EMU_FAULT_TRAP,
    EMU_FAULT_HOST_MEMORY, /* the emulator itself ran out */
} emu_fault_kind;

typedef struct {
    emu_fault_kind kind;
    char message[1024]; /* one line: the source line, what was wrong, the thread and the kernel */
} emu_fault;

typedef struct {
    uint64_t blocks, threads;
    uint64_t global_bytes_read, global_bytes_written; /* as threads ask for them: no caches */
    uint64_t sector_bytes;  /* the whole sectors that each read of a warp touches */
    uint64_t fetched_bytes; /* of those, the ones that its block had not read lately */
} emu_counters;

/* SplitMix64: mixes a state that grows by EMU_RANDOM_STEP at each draw. */
#define EMU_RANDOM_STEP 0x9e3779b97f4a7c15

static inline uint64_t emu_mixed(uint64_t bits)
{
    bits = (bits ^ bits >> 30) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ bits >> 27) * 0x94d049bb133111eb;
    return bits ^ bits >> 31;
}

/* Whether approximate instructions err as much as a card's may. Set it before any launch. */
extern bool emu_rough __attribute__((visibility("hidden")));

/*
 * Runs the whole grid on the calling thread and adds to `counters`. At the first fault it stops,
 * fills `fault` and returns false. Several threads may each run a launch at the same time.
 */
bool emu_execute(const emu_launch *launch, emu_counters *counters, emu_fault *fault);

#endif
