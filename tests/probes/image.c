/*
 * Each line of standard input is "MOST_TOKENS IN OUT". Writes the pixels that a tower would get of
 * the file IN to OUT, and answers with their rows and columns of tokens, or with "!" and the error.
 */
#include <stdio.h>
#include <stdlib.h>

#include "engine/files/mapping.h"
#include "engine/image/picture.h"

#define SIDE 32
#define LEAST_PIXELS 65536

static int prepare(moe_gallery *gallery, const char *in, const char *out, moe_error *err)
{
    moe_mapping mapping;
    moe_buf file = {0};
    if (moe_map_file(&mapping, in, err))
        return -1;
    moe_buf_add(&file, mapping.data, mapping.size);
    moe_unmap_file(&mapping);
    bool unsuited;
    moe_picture *picture = moe_picture_new(gallery, (moe_str){"", 0}, &file, &unsuited, err);
    if (!picture || moe_picture_check(gallery, picture, err)) {
        moe_picture_release(picture);
        return -1;
    }
    uint8_t *pixels = moe_picture_pixels(gallery, picture, err);
    FILE *result = pixels ? fopen(out, "wb") : NULL;
    if (!result)
        abort();
    fwrite(pixels, (size_t)3 * SIDE * SIDE, (size_t)moe_picture_tokens(picture), result);
    fclose(result);
    printf("%d %d\n", picture->grid.rows, picture->grid.cols);
    free(pixels);
    moe_picture_release(picture);
    return 0;
}

int main(void)
{
    char tokens[16], in[1024], out[1024];
    while (scanf("%15s %1023s %1023s", tokens, in, out) == 3) {
        const moe_sizing sizing = {SIDE, LEAST_PIXELS, (int)strtol(tokens, NULL, 10)};
        moe_gallery *gallery = moe_gallery_new(&sizing, &(moe_digest){0});
        moe_error err;
        if (prepare(gallery, in, out, &err))
            printf("!%s\n", err.message);
        moe_gallery_free(gallery);
    }
    return 0;
}
