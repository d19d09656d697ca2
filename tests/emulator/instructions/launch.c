/* Lets Python run a kernel that takes an input and an output, with no runtime in between. */
#include <string.h>

#include "tests/emulator/execute.h"

#define BUFFERS 2

typedef struct {
    const char *kernel;
    uint32_t blocks, threads;
    uint32_t order, seed;
    void *buffers[BUFFERS];
    size_t sizes[BUFFERS];
    uint64_t bytes_read, bytes_written;
    char message[sizeof(((emu_fault *)NULL)->message)];
} test_launch;

static bool find_buffer(void *context, uint64_t address, emu_region *region)
{
    const test_launch *test = context;
    for (int i = 0; i < BUFFERS; i++) {
        *region = (emu_region){(uintptr_t)test->buffers[i], test->sizes[i], test->buffers[i],
                               .writable = i > 0};
        if (address - region->start < region->size)
            return true;
    }
    return false;
}

/* Returns an emu_fault_kind, or -1 if there is no such kernel. */
__attribute__((visibility("default"))) int launch_kernel(test_launch *test);

int launch_kernel(test_launch *test)
{
    const emu_launch launch = {
        .kernel = emu_kernel_find(test->kernel),
        .grid = {test->blocks, 1, 1},
        .block = {test->threads, 1, 1},
        .parameters = test->buffers,
        .order = test->order,
        .seed = test->seed,
        .check_global_races = true,
        .find_region = find_buffer,
        .context = test,
    };
    emu_counters counters = {0};
    emu_fault fault = {0};
    if (!launch.kernel)
        return -1;
    emu_execute(&launch, &counters, &fault);
    test->bytes_read = counters.global_bytes_read;
    test->bytes_written = counters.global_bytes_written;
    memcpy(test->message, fault.message, sizeof(test->message));
    return fault.kind;
}
