/* The directives that say what goes on which card. */
#include <strings.h>

#include "engine/run/directives.h"

static int parse_card_name(const char *word, moe_card_name *name, moe_error *err)
{
    const size_t size = strlen(word);
    if (size > 4 && size < sizeof(name->uuid) && strncasecmp(word, "GPU-", 4) == 0 &&
        strspn(word + 4, "0123456789abcdefABCDEF-") == size - 4) {
        memcpy(name->uuid, word, size + 1);
        return 0;
    }
    if (moe_parse_whole(word, 0, MOE_MAX_GPUS - 1, &name->number))
        return 0;
    return moe_fail(err, MOE_E_INVALID,
                    "\"%s\" is not a card's number from 0 to %d or its UUID (GPU-...), as "
                    "\"nvidia-smi -L\" lists them",
                    word, MOE_MAX_GPUS - 1);
}

int moe_set_devices(moe_settings *settings, words args, int count, moe_error *err)
{
    moe_gpu_settings *gpu = &settings->gpu;
    for (int i = 0; i < count; i++) {
        if (is(args[i], "auto") || is(args[i], "none")) {
            gpu->none = is(args[i], "none");
            return count == 1 ? 0 : moe_fail(err, MOE_E_INVALID, "%s must stand alone", args[i]);
        }
        moe_card_name *name = &gpu->names[gpu->name_count++];
        if (parse_card_name(args[i], name, err) < 0)
            return -1;
        for (const moe_card_name *other = gpu->names; other < name; other++)
            if (other->number == name->number && strcasecmp(other->uuid, name->uuid) == 0)
                return moe_fail(err, MOE_E_INVALID, "\"%s\" is given twice", args[i]);
    }
    return 0;
}

int moe_set_engines(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    if (moe_parse_whole(args[0], 1, MOE_MAX_ENGINES, &settings->engines))
        return 0;
    return moe_fail(err, MOE_E_INVALID, "\"%s\" is not a whole number from 1 to %d", args[0],
                    MOE_MAX_ENGINES);
}

static int parse_layers(const char *word, int *out, moe_error *err)
{
    *out = is(word, "all") ? MOE_ALL_LAYERS : MOE_AUTO_LAYERS;
    if (is(word, "all") || is(word, "auto") || moe_parse_whole(word, 0, MOE_ALL_LAYERS, out))
        return 0;
    return moe_fail(err, MOE_E_INVALID, "\"%s\" is not auto, all or a number of layers", word);
}

int moe_set_cpu_experts(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return parse_layers(args[0], &settings->gpu.cpu_experts, err);
}

int moe_set_gpu_layers(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    return parse_layers(args[0], &settings->gpu.layers, err);
}

int moe_set_tensor_split(moe_settings *settings, words args, int count, moe_error *err)
{
    moe_gpu_settings *gpu = &settings->gpu;
    if (is(args[0], "auto"))
        return count == 1 ? 0 : moe_fail(err, MOE_E_INVALID, "auto must stand alone");
    double sum = 0;
    for (int i = 0; i < count; i++) {
        const char *rest = moe_parse_decimal(args[i], &gpu->shares[i]);
        if (!rest || *rest)
            return moe_fail(err, MOE_E_INVALID,
                            "\"%s\" is not a share: write a number for each card, such as 3 1",
                            args[i]);
        sum += gpu->shares[i];
    }
    gpu->share_count = count;
    return sum > 0 ? 0 : moe_fail(err, MOE_E_INVALID, "some share must be more than 0");
}

int moe_set_gpu_memory(moe_settings *settings, words args, int count, moe_error *err)
{
    (void)count;
    moe_gpu_settings *gpu = &settings->gpu;
    if (is(args[0], "auto"))
        return 0;
    if (!strchr(args[0], '%'))
        return moe_parse_size(args[0], &gpu->memory, err);
    const char *rest = moe_parse_decimal(args[0], &gpu->memory_percent);
    if (rest && is(rest, "%") && gpu->memory_percent > 0 && gpu->memory_percent <= 100)
        return 0;
    return moe_fail(err, MOE_E_INVALID, "\"%s\" is not a percentage above 0 and up to 100",
                    args[0]);
}

/* The first directive that has no meaning without a card. */
static const char *needs_a_card(const moe_gpu_settings *gpu)
{
    if (gpu->layers > 0)
        return "gpu_layers";
    if (gpu->share_count)
        return "tensor_split";
    if (gpu->cpu_experts == 0)
        return "cpu_experts 0";
    return moe_caps_gpu_memory(gpu) ? "gpu_memory" : NULL;
}

int moe_check_gpu_settings(const moe_settings *settings, moe_error *err)
{
    const moe_gpu_settings *gpu = &settings->gpu;
    if ((gpu->none || gpu->layers == 0) && needs_a_card(gpu))
        return moe_fail(err, MOE_E_INVALID, "\"%s\" needs a GPU, but \"%s\" allows none",
                        needs_a_card(gpu), gpu->none ? "devices none" : "gpu_layers 0");
    if (!gpu->name_count)
        return 0;
    if (gpu->share_count && gpu->share_count != gpu->name_count)
        return moe_fail(err, MOE_E_INVALID,
                        "\"tensor_split\" needs a share for each card: it has %d, and \"devices\" "
                        "names %d",
                        gpu->share_count, gpu->name_count);
    if (settings->engines > gpu->name_count)
        return moe_fail(err, MOE_E_INVALID,
                        "\"engines %d\" needs a card for each engine, but \"devices\" names %d",
                        settings->engines, gpu->name_count);
    return 0;
}
