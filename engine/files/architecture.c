#include "engine/files/architecture.h"

#include <stdio.h>
#include <string.h>

#include "engine/base/numbers.h"

static const moe_architecture architectures[] = {
    {{"qwen35moe", "qwen3_5_moe"}, 256, .experts = true, .head_norms = true, .hybrid = true},
    {{"qwen35", "qwen3_5"}, 256, .head_norms = true, .hybrid = true},
    {{"qwen3moe", "qwen3_moe"}, 0, .experts = true, .head_norms = true},
    {{"qwen3", "qwen3"}, 128, .head_norms = true},
    {{"llama", "llama"}, 0, .permuted = true},
};

/* The language model of a multimodal family has a model_type of its own, ending in "_text". */
static bool goes_by(const moe_architecture *architecture, moe_format format, const char *name)
{
    const size_t size = strlen(architecture->names[format]);
    if (strncmp(name, architecture->names[format], size) != 0)
        return false;
    return !name[size] ||
           (format == MOE_FORMAT_FOLDER && architecture->hybrid && !strcmp(name + size, "_text"));
}

const moe_architecture *moe_architecture_find(moe_format format, const char *name, moe_error *err)
{
    char known[128] = "";
    for (int i = 0; i < MOE_COUNT(architectures); i++) {
        if (goes_by(&architectures[i], format, name))
            return &architectures[i];
        const size_t used = strlen(known);
        snprintf(known + used, sizeof(known) - used, "%s%s", i ? ", " : "",
                 architectures[i].names[format]);
    }
    moe_fail(err, MOE_E_INVALID, "unknown architecture \"%.64s\" (supported: %s)", name, known);
    return NULL;
}
