/*
 * What a translated file is made of. A kernel is a table of instructions, and each form of
 * instruction is a function that does the work of a whole warp in loops over its 32 lanes.
 */
#ifndef MOE_TESTS_EMULATOR_DEVICE_PROGRAM_H
#define MOE_TESTS_EMULATOR_DEVICE_PROGRAM_H

#include "tests/emulator/execute.h"

#define EMU_LANES 32
#define EMU_ALL_LANES UINT32_MAX
#define EMU_MAX_OPERANDS 14
#define EMU_MAX_OUTPUTS 8

/* A slot holds 32 bits of each lane. A 64-bit value takes two, and a predicate is 0 or 1. */
#define EMU_SLOT_BYTES ((size_t)EMU_LANES * 4)

/* Addresses below 4 GiB are cut into windows, each with one variable in its middle. */
#define EMU_WINDOW_BITS 24
#define EMU_WINDOWS 256

#define each_lane(lane) for (size_t lane = 0; (lane) < EMU_LANES; (lane)++)
#define each_lane_of(lane, mask)             \
    for (uint32_t lanes_left = (mask), lane; \
         lanes_left && ((lane) = __builtin_ctz(lanes_left), 1); lanes_left &= lanes_left - 1)

typedef enum {
    EMU_GLOBAL = 1,
    EMU_SHARED = 2,
    EMU_LOCAL = 4,
    EMU_CONST = 8,
    EMU_PARAM = 16,
    EMU_CALL = 32, /* the parameters of a function that a kernel calls */
    EMU_GENERIC = 63,
} emu_space;

/* Twice the number of a slot, plus 1 if it is one of the constants. */
typedef uint16_t emu_operand;

typedef struct {
    uint16_t form;
    uint16_t guard; /* 0, or twice the slot of a predicate, plus 1 if it must be false */
    uint32_t place;
    int32_t offsets[2];                     /* of its addresses; for a jump, where to */
    emu_operand operands[EMU_MAX_OPERANDS]; /* outputs first */
} emu_instruction;

/* What a form sees of the warp that runs it. */
typedef struct {
    uint8_t *slots[2]; /* registers, constants */
    uint32_t active;
    uint32_t index; /* in the block */
    uint32_t thread[3][EMU_LANES];
    uint32_t block[3];
    uint32_t votes, voters; /* at the barrier that has just opened */
    const emu_launch *launch;
} emu_warp;

typedef enum {
    EMU_PLAIN,
    EMU_JUMP,
    EMU_EXIT,
    EMU_BARRIER,      /* its last operand is its vote, if it has an output */
    EMU_WARP_BARRIER, /* its last operand names the lanes that it waits for */
    EMU_COLLECTIVE,   /* likewise */
    EMU_WHOLE_WARP,
} emu_flow;

/* `run` may write to every lane of its outputs: those that are not active are put back. */
typedef struct {
    void (*run)(emu_warp *warp, const emu_instruction *op);
    const char *name;
    emu_flow flow;
    uint8_t outputs, operands;
    uint8_t wide_outputs; /* a bit for each that has 64 bits */
} emu_form;

typedef struct {
    const char *file, *outer_file; /* the second is the kernel's own line, if this was inlined */
    int line, outer_line;
} emu_place;

typedef struct {
    const char *name;
    emu_space space;
    uint32_t start, size;
    uint32_t offset; /* in the block's shared memory, a thread's local memory or the parameters */
    bool dynamic;    /* the launch gives its size */
} emu_window;

typedef struct {
    uint64_t value;
    bool wide;
} emu_constant;

/* A __device__ or __constant__ variable. Its device address is the value of `bytes`. */
typedef struct {
    const char *name;
    void *bytes;
    size_t size;
} emu_variable;

typedef struct {
    emu_variable variable;
    emu_space space;
} emu_global;

typedef struct emu_module {
    const emu_kernel *kernels;
    const emu_global *globals;
    int kernel_count, global_count;
    const emu_form *forms;
    const emu_place *places;
    struct emu_module *next;
} emu_module;

typedef struct emu_program {
    const emu_module *module;
    const emu_instruction *code;
    const emu_constant *constants;
    const emu_window *windows; /* the first is window 1 */
    int constant_count, window_count;
    uint32_t register_slots;
    uint32_t shared_bytes, local_bytes; /* with the gaps between windows */
    uint8_t shared_grain, global_grain; /* log2 of the smallest store: races are no finer */
} emu_program;

void emu_module_register(emu_module *module);

static inline void *emu_lanes(const emu_warp *warp, emu_operand operand)
{
    return warp->slots[operand & 1] + (operand >> 1) * EMU_SLOT_BYTES;
}

/* Ends the launch. */
_Noreturn void emu_fail(emu_warp *warp, int lane, emu_fault_kind kind, const char *format, ...)
    __attribute__((format(printf, 4, 5)));

/*
 * These check the accesses of the active lanes, and may change the addresses of the others. After
 * the first two, every lane's `at` may be read.
 */
void emu_load(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address, uint8_t **at);
void emu_atomic(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address, uint8_t **at);
void emu_store(emu_warp *warp, emu_space spaces, uint32_t size, uint64_t *address,
               const void *values);
void emu_fence(emu_warp *warp);

/* cp.async. `filled` says how many bytes come from `from`; the rest are zeros. */
void emu_copy_start(emu_warp *warp, uint32_t size, uint64_t *to, const uint64_t *from,
                    const uint32_t *filled);
void emu_copy_commit(emu_warp *warp);
void emu_copy_wait(emu_warp *warp, uint32_t groups_left);

typedef enum {
    EMU_SHUFFLE_UP,
    EMU_SHUFFLE_DOWN,
    EMU_SHUFFLE_BFLY,
    EMU_SHUFFLE_IDX,
} emu_shuffle_mode;

void emu_shuffle(emu_warp *warp, emu_shuffle_mode mode, const uint32_t *values,
                 const uint32_t *choices, const uint32_t *limits, const uint32_t *members,
                 uint32_t *restrict shuffled, uint32_t *restrict in_range);

/* The active lanes in which a predicate holds. */
uint32_t emu_ballot(const emu_warp *warp, const uint32_t *predicate);

/* A register of each lane, as part of a matrix. */
typedef uint32_t emu_fragment[EMU_LANES];

typedef enum {
    EMU_S8,
    EMU_U8,
    EMU_F16,
    EMU_BF16,
    EMU_F32,
    EMU_S32,
} emu_element;

typedef struct {
    int rows, depth; /* m and k; n is 8 */
    emu_element a, b, sums;
    bool saturate;
} emu_product;

/* `operands` are the registers of A, B and C. */
void emu_multiply_matrices(const emu_product *product, const uint32_t *const *operands,
                           emu_fragment *result);
void emu_load_matrices(emu_warp *warp, int count, bool transpose, uint64_t *address,
                       emu_fragment *result);
void emu_transpose_matrix(const uint32_t *matrix, uint32_t *restrict result);

#endif
