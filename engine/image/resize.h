/* Brings an image to a whole number of tokens, as transformers does for Qwen. */
#ifndef MOE_IMAGE_RESIZE_H
#define MOE_IMAGE_RESIZE_H

#include "engine/image/file.h"

#define MOE_MAX_ASPECT 200

typedef struct moe_sizing {
    int side; /* of a token, in pixels */
    double least_pixels;
    int most_tokens;
} moe_sizing;

/* In tokens. */
typedef struct moe_image_grid {
    int rows, cols;
} moe_image_grid;

/* Fails only if one side is over MOE_MAX_ASPECT times the other. */
int moe_fit_image(const moe_sizing *sizing, const moe_image_header *header, moe_image_grid *grid,
                  moe_error *err);

/*
 * Turns what moe_image_decode() wrote upright and resizes it bicubically, with Pillow's rounding.
 * Returns [height][width][red, green, blue] from malloc(), or NULL.
 */
uint8_t *moe_resize_image(const uint8_t *pixels, const moe_image_header *header, int width,
                          int height);

#endif
