#include "tests/support/probe.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>

void die(const char *format, ...)
{
    char line[4096];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(line, sizeof(line), format, arguments);
    va_end(arguments);
    fprintf(stderr, "%s: %s\n", program_invocation_short_name, line);
    exit(1);
}

void *allocate(size_t count, size_t size)
{
    void *memory = calloc(count + 1, size);
    if (!memory)
        die("out of memory");
    return memory;
}

int next_number(const char **text, char separator, int lowest)
{
    char *end;
    long value = strtol(*text, &end, 10);
    if (end == *text || value < lowest || value > NO_LIMIT || (*end && *end != separator))
        die("bad number: %s", *text);
    *text = *end ? end + 1 : end;
    return (int)value;
}

int parse_number(const char *text, int lowest)
{
    return next_number(&text, '\0', lowest);
}

moe_buf read_file(const char *path)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        die("cannot open %s: %m", path);
    moe_buf text = {0};
    char block[1 << 16];
    while (!feof(file) && !ferror(file))
        moe_buf_add(&text, block, fread(block, 1, sizeof(block), file));
    fclose(file);
    return text;
}

moe_weights *open_weights(const char *path, moe_checkpoint **checkpoint)
{
    moe_error err;
    *checkpoint = moe_checkpoint_open(path, &err);
    moe_weights *weights = *checkpoint ? moe_weights_bind(*checkpoint, &err) : NULL;
    if (!weights)
        die("%s", err.message);
    return weights;
}

const moe_gpu_library *load_backend(const char *path, moe_gpu_info *cards, int wanted)
{
    moe_gpu_error why = {.message = "too few cards"};
    const moe_gpu_library *library = moe_gpu_load(path, &why);
    if (!library || library->list(cards, &why) < wanted)
        die("no GPUs: %s", why.message);
    return library;
}
