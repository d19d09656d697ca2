/* An image of a request. It stays a file until the tower needs its pixels. */
#ifndef MOE_IMAGE_PICTURE_H
#define MOE_IMAGE_PICTURE_H

#include <stdatomic.h>

#include "engine/cache/digest.h"
#include "engine/image/resize.h"

typedef struct moe_picture {
    atomic_int holders;
    moe_digest name; /* of the tower, the cache group, the file and the grid */
    moe_buf file;
    moe_image_header header;
    moe_image_grid grid;
} moe_picture;

static inline int moe_picture_tokens(const moe_picture *picture)
{
    return picture->grid.rows * picture->grid.cols;
}

/* One tower's rules, and the pictures that are known to decode. Any thread may use it. */
typedef struct moe_gallery moe_gallery;

moe_gallery *moe_gallery_new(const moe_sizing *sizing, const moe_digest *tower);
void moe_gallery_free(moe_gallery *gallery);

/*
 * Reads only the header. Takes the file's bytes, also when it fails. Then *unsuited says whether
 * that was for its format or its shape, and not for damage or size.
 */
moe_picture *moe_picture_new(const moe_gallery *gallery, moe_str group, moe_buf *file,
                             bool *unsuited, moe_error *err);
moe_picture *moe_picture_hold(moe_picture *picture);
void moe_picture_release(moe_picture *picture); /* may be NULL */

/* Agents send each picture again with every turn, and it is checked only once. */
bool moe_picture_is_known(moe_gallery *gallery, const moe_picture *picture);
int moe_picture_check(moe_gallery *gallery, const moe_picture *picture, moe_error *err);

/* As moe_resize_image() gives them, at the size of its grid. */
uint8_t *moe_picture_pixels(const moe_gallery *gallery, const moe_picture *picture, moe_error *err);

/*
 * Negative numbers that stand for its tokens in a prompt. They spell its name, so whatever compares
 * prompts tells pictures apart.
 */
void moe_picture_spell(const moe_picture *picture, int32_t *tokens);

#endif
