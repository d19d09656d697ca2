#include "engine/image/picture.h"

#include <pthread.h>
#include <stdlib.h>

#include "engine/base/numbers.h"

#define KNOWN_SETS 1024
#define KNOWN_WAYS 4

struct moe_gallery {
    moe_sizing sizing;
    moe_digest tower;
    pthread_mutex_t lock;
    moe_digest known[KNOWN_SETS][KNOWN_WAYS]; /* the newest first */
};

moe_gallery *moe_gallery_new(const moe_sizing *sizing, const moe_digest *tower)
{
    moe_gallery *gallery = calloc(1, sizeof(*gallery));
    if (!gallery)
        return NULL;
    gallery->sizing = *sizing;
    gallery->tower = *tower;
    pthread_mutex_init(&gallery->lock, NULL);
    return gallery;
}

void moe_gallery_free(moe_gallery *gallery)
{
    if (!gallery)
        return;
    pthread_mutex_destroy(&gallery->lock);
    free(gallery);
}

moe_picture *moe_picture_new(const moe_gallery *gallery, moe_str group, moe_buf *file,
                             bool *unsuited, moe_error *err)
{
    *unsuited = !file->failed && !moe_is_image_file(moe_buf_str(file));
    moe_picture *picture = file->failed ? NULL : calloc(1, sizeof(*picture));
    if (!picture) {
        moe_buf_free(file);
        moe_fail_memory(err);
        return NULL;
    }
    picture->holders = 1;
    picture->file = *file;
    *file = (moe_buf){0};
    if (moe_image_inspect(moe_buf_str(&picture->file), &picture->header, err) ||
        (*unsuited = moe_fit_image(&gallery->sizing, &picture->header, &picture->grid, err))) {
        moe_picture_release(picture);
        return NULL;
    }
    moe_digest *name = &picture->name;
    *name = moe_digest_after(&gallery->tower, group.data, group.size);
    *name = moe_digest_after(name, picture->file.data, picture->file.size);
    *name = moe_digest_after(name, &picture->grid, sizeof(picture->grid));
    return picture;
}

moe_picture *moe_picture_hold(moe_picture *picture)
{
    picture->holders++;
    return picture;
}

void moe_picture_release(moe_picture *picture)
{
    if (!picture || --picture->holders)
        return;
    moe_buf_free(&picture->file);
    free(picture);
}

static moe_digest *set_of(moe_gallery *gallery, const moe_picture *picture)
{
    return gallery->known[moe_digest_number(&picture->name) % KNOWN_SETS];
}

bool moe_picture_is_known(moe_gallery *gallery, const moe_picture *picture)
{
    bool known = false;
    pthread_mutex_lock(&gallery->lock);
    for (int way = 0; way < KNOWN_WAYS; way++)
        known |= moe_digests_equal(set_of(gallery, picture) + way, &picture->name);
    pthread_mutex_unlock(&gallery->lock);
    return known;
}

int moe_picture_check(moe_gallery *gallery, const moe_picture *picture, moe_error *err)
{
    if (moe_image_decode(moe_buf_str(&picture->file), &picture->header, NULL, err))
        return -1;

    pthread_mutex_lock(&gallery->lock);
    moe_digest *set = set_of(gallery, picture);
    memmove(set + 1, set, (KNOWN_WAYS - 1) * sizeof(*set));
    *set = picture->name;
    pthread_mutex_unlock(&gallery->lock);
    return 0;
}

uint8_t *moe_picture_pixels(const moe_gallery *gallery, const moe_picture *picture, moe_error *err)
{
    const moe_image_header *header = &picture->header;
    const int side = gallery->sizing.side;
    uint8_t *whole = malloc((size_t)4 * header->width * header->height), *resized = NULL;
    if (whole && moe_image_decode(moe_buf_str(&picture->file), header, whole, err)) {
        free(whole);
        return NULL;
    }
    if (whole)
        resized =
            moe_resize_image(whole, header, picture->grid.cols * side, picture->grid.rows * side);
    free(whole);
    if (!resized)
        moe_fail_memory(err);
    return resized;
}

void moe_picture_spell(const moe_picture *picture, int32_t *tokens)
{
    uint32_t words[sizeof(picture->name) / sizeof(uint32_t)];
    memcpy(words, &picture->name, sizeof(words));
    for (int i = 0; i < moe_picture_tokens(picture); i++)
        tokens[i] = ~(int32_t)(words[i % MOE_COUNT(words)] >> 1);
}
