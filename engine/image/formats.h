/* What file.c needs of each format. */
#ifndef MOE_IMAGE_FORMATS_H
#define MOE_IMAGE_FORMATS_H

#include "engine/image/file.h"

typedef struct moe_image_format {
    const char *name;
    /*
     * Fills `header` if there is one, whose orientation starts as 1. Otherwise it does as
     * moe_image_decode(), but the fourth byte is opacity.
     */
    int (*read)(moe_str file, moe_image_header *header, uint8_t *pixels, moe_error *err);
} moe_image_format;

extern const moe_image_format moe_jpeg, moe_png, moe_webp;

/* 1 unless the block, with or without JPEG's prefix, says otherwise. */
int moe_exif_orientation(const uint8_t *data, size_t size);

#endif
