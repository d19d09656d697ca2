/* A GGUF file or its shards, through to geometry, weights, vocabulary and template. */
#include "engine/base/numbers.h"
#include "tests/fuzz/model_files.h"

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    static const char *const names[] = {"m.gguf", "m-00001-of-00002.gguf", "m-00002-of-00002.gguf"};
    fuzz_model_files((moe_str){(const char *)data, size}, names, MOE_COUNT(names), false);
    return 0;
}
