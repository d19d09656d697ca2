/* An image file, to the pixels that a tower gets. */
#include <stdlib.h>

#include "engine/image/picture.h"
#include "tests/fuzz/fuzz.h"

#define MOST_TOKENS 6
#define QUICK_PIXELS (1 << 20)

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    moe_gallery *gallery = moe_gallery_new(&(moe_sizing){8, 128, MOST_TOKENS}, &(moe_digest){0});
    moe_buf file = {0};
    moe_error err = {0};
    moe_buf_add(&file, data, size);
    bool unsuited;
    moe_picture *picture = moe_picture_new(gallery, (moe_str){"", 0}, &file, &unsuited, &err);
    const bool quick = picture && picture->header.width * picture->header.height <= QUICK_PIXELS;
    if (!picture || (quick && moe_picture_check(gallery, picture, &err))) {
        fuzz_check_error(&err);
    } else if (quick) {
        /* What has passed the check must not fail later, when the reply has begun. */
        uint8_t *pixels = moe_picture_pixels(gallery, picture, &err);
        REQUIRE(pixels && moe_picture_is_known(gallery, picture));
        REQUIRE(moe_picture_tokens(picture) >= 1 && moe_picture_tokens(picture) <= MOST_TOKENS);
        free(pixels);
        fuzz_accepted++;
    }
    moe_picture_release(picture);
    moe_gallery_free(gallery);
    return 0;
}
