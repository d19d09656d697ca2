/* An mmproj file, to the embeddings of a small image. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/model/vision/sight.h"
#include "tests/fuzz/fuzz.h"

#define WIDTH 8
#define TOKENS 2

static void look(const moe_tower *tower)
{
    const size_t side = (size_t)MOE_MERGE * tower->input.patch;
    const moe_sight_options options = {TOKENS, .cpu = {moe_cpu_best_tier(), 1, 1}};
    moe_error err;
    float out[TOKENS * WIDTH];
    uint8_t *pixels = calloc(TOKENS * side * side, 3);
    moe_sight *sight = moe_sight_open(tower, &options, &err);
    REQUIRE(sight && !moe_see(sight, &(moe_look){pixels, 1, TOKENS, .out = out}, &err));
    moe_sight_close(sight);
    free(pixels);
    fuzz_accepted++;
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const int file = memfd_create("tower", 0);
    char path[32];
    REQUIRE(file >= 0 && write(file, data, size) == (ssize_t)size);
    snprintf(path, sizeof(path), "/proc/self/fd/%d", file);
    moe_error err = {0};
    moe_checkpoint *checkpoint = moe_checkpoint_open_tower(path, &err);
    moe_tower *tower =
        checkpoint ? moe_tower_bind(checkpoint, &(moe_weights){.shape.width = WIDTH}, &err) : NULL;
    if (tower)
        look(tower);
    else
        fuzz_check_error(&err);
    moe_tower_free(tower);
    moe_checkpoint_close(checkpoint);
    close(file);
    return 0;
}
