/* A Hugging Face folder, through to geometry, weights, vocabulary and template. */
#include "engine/base/numbers.h"
#include "tests/fuzz/model_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "chat_template.json",
        "chat_template.jinja",
        "model.safetensors",
        "model.safetensors.index.json",
        "model-00001-of-00002.safetensors",
        "model-00002-of-00002.safetensors",
    };
    fuzz_model_files((moe_str){(const char *)data, size}, names, MOE_COUNT(names), true);
    return 0;
}
