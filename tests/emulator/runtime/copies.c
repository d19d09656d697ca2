/* Copies and fills. Memory is freed only once its card is idle, so queued work may point to it. */
#include <string.h>

#include "tests/emulator/runtime/runtime.h"

/* With kernels=skip, longer copies of device memory are not made: it then takes no RAM. */
#define LONGEST_UNSKIPPED (64 * EMU_KIB)

typedef struct {
    emu_work work;
    void *to;
    const void *from;
    size_t size;
    enum cudaMemcpyKind kind;
} copy_work;

typedef struct {
    emu_work work;
    const emu_block *block;
    uint64_t address;
    int value;
    size_t size;
} fill_work;

static void run_copy(emu_work *work, emu_card *card)
{
    (void)card;
    const copy_work *copy = (const copy_work *)work;
    if (!emu_settings.skip_kernels || copy->size <= LONGEST_UNSKIPPED)
        memcpy(copy->to, copy->from, copy->size);
}

static void count_copy(emu_work *work)
{
    const copy_work *copy = (const copy_work *)work;
    if (copy->kind == cudaMemcpyHostToDevice) {
        emu_totals.copies_to_device++;
        emu_totals.bytes_to_device += copy->size;
    } else if (copy->kind == cudaMemcpyDeviceToHost) {
        emu_totals.copies_to_host++;
        emu_totals.bytes_to_host += copy->size;
    }
}

static void run_fill(emu_work *work, emu_card *card)
{
    (void)card;
    const fill_work *fill = (const fill_work *)work;
    emu_fill(fill->block, fill->address, fill->value, fill->size);
}

static const emu_block *reach(const char *role, uint64_t address, size_t size)
{
    const emu_card *card = emu_current_card();
    const emu_block *block = emu_reach(card, address, size);
    if (!block)
        emu_refuse(cudaErrorInvalidValue, "the %s: %s", role,
                   emu_why_unreachable(card, address, size));
    return block;
}

static enum cudaMemcpyKind direction(const emu_block *to, const emu_block *from)
{
    if (from->kind == EMU_MEMORY_PINNED)
        return to->kind == EMU_MEMORY_PINNED ? cudaMemcpyHostToHost : cudaMemcpyHostToDevice;
    return to->kind == EMU_MEMORY_PINNED ? cudaMemcpyDeviceToHost : cudaMemcpyDeviceToDevice;
}

static cudaError_t queue_copy(uint64_t to, uint64_t from, size_t size, enum cudaMemcpyKind kind,
                              cudaStream_t stream)
{
    if (!size)
        return cudaSuccess;
    const emu_block *target = reach("destination", to, size);
    const emu_block *source = target ? reach("source", from, size) : NULL;
    if (!source)
        return cudaErrorInvalidValue;
    const enum cudaMemcpyKind actual = direction(target, source);
    if (kind != cudaMemcpyDefault && kind != actual)
        return emu_refuse(cudaErrorInvalidValue, "the pointers contradict the copy's direction");
    if (to < from + size && from < to + size)
        return emu_refuse(cudaErrorInvalidValue, "the source and the destination overlap");

    copy_work *copy = emu_new(sizeof(*copy));
    *copy = (copy_work){{.run = run_copy, count_copy, .size = sizeof(*copy)},
                        emu_bytes(target, to),
                        emu_bytes(source, from),
                        size,
                        actual};
    emu_queue(stream, &copy->work);
    return cudaSuccess;
}

cudaError_t cudaMemcpyAsync(void *to, const void *from, size_t size, enum cudaMemcpyKind kind,
                            cudaStream_t stream)
{
    return EMU_CALL(EMU_MAY_BE_CAPTURED,
                    emu_check_stream(stream)
                        ?: queue_copy((uintptr_t)to, (uintptr_t)from, size, kind, stream));
}

static cudaError_t queue_fill(uint64_t to, int value, size_t size, cudaStream_t stream)
{
    if (!size)
        return cudaSuccess;
    const emu_block *block = reach("destination", to, size);
    if (!block)
        return cudaErrorInvalidValue;
    fill_work *fill = emu_new(sizeof(*fill));
    *fill = (fill_work){{.run = run_fill, .size = sizeof(*fill)}, block, to, value, size};
    emu_queue(stream, &fill->work);
    return cudaSuccess;
}

cudaError_t cudaMemsetAsync(void *to, int value, size_t size, cudaStream_t stream)
{
    return EMU_CALL(EMU_MAY_BE_CAPTURED,
                    emu_check_stream(stream) ?: queue_fill((uintptr_t)to, value, size, stream));
}
