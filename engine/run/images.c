/* How far each prompt can go before it meets an image that is still to be encoded. */
#include "engine/run/step.h"

/* So that a step need not end at each. */
#define IMAGES_AHEAD 4

static int look_ahead(moe_sequence *sequence, moe_error *err)
{
    const moe_task *task = sequence->task;
    moe_request *request = sequence->request;
    const int index = moe_task_index(sequence);
    for (int i = 0, asked = 0; i < task->image_count && !sequence->unseen; i++) {
        moe_image_span *image = &task->images[i];
        if (moe_span_end(image) <= sequence->computed)
            continue;
        image->embeddings = NULL;
        if (asked++ < IMAGES_AHEAD &&
            request->receiver->look(request, index, i, &image->embeddings, err) < 0)
            return -1;
        if (!image->embeddings)
            sequence->unseen = task->prompt_count - moe_most(image->at, sequence->computed);
    }
    return 0;
}

moe_request *moe_find_images(moe_scheduler *scheduler, bool *changed, moe_error *err)
{
    moe_sequence *sequence = TAILQ_FIRST(&scheduler->roster.live);
    for (; sequence; sequence = TAILQ_NEXT(sequence, link)) {
        moe_request *request = sequence->request;
        const bool could_run = sequence->page_count && !request->paused && request->spendable > 0;
        sequence->unseen = 0;
        if (could_run && look_ahead(sequence, err) < 0)
            return request;
        const bool waits = sequence->unseen &&
                           sequence->computed + sequence->unseen == sequence->task->prompt_count;
        *changed |= waits != sequence->awaits_image;
        sequence->awaits_image = waits;
    }
    return NULL;
}
