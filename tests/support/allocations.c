#include "tests/support/allocations.h"

#include <stddef.h>

volatile long allocations;

/* Present under the sanitizers. */
int __sanitizer_install_malloc_and_free_hooks(void (*on_malloc)(const volatile void *, size_t),
                                              void (*on_free)(const volatile void *))
    __attribute__((weak));

static void count_allocation(const volatile void *memory, size_t size)
{
    (void)memory, (void)size;
    allocations++;
}

static void ignore_free(const volatile void *memory)
{
    (void)memory;
}

bool count_allocations(void)
{
    static bool counting;
    if (!counting && __sanitizer_install_malloc_and_free_hooks)
        counting = __sanitizer_install_malloc_and_free_hooks(count_allocation, ignore_free);
    return counting;
}
