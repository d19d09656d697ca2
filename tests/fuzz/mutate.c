/*
 * Stands in for libFuzzer. Usage: PROGRAM ROUNDS DICTIONARY LAST INPUT...
 *
 * Runs the target on each input, then on ROUNDS seeded mutations of them, and prints how many of
 * each it accepted. The dictionary has a word a line. What was running at a failure is in LAST.
 */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/files/mapping.h"
#include "tests/fuzz/fuzz.h"
#include "tests/support/random.h"

static size_t below(size_t limit)
{
    static uint64_t state = 1;
    return random_below(&state, limit);
}

static moe_str read_file(const char *path)
{
    moe_mapping file;
    moe_error err;
    REQUIRE(!moe_map_file(&file, path, &err) && file.size);
    return (moe_str){file.data, file.size};
}

static moe_str any_word(moe_str dictionary)
{
    const char *before = memrchr(dictionary.data, '\n', below(dictionary.size));
    const size_t start = before ? (size_t)(before + 1 - dictionary.data) : 0;
    return fuzz_take(&(moe_str){dictionary.data + start, dictionary.size - start}, "\n", 1);
}

static moe_str any_part(moe_str text)
{
    const size_t start = below(text.size), room = text.size - start;
    return (moe_str){text.data + start, below(moe_least_size(room, 40))};
}

/* Puts a byte, a word or a part of another input over or between the bytes at some place. */
static void mutate(moe_buf *input, moe_str dictionary, moe_str other)
{
    const size_t at = below(input->size), room = input->size - at;
    const char byte = (char)(below(2) ? below(256) : (uint8_t)input->data[at] ^ 1U << below(8));
    const size_t source = below(4);
    const moe_str with = source < 2    ? (moe_str){&byte, 1}
                         : source == 2 ? any_word(dictionary)
                                       : any_part(other);
    const size_t dropped = moe_least_size(below(3) ? with.size : below(8), room);
    moe_buf changed = {0};
    moe_buf_add(&changed, input->data, at);
    moe_buf_add(&changed, with.data, with.size);
    moe_buf_add(&changed, input->data + at + dropped, room - dropped);
    moe_buf_free(input);
    *input = changed;
}

static void run(moe_str input, int last)
{
    REQUIRE(pwrite(last, input.data, input.size, 0) == (ssize_t)input.size &&
            !ftruncate(last, (off_t)input.size));
    char *exact = fuzz_copy(input);
    LLVMFuzzerTestOneInput((const uint8_t *)exact, input.size);
    free(exact);
}

int main(int argc, char **argv)
{
    REQUIRE(argc > 4);
    const moe_str dictionary = read_file(argv[2]);
    const int last = open(argv[3], O_WRONLY | O_CREAT, 0644);
    const size_t count = (size_t)argc - 4;
    moe_str *inputs = calloc(count, sizeof(*inputs));
    REQUIRE(inputs);
    for (size_t i = 0; i < count; i++) {
        inputs[i] = read_file(argv[4 + i]);
        run(inputs[i], last);
    }
    const size_t unchanged = fuzz_accepted;

    for (long round = strtol(argv[1], NULL, 10); round > 0; round--) {
        const moe_str seed = inputs[below(count)];
        moe_buf input = {0};
        moe_buf_add(&input, seed.data, seed.size);
        for (size_t changes = 1 + below(3); changes; changes--)
            mutate(&input, dictionary, inputs[below(count)]);
        run(moe_buf_str(&input), last);
        moe_buf_free(&input);
    }
    printf("%zu %zu\n", unchanged, fuzz_accepted - unchanged);
    free(inputs);
    return 0;
}
