/*
 * Turns pictures into embeddings on a thread of its own, and keeps the latest. Where the tower and
 * the model share a processor, that thread and the step thread take short turns.
 */
#ifndef MOE_ENCODER_H
#define MOE_ENCODER_H

#include "engine/image/picture.h"
#include "engine/model/vision/sight.h"
#include "engine/moe.h"

typedef struct moe_encoder_options {
    moe_sight *sight; /* becomes the encoder's, also if that cannot start */
    const moe_gallery *gallery;
    int width;     /* of an embedding */
    int kept_rows; /* at least those of the largest image */
    bool takes_turns;
    moe_totals *totals;
    void (*changed)(void *context); /* asking again may now help; comes on either thread */
    void *context;
} moe_encoder_options;

typedef struct moe_encoder moe_encoder;

/* All but moe_encoder_run() are for the step thread. */
moe_encoder *moe_encoder_new(const moe_encoder_options *options, moe_error *err);
void *moe_encoder_run(void *encoder);
void moe_encoder_stop(moe_encoder *encoder); /* makes that return */
void moe_encoder_free(moe_encoder *encoder);

/* Around each step. The first fails once the tower's device has; see moe_turns_end_step() too. */
int moe_encoder_begin_step(moe_encoder *encoder, moe_error *err);
void moe_encoder_end_step(moe_encoder *encoder, bool goes_on, double ms);

/* Sets embeddings that last for this step, or NULL if they are yet to be made. */
int moe_encoder_look(moe_encoder *encoder, moe_picture *picture, const float **embeddings,
                     moe_error *err);

#endif
