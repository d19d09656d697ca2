#include "tests/emulator/runtime/report.h"

#include <fcntl.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "tests/emulator/runtime/settings.h"

emu_totals_type emu_totals;

void emu_report(const char *event, const char *members, ...)
{
    static int file = -1;
    if (!emu_settings.report)
        return;
    if (file < 0)
        file = open(emu_settings.report, O_WRONLY | O_APPEND | O_CREAT | O_CLOEXEC, 0666);

    char rest[4000], line[4096];
    va_list arguments;
    va_start(arguments, members);
    vsnprintf(rest, sizeof(rest), members, arguments);
    va_end(arguments);
    const int length =
        snprintf(line, sizeof(line), "{\"event\":\"%s\",\"pid\":%d,%s}\n", event, getpid(), rest);
    if (write(file, line, length) != length)
        emu_die("cannot write %s: %m", emu_settings.report);
}

void emu_report_totals(void)
{
    const emu_totals_type *all = &emu_totals;
    emu_report(
        "counters",
        "\"launches\":%zu,\"graph_launches\":%zu,\"submissions\":%zu,\"synchronizations\":%zu,"
        "\"copies_to_device\":%zu,\"copies_to_host\":%zu,\"bytes_to_device\":%zu,"
        "\"bytes_to_host\":%zu,\"device_bytes_read\":%zu,\"device_sector_bytes\":%zu,"
        "\"device_bytes_fetched\":%zu",
        all->launches, all->graph_launches, all->submissions, all->synchronizations,
        all->copies_to_device, all->copies_to_host, all->bytes_to_device, all->bytes_to_host,
        all->device_bytes_read, all->device_sector_bytes, all->device_bytes_fetched);
}

void emu_report_violation(const char *message)
{
    fprintf(stderr, "CUDA emulator: %s\n", message);
    char escaped[3000], *end = escaped;
    for (; *message && end < escaped + sizeof(escaped) - 2; message++) {
        if (*message == '"' || *message == '\\')
            *end++ = '\\';
        *end++ = *message < ' ' ? ' ' : *message;
    }
    emu_report("violation", "\"message\":\"%.*s\"", (int)(end - escaped), escaped);
}

void emu_die(const char *format, ...)
{
    char message[1024];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(message, sizeof(message), format, arguments);
    va_end(arguments);
    fprintf(stderr, "CUDA emulator: %s\n", message);
    abort();
}

void *emu_new(size_t size)
{
    void *memory = calloc(1, size);
    if (!memory)
        emu_die("out of RAM");
    return memory;
}
