/* MOE_EMULATOR, which docs/emulator.md describes, and the cards that it can name. */
#ifndef MOE_TESTS_EMULATOR_RUNTIME_SETTINGS_H
#define MOE_TESTS_EMULATOR_RUNTIME_SETTINGS_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define EMU_MAX_CARDS 16
#define EMU_BY_CARD SIZE_MAX

#define EMU_KIB ((size_t)1 << 10)
#define EMU_MIB ((size_t)1 << 20)
#define EMU_GIB ((size_t)1 << 30)

typedef struct {
    const char *key, *name;
    int capability, multiprocessors, threads_per_multiprocessor;
    size_t shared_bytes; /* of one block, after opting in */
    size_t memory;
    bool unified;
} emu_model;

typedef struct {
    const emu_model *model;
    size_t total, taken;
} emu_card_setting;

enum {
    EMU_STREAMS_LATE,
    EMU_STREAMS_EAGER,
    EMU_STREAMS_SHUFFLED,
    EMU_STREAMS_COPIES,
};

typedef struct {
    emu_card_setting cards[EMU_MAX_CARDS];
    int card_count;
    size_t context_bytes, cublas_bytes;
    size_t driver, seed, fail_pinning, fail_allocation, fail_launch;
    int streams, order; /* EMU_STREAMS_*, and an emu_order */
    int no_code, races, skip_kernels, shared, trace, display, rough, traffic;
    const char *report, *fail_file, *hang_file, *busy_file, *wrong_kernel, *slow_kernel;
} emu_settings_type;

extern emu_settings_type emu_settings;

/* Aborts at a word that it does not know: a test must not run on other cards than it meant to. */
void emu_read_settings(void);

#endif
