/*
 * Allocations. A device address lies in a range that the host cannot touch and that is never used
 * again; the bytes are elsewhere. Large allocations take RAM only where they are written.
 */
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tests/emulator/runtime/runtime.h"

#define UNWRITTEN 0xff             /* NaN in every floating-point type, and -1 */
#define ALIGNMENT 256              /* all that CUDA promises, so addresses have no more */
#define GAP EMU_MIB                /* on each side of an allocation */
#define LAZY_BYTES (128 * EMU_KIB) /* from this size, a fill maps pages and does not touch them */

static emu_block *blocks;

static void *map(void *at, size_t size, int protection, int file)
{
    const int flags =
        MAP_PRIVATE | MAP_NORESERVE | (at ? MAP_FIXED : 0) | (file < 0 ? MAP_ANONYMOUS : 0);
    void *memory = mmap(at, size, protection, flags, file, 0);
    if (memory == MAP_FAILED)
        emu_die("cannot map %zu bytes: %m", size);
    return memory;
}

/* A file of at least `size` unwritten bytes, whose pages are copied when they are written. */
static int unwritten_file(size_t size)
{
    static int file = -1;
    static size_t length;
    static char piece[LAZY_BYTES];
    if (file < 0) {
        memset(piece, UNWRITTEN, sizeof(piece));
        file = memfd_create("unwritten", MFD_CLOEXEC);
    }
    for (; length < size; length += sizeof(piece))
        if (write(file, piece, sizeof(piece)) != sizeof(piece))
            emu_die("cannot fill new memory: %m");
    return file;
}

static void *map_unwritten(size_t size)
{
    char *bytes = map(NULL, size, PROT_READ | PROT_WRITE, -1);
    if (size < LAZY_BYTES)
        return memset(bytes, UNWRITTEN, size);
    /* A process may have only so many mappings. */
    const size_t tile = size < EMU_GIB ? EMU_MIB : 16 * EMU_MIB;
    for (size_t at = 0; at < size; at += tile) {
        const size_t part = moe_least_size(size - at, tile);
        map(bytes + at, part, PROT_READ | PROT_WRITE, unwritten_file(part));
    }
    return bytes;
}

void emu_fill(const emu_block *block, uint64_t address, int value, size_t size)
{
    char *bytes = emu_bytes(block, address);
    if (value || size < LAZY_BYTES || block->kind != EMU_MEMORY_DEVICE) {
        memset(bytes, value, size);
        return;
    }
    const size_t page = getpagesize(), head = -(uintptr_t)bytes % page;
    const size_t pages = (size - head) / page * page;
    memset(bytes, 0, head);
    map(bytes + head, pages, PROT_READ | PROT_WRITE, -1);
    memset(bytes + head + pages, 0, size - head - pages);
}

static void add_block(emu_memory_kind kind, emu_card *card, emu_region region)
{
    emu_block *block = emu_new(sizeof(*block));
    *block = (emu_block){blocks, kind, region, card};
    blocks = block;
}

static const emu_block *block_near(uint64_t address, size_t gap)
{
    const emu_block *block = blocks;
    while (block && address - (block->region.start - gap) >= block->region.size + 2 * gap)
        block = block->next;
    return block;
}

const emu_block *emu_reach(const emu_card *card, uint64_t address, size_t size)
{
    const emu_block *block = block_near(address, 0);
    if (!block || (block->card && block->card != card))
        return NULL;
    return size <= block->region.start + block->region.size - address ? block : NULL;
}

const char *emu_why_unreachable(const emu_card *card, uint64_t address, size_t size)
{
    static char text[200];
    const emu_block *block = block_near(address, 0) ?: block_near(address, GAP / 2);
    if (!block || (block->kind != EMU_MEMORY_DEVICE && !block_near(address, 0)))
        snprintf(text, sizeof(text), "%#" PRIx64 " is pageable, freed or unallocated memory",
                 address);
    else if (block->card && block->card != card)
        snprintf(text, sizeof(text), "card %d has no peer access to the memory of card %d",
                 card->index, block->card->index);
    else
        snprintf(text, sizeof(text),
                 "%zu bytes at offset %" PRId64 " are outside an allocation of %" PRIu64, size,
                 (int64_t)(address - block->region.start), block->region.size);
    return text;
}

static bool is_doomed(size_t *calls, size_t first_doomed, const char *what)
{
    if (++*calls < first_doomed || !first_doomed)
        return false;
    emu_report("fault", "\"what\":\"%s\"", what);
    return true;
}

static cudaError_t allocate(void **pointer, size_t size)
{
    static size_t calls;
    *pointer = NULL;
    if (!size)
        return cudaSuccess;
    emu_card *card = emu_current_card();
    if (is_doomed(&calls, emu_settings.fail_allocation, "allocation") ||
        emu_take(card, size, "allocation"))
        return cudaErrorMemoryAllocation;
    *pointer = (char *)map(NULL, size + 2 * GAP, PROT_NONE, -1) + GAP + ALIGNMENT;
    add_block(EMU_MEMORY_DEVICE, card,
              (emu_region){(uintptr_t)*pointer, size, map_unwritten(size), true});
    return cudaSuccess;
}

cudaError_t cudaMalloc(void **pointer, size_t size)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, allocate(pointer, size));
}

static cudaError_t pin(void **pointer, size_t size, unsigned flags)
{
    static size_t calls;
    *pointer = NULL;
    if (!size)
        return cudaSuccess;
    if (is_doomed(&calls, emu_settings.fail_pinning, "pinning"))
        return cudaErrorMemoryAllocation;
    *pointer = map_unwritten(size);
    add_block(EMU_MEMORY_PINNED, flags & cudaHostAllocPortable ? NULL : emu_current_card(),
              (emu_region){(uintptr_t)*pointer, size, *pointer, true});
    emu_report("pinning", "\"bytes\":%zu", size);
    return cudaSuccess;
}

cudaError_t cudaHostAlloc(void **pointer, size_t size, unsigned flags)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, pin(pointer, size, flags));
}

/* As CUDA does, it first waits for the work that could be using the memory. */
static cudaError_t release(void *pointer, emu_memory_kind kind)
{
    if (!pointer)
        return cudaSuccess;
    emu_block **link = &blocks;
    while (*link && ((*link)->region.start != (uintptr_t)pointer || (*link)->kind != kind))
        link = &(*link)->next;
    emu_block *block = *link;
    if (!block)
        return emu_refuse(cudaErrorInvalidValue, "%p is not a live allocation of that kind",
                          pointer);
    emu_drain(block->card);
    if (block->card && block->card->sticky)
        return block->card->sticky;
    *link = block->next;
    munmap(block->region.bytes, block->region.size);
    if (kind == EMU_MEMORY_DEVICE)
        emu_give_back(block->card, block->region.size);
    free(block);
    return cudaSuccess;
}

cudaError_t cudaFree(void *pointer)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, release(pointer, EMU_MEMORY_DEVICE));
}

cudaError_t cudaFreeHost(void *pointer)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, release(pointer, EMU_MEMORY_PINNED));
}

static cudaError_t measure(size_t *left, size_t *total)
{
    *left = emu_free_bytes(emu_current_card());
    *total = emu_current_card()->total;
    return cudaSuccess;
}

cudaError_t cudaMemGetInfo(size_t *left, size_t *total)
{
    return EMU_CALL(EMU_NEEDS_CONTEXT, measure(left, total));
}
