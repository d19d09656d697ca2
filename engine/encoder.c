#include "engine/encoder.h"

#include <math.h>
#include <pthread.h>
#include <stdlib.h>
#include <sys/queue.h>

#include "engine/base/clock.h"
#include "engine/turns.h"

typedef enum {
    QUEUED,
    BUSY,
    DONE, /* with embeddings, or else an error */
} progress;

typedef struct image {
    TAILQ_ENTRY(image) link;
    moe_digest name;
    int rows;
    progress progress;
    uint64_t asked;       /* the latest step that wanted it */
    moe_picture *picture; /* until it is done */
    float *embeddings;
    moe_error error;
} image;

struct moe_encoder {
    moe_encoder_options options;
    moe_turns turns;

    pthread_mutex_t lock; /* of all below; the static functions need it, unless they take it */
    pthread_cond_t news;
    TAILQ_HEAD(, image) images; /* by arrival */
    int rows;                   /* of all those */
    uint64_t step;
    bool crowded; /* in this step an image found no room */
    bool stopping;
    moe_error loss;
    image *busy;
};

moe_encoder *moe_encoder_new(const moe_encoder_options *options, moe_error *err)
{
    moe_encoder *encoder = calloc(1, sizeof(*encoder));
    if (!encoder) {
        moe_sight_close(options->sight);
        moe_fail_memory(err);
        return NULL;
    }
    encoder->options = *options;
    pthread_mutex_init(&encoder->lock, NULL);
    pthread_cond_init(&encoder->news, NULL);
    moe_turns_init(&encoder->turns, options->takes_turns);
    TAILQ_INIT(&encoder->images);
    return encoder;
}

static void forget(moe_encoder *encoder, image *entry)
{
    TAILQ_REMOVE(&encoder->images, entry, link);
    encoder->rows -= entry->rows;
    moe_picture_release(entry->picture);
    free(entry->embeddings);
    free(entry);
}

void moe_encoder_stop(moe_encoder *encoder)
{
    pthread_mutex_lock(&encoder->lock);
    encoder->stopping = true;
    pthread_cond_broadcast(&encoder->news);
    pthread_mutex_unlock(&encoder->lock);
    moe_turns_lift(&encoder->turns);
}

void moe_encoder_free(moe_encoder *encoder)
{
    for (image *entry = TAILQ_FIRST(&encoder->images), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        forget(encoder, entry);
    }
    moe_sight_close(encoder->options.sight);
    moe_turns_destroy(&encoder->turns);
    pthread_cond_destroy(&encoder->news);
    pthread_mutex_destroy(&encoder->lock);
    free(encoder);
}

/* Asking */

/* Whoever asked in the last step may be about to ask again. */
static bool is_in_use(const moe_encoder *encoder, const image *entry)
{
    return entry->asked + 1 >= encoder->step;
}

static image *least_recent(const moe_encoder *encoder)
{
    image *found = NULL;
    for (image *entry = TAILQ_FIRST(&encoder->images); entry; entry = TAILQ_NEXT(entry, link))
        if (entry->progress != BUSY && (!found || entry->asked < found->asked))
            found = entry;
    return found;
}

static bool make_room(moe_encoder *encoder, int rows)
{
    while (encoder->rows + rows > encoder->options.kept_rows) {
        image *oldest = least_recent(encoder);
        if (!oldest || is_in_use(encoder, oldest)) {
            encoder->crowded = true;
            return false;
        }
        forget(encoder, oldest);
    }
    return true;
}

static int queue(moe_encoder *encoder, moe_picture *picture, moe_error *err)
{
    image *entry = malloc(sizeof(*entry));
    if (!entry)
        return moe_fail_memory(err);
    *entry = (image){.name = picture->name,
                     .rows = moe_picture_tokens(picture),
                     .asked = encoder->step,
                     .picture = moe_picture_hold(picture)};
    encoder->rows += entry->rows;
    TAILQ_INSERT_TAIL(&encoder->images, entry, link);
    pthread_cond_broadcast(&encoder->news);
    return 0;
}

int moe_encoder_look(moe_encoder *encoder, moe_picture *picture, const float **embeddings,
                     moe_error *err)
{
    int status = 0;
    pthread_mutex_lock(&encoder->lock);
    image *entry = TAILQ_FIRST(&encoder->images);
    while (entry && !moe_digests_equal(&entry->name, &picture->name))
        entry = TAILQ_NEXT(entry, link);
    *embeddings = entry ? entry->embeddings : NULL;
    if (!entry) {
        if (make_room(encoder, moe_picture_tokens(picture)))
            status = queue(encoder, picture, err);
    } else if (entry->progress == DONE && !entry->embeddings) {
        *err = entry->error;
        forget(encoder, entry);
        status = -1;
    } else {
        entry->asked = encoder->step;
    }
    pthread_mutex_unlock(&encoder->lock);
    return status;
}

int moe_encoder_begin_step(moe_encoder *encoder, moe_error *err)
{
    moe_turns_take(&encoder->turns, MOE_TURN_STEPS);
    pthread_mutex_lock(&encoder->lock);
    const bool lost = encoder->loss.kind;
    if (lost)
        *err = encoder->loss;
    encoder->step++;
    encoder->crowded = false;
    pthread_mutex_unlock(&encoder->lock);
    return lost ? -1 : 0;
}

void moe_encoder_end_step(moe_encoder *encoder, bool goes_on, double ms)
{
    moe_turns_end_step(&encoder->turns, goes_on, ms);
    pthread_mutex_lock(&encoder->lock);
    const image *oldest = encoder->crowded ? least_recent(encoder) : NULL;
    const bool room_comes = oldest && oldest->asked < encoder->step;
    pthread_mutex_unlock(&encoder->lock);
    if (room_comes)
        encoder->options.changed(encoder->options.context);
}

/* Encoding */

static bool is_wanted(const moe_encoder *encoder, const image *entry)
{
    return entry->picture->holders > 1 || is_in_use(encoder, entry);
}

static image *next_in_line(moe_encoder *encoder)
{
    for (image *entry = TAILQ_FIRST(&encoder->images), *next; entry; entry = next) {
        next = TAILQ_NEXT(entry, link);
        if (entry->progress != QUEUED)
            continue;
        if (is_wanted(encoder, entry))
            return entry;
        forget(encoder, entry);
    }
    return NULL;
}

/* A client that gave up may well ask again, so its image is dropped only for another's sake. */
static bool go_on(void *context)
{
    moe_encoder *encoder = context;
    moe_turns_pause_tower(&encoder->turns);
    pthread_mutex_lock(&encoder->lock);
    const bool goes_on =
        !encoder->stopping && (is_wanted(encoder, encoder->busy) || !next_in_line(encoder));
    pthread_mutex_unlock(&encoder->lock);
    return goes_on;
}

/* Takes `embeddings`, which are NULL after `err`. */
static void finish(moe_encoder *encoder, image *entry, float *embeddings, const moe_error *err)
{
    moe_picture_release(entry->picture);
    entry->picture = NULL;
    entry->progress = DONE;
    entry->embeddings = embeddings;
    if (embeddings)
        encoder->options.totals->images++;
    else if (err->kind == MOE_E_UNAVAILABLE)
        forget(encoder, entry);
    else
        entry->error = *err;
}

/* Takes the lock only at its end: no other thread frees or changes a busy image's picture. */
static void encode(moe_encoder *encoder, image *entry)
{
    const moe_encoder_options *options = &encoder->options;
    const moe_image_grid grid = entry->picture->grid;
    const double began = moe_now_ms();
    moe_error err;
    uint8_t *pixels = moe_picture_pixels(options->gallery, entry->picture, &err);
    float *out = pixels ? malloc(sizeof(float) * entry->rows * options->width) : NULL;
    if (pixels && !out)
        moe_fail_memory(&err);

    const bool sees = out;
    if (sees) {
        moe_turns_take(&encoder->turns, MOE_TURN_TOWER);
        const moe_look look = {pixels, grid.rows, grid.cols, out, go_on, encoder};
        if (moe_see(options->sight, &look, &err)) {
            free(out);
            out = NULL;
        }
    }
    free(pixels);
    options->totals->image_us += (uint64_t)llround((moe_now_ms() - began) * 1e3);

    pthread_mutex_lock(&encoder->lock);
    if (sees && !out && err.kind == MOE_E_SYSTEM)
        encoder->loss = err;
    finish(encoder, entry, out, &err);
    pthread_mutex_unlock(&encoder->lock);

    /* Only now, so that the step that follows finds the result. */
    if (sees)
        moe_turns_end_tower(&encoder->turns);
}

void *moe_encoder_run(void *argument)
{
    moe_encoder *encoder = argument;
    pthread_mutex_lock(&encoder->lock);
    while (!encoder->stopping && !encoder->loss.kind) {
        image *entry = next_in_line(encoder);
        if (!entry) {
            pthread_cond_wait(&encoder->news, &encoder->lock);
            continue;
        }
        encoder->busy = entry;
        entry->progress = BUSY;
        pthread_mutex_unlock(&encoder->lock);
        encode(encoder, entry);
        encoder->options.changed(encoder->options.context);
        pthread_mutex_lock(&encoder->lock);
    }
    pthread_mutex_unlock(&encoder->lock);
    return NULL;
}
