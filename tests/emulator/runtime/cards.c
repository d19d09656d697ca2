/* Which cards there are, what they say of themselves, and their contexts. */
#include <ctype.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "tests/emulator/runtime/runtime.h"

static emu_card cards[EMU_MAX_CARDS];
static emu_card *visible[EMU_MAX_CARDS]; /* by ordinal */
static int visible_count;
static _Thread_local int current;

/* The card's index is in the first byte, so that a short prefix names it. */
static uint8_t uuid_byte(const emu_card *card, int at)
{
    return at ? 0x11 * at : 0xe0 + card->index;
}

static bool has_uuid(const emu_card *card, const char *prefix, size_t length)
{
    char text[48] = "GPU", *end = text + 3;
    for (int at = 0; at < 16; at++)
        end += sprintf(end, at == 0 || (at >= 4 && at <= 10 && at % 2 == 0) ? "-%02x" : "%02x",
                       uuid_byte(card, at));
    return length > 5 && !strncmp(text, prefix, length);
}

static int fastest_first(const void *left, const void *right)
{
    const emu_card *a = *(emu_card *const *)left, *b = *(emu_card *const *)right;
    return b->model->multiprocessors - a->model->multiprocessors ?: a->index - b->index;
}

static emu_card *named_card(emu_card *const *all, const char *word, size_t length)
{
    for (int i = 0; i < emu_settings.card_count; i++)
        if (isdigit((unsigned char)*word) ? strtol(word, NULL, 10) == i
                                          : has_uuid(all[i], word, length))
            return all[i];
    return NULL;
}

/* The list ends at the first word that names no card. */
static void show_only(emu_card *const *all, const char *list)
{
    for (visible_count = 0; visible_count < emu_settings.card_count; list++) {
        const size_t length = strcspn(list, ",");
        emu_card *card = named_card(all, list, length);
        if (!card)
            return;
        visible[visible_count++] = card;
        list += length;
        if (!*list)
            return;
    }
}

void emu_find_cards(void)
{
    emu_card *all[EMU_MAX_CARDS] = {0};
    visible_count = emu_settings.card_count;
    for (int i = 0; i < visible_count; i++) {
        const emu_card_setting *given = &emu_settings.cards[i];
        cards[i] = (emu_card){given->model, i, .total = given->total, .taken = given->taken};
        all[i] = &cards[i];
    }
    const char *order = getenv("CUDA_DEVICE_ORDER"), *list = getenv("CUDA_VISIBLE_DEVICES");
    if (!order || strcmp(order, "PCI_BUS_ID"))
        qsort(all, visible_count, sizeof(all[0]), fastest_first);
    memcpy(visible, all, sizeof(all));
    if (list)
        show_only(all, list);
}

cudaError_t emu_driver_status(void)
{
    if (emu_settings.driver / 1000 < CUDART_VERSION / 1000)
        return cudaErrorInsufficientDriver;
    return visible_count ? cudaSuccess : cudaErrorNoDevice;
}

emu_card *emu_current_card(void)
{
    return visible[current];
}

/* 2 KiB for each thread that the card can hold is what an H200 takes. The least is an estimate. */
static size_t context_bytes(const emu_model *model)
{
    if (emu_settings.context_bytes != EMU_BY_CARD)
        return emu_settings.context_bytes;
    const size_t bytes = 2 * EMU_KIB * model->multiprocessors * model->threads_per_multiprocessor;
    return moe_most_size(bytes, 128 * EMU_MIB);
}

cudaError_t emu_open_context(emu_card *card)
{
    if (card->has_context)
        return cudaSuccess;
    if (emu_settings.busy_file && access(emu_settings.busy_file, F_OK) == 0)
        return cudaErrorDevicesUnavailable;
    const cudaError_t status = emu_take(card, context_bytes(card->model), "context");
    card->has_context = !status;
    return status;
}

static cudaError_t answer(int *to, int value)
{
    *to = value;
    return cudaSuccess;
}

static cudaError_t check_ordinal(int ordinal)
{
    if (ordinal < 0 || ordinal >= visible_count)
        return emu_refuse(cudaErrorInvalidDevice, "there is no card %d", ordinal);
    return cudaSuccess;
}

cudaError_t cudaDriverGetVersion(int *version)
{
    return EMU_CALL(EMU_NEEDS_NOTHING, answer(version, (int)emu_settings.driver));
}

cudaError_t cudaGetDeviceCount(int *count)
{
    return EMU_CALL(EMU_NEEDS_DRIVER, answer(count, visible_count));
}

cudaError_t cudaGetDevice(int *ordinal)
{
    return EMU_CALL(EMU_NEEDS_DRIVER, answer(ordinal, current));
}

static cudaError_t select_card(int ordinal)
{
    return check_ordinal(ordinal) ?: emu_open_context(visible[current = ordinal]);
}

cudaError_t cudaSetDevice(int ordinal)
{
    return EMU_CALL(EMU_NEEDS_DRIVER, select_card(ordinal));
}

static cudaError_t describe(struct cudaDeviceProp *properties, const emu_card *card)
{
    const emu_model *model = card->model;
    *properties = (struct cudaDeviceProp){
        .totalGlobalMem = card->total,
        .major = model->capability / 10,
        .minor = model->capability % 10,
        .multiProcessorCount = model->multiprocessors,
        .integrated = model->unified,
        .pciBusID = card->index + 1,
        .warpSize = EMU_WARP,
        .maxThreadsPerBlock = EMU_BLOCK_THREADS,
        .maxThreadsPerMultiProcessor = model->threads_per_multiprocessor,
        .maxThreadsDim = {EMU_BLOCK_THREADS, EMU_BLOCK_THREADS, EMU_BLOCK_DEPTH},
        .maxGridSize = {INT_MAX, EMU_GRID_HEIGHT, EMU_GRID_HEIGHT},
        .regsPerBlock = EMU_BLOCK_REGISTERS,
        .regsPerMultiprocessor = EMU_BLOCK_REGISTERS,
        .sharedMemPerBlock = EMU_PLAIN_SHARED_BYTES,
        .sharedMemPerBlockOptin = model->shared_bytes,
        .sharedMemPerMultiprocessor = model->shared_bytes + (model->capability >= 80) * EMU_KIB,
        .unifiedAddressing = true,
        .canMapHostMemory = true,
    };
    snprintf(properties->name, sizeof(properties->name), "%s", model->name);
    for (int at = 0; at < 16; at++)
        properties->uuid.bytes[at] = (char)uuid_byte(card, at);
    return cudaSuccess;
}

/* The first card on the bus has the display, if there is one, and with it a watchdog. */
static cudaError_t read_attribute(int *value, enum cudaDeviceAttr attribute, const emu_card *card)
{
    if (attribute != cudaDevAttrKernelExecTimeout)
        emu_die("the device attribute %d is not modelled", (int)attribute);
    return answer(value, emu_settings.display && card->index == 0);
}

cudaError_t cudaDeviceGetAttribute(int *value, enum cudaDeviceAttr attribute, int ordinal)
{
    return EMU_CALL(EMU_NEEDS_DRIVER,
                    check_ordinal(ordinal) ?: read_attribute(value, attribute, visible[ordinal]));
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp *properties, int ordinal)
{
    return EMU_CALL(EMU_NEEDS_DRIVER,
                    check_ordinal(ordinal) ?: describe(properties, visible[ordinal]));
}
