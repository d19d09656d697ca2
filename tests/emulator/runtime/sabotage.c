/* Faults injected into launches: a sticky error, a hang, and a slow or silently wrong kernel. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "tests/emulator/runtime/runtime.h"

#define SLOW_MICROSECONDS 20000

typedef struct snapshot {
    struct snapshot *next;
    uint32_t *live;
    size_t count;
    uint32_t words[];
} snapshot;

static snapshot *snapshots;

bool emu_launch_is_doomed(void)
{
    if (emu_settings.hang_file && !unlink(emu_settings.hang_file))
        for (;;)
            pause();
    return emu_totals.launches == emu_settings.fail_launch ||
           (emu_settings.fail_file && !unlink(emu_settings.fail_file));
}

void emu_fail_launch(emu_card *card, const char *kernel)
{
    card->sticky = cudaErrorIllegalAddress;
    emu_report("fault", "\"what\":\"launch\",\"card\":%d,\"kernel\":\"%.2000s\"", card->index,
               kernel);
}

bool emu_kernel_is_wrong(const char *name)
{
    return emu_settings.wrong_kernel && strstr(name, emu_settings.wrong_kernel);
}

void emu_delay_if_slow(const char *name)
{
    if (emu_settings.slow_kernel && strstr(name, emu_settings.slow_kernel))
        usleep(SLOW_MICROSECONDS);
}

void emu_watch(const emu_region *region)
{
    for (const snapshot *old = snapshots; old; old = old->next)
        if (old->live == region->bytes)
            return;
    const size_t count = region->size / sizeof(uint32_t);
    snapshot *taken = emu_new(sizeof(*taken) + count * sizeof(uint32_t));
    *taken = (snapshot){snapshots, region->bytes, count};
    memcpy(taken->words, region->bytes, count * sizeof(uint32_t));
    snapshots = taken;
}

/*
 * An index gets smaller, so that it stays within its array. Anything else has the highest bit of
 * the mantissa turned over, as a float and as a half, and so stays finite.
 */
static uint32_t spoil(uint32_t word)
{
    if (word == UINT32_MAX)
        return word;
    return word < 1U << 23 ? word / 2 : word ^ (1U << 22 | 1U << 9);
}

void emu_spoil_watched(void)
{
    while (snapshots) {
        snapshot *taken = snapshots;
        for (size_t i = 0; i < taken->count; i++)
            if (taken->live[i] != taken->words[i])
                taken->live[i] = spoil(taken->live[i]);
        snapshots = taken->next;
        free(taken);
    }
}
