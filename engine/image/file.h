/* PNG, JPEG and WebP files in memory. Errors are the file's fault, but for lack of memory. */
#ifndef MOE_IMAGE_FILE_H
#define MOE_IMAGE_FILE_H

#include "engine/base/buf.h"

#define MOE_MAX_IMAGE_PIXELS (1 << 26)

typedef struct moe_image_header {
    int width, height; /* as stored */
    int orientation;   /* EXIF's, from 1 to 8 */
} moe_image_header;

/* Whether it is shown with its sides exchanged. */
static inline bool moe_is_turned(const moe_image_header *header)
{
    return header->orientation > 4;
}

/* Whether it starts as one of the three. */
bool moe_is_image_file(moe_str file);

/* Takes next to no memory, and refuses an image of over MOE_MAX_IMAGE_PIXELS. */
int moe_image_inspect(moe_str file, moe_image_header *header, moe_error *err);

/*
 * Of an inspected file: writes four bytes a pixel, of which the first three are red, green and blue
 * on a white ground. With no `pixels` it only checks that it could.
 */
int moe_image_decode(moe_str file, const moe_image_header *header, uint8_t *pixels, moe_error *err);

#endif
