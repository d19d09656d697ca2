/* The report: one JSON object a line, appended by every process that names the file. */
#ifndef MOE_TESTS_EMULATOR_RUNTIME_REPORT_H
#define MOE_TESTS_EMULATOR_RUNTIME_REPORT_H

#include <stddef.h>

#define EMU_PRINTF(index) __attribute__((format(printf, index, (index) + 1)))

typedef struct {
    size_t launches, graph_launches, submissions, synchronizations;
    size_t copies_to_device, copies_to_host, bytes_to_device, bytes_to_host;
    size_t device_bytes_read, device_sector_bytes, device_bytes_fetched;
} emu_totals_type;

extern emu_totals_type emu_totals;

/* `members` formats the rest of the object. */
EMU_PRINTF(2) void emu_report(const char *event, const char *members, ...);
void emu_report_totals(void);
/* Also goes to the standard error. */
void emu_report_violation(const char *message);

/* For what is wrong with the emulator's own set-up. */
EMU_PRINTF(1) _Noreturn void emu_die(const char *format, ...);
/* Zeroed. Dies if there is no memory. */
void *emu_new(size_t size);

#endif
