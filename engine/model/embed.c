/* What tokens and images become at the start of a pass: rows, and positions. */
#include <math.h>

#include "engine/base/numbers.h"
#include "engine/model/pass.h"

enum {
    TIME,
    ROW,
    COLUMN,
    AXES
};

/*
 * Pairs take the axes in turn, as far as each has a section. The angle is a float product, as in
 * the reference; every device gets these same values.
 */
static void write_turn(const moe_forward *f, float *turn, const int position[AXES])
{
    for (int i = 0; i < f->shape.rotary / 2; i++) {
        const int axis = i < AXES * f->sections[i % AXES] ? i % AXES : TIME;
        sincosf((float)position[axis] * f->frequencies[i], &turn[2 * i + 1], &turn[2 * i]);
        turn[2 * i] *= f->turn_scale;
        turn[2 * i + 1] *= f->turn_scale;
    }
}

/* An image takes only as many positions as its longer side. */
void moe_write_turns(const moe_forward *forward, const moe_chunk *chunk, float *turns)
{
    int passed = 0, saved = 0;
    for (int at = chunk->past; at < chunk->past + chunk->count; at++) {
        const moe_image_span *image = NULL;
        for (; passed < chunk->image_count; passed++) {
            image = &chunk->images[passed];
            if (at < moe_span_end(image))
                break;
            saved += image->rows * image->cols - moe_most(image->rows, image->cols);
        }
        int position[AXES] = {at - saved, at - saved, at - saved};
        if (image && at >= image->at && at < moe_span_end(image)) {
            position[TIME] = image->at - saved;
            position[ROW] = position[TIME] + (at - image->at) / image->cols;
            position[COLUMN] = position[TIME] + (at - image->at) % image->cols;
        }
        write_turn(forward, turns, position);
        turns += forward->shape.rotary;
    }
}

static void write_images(moe_device *device, float *out, const moe_chunk *chunk, size_t width)
{
    const int end = chunk->past + chunk->count;
    for (int i = 0; i < chunk->image_count; i++) {
        const moe_image_span *image = &chunk->images[i];
        const int from = moe_most(image->at, chunk->past);
        const int to = moe_least(moe_span_end(image), end);
        if (from < to)
            device->ops->write(device, out + (from - chunk->past) * width,
                               image->embeddings + (from - image->at) * width,
                               (to - from) * width * sizeof(float));
    }
}

void moe_embed(const moe_forward *forward, float *out)
{
    const moe_stage *table = &forward->stages[forward->embedding_home];
    const size_t width = forward->shape.width;
    table->device->ops->lookup(table->device, out, &forward->embedding, table->tokens,
                               forward->counts.tokens);
    for (int i = 0; i < forward->counts.runs; i++) {
        write_images(table->device, out, &forward->chunks[i], width);
        out += forward->chunks[i].count * width;
    }
}
