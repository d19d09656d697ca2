/*
 * The images of a request. Templates see each as a mark in its message's text, so any template
 * serves, and images may stand in any message. The marks then give way to the model's own tokens.
 */
#ifndef MOE_API_ALBUM_H
#define MOE_API_ALBUM_H

#include "engine/api/fields.h"
#include "engine/chat/prompt.h"
#include "engine/image/picture.h"
#include "engine/run/task.h"

#define MOE_IMAGE_START "<|vision_start|>"
#define MOE_IMAGE_PAD "<|image_pad|>"
#define MOE_IMAGE_END "<|vision_end|>"

#define MOE_IMAGE_MARK_END "|image>"

typedef struct moe_album_entry {
    moe_picture *picture;
    char field[sizeof(((moe_error *)0)->field)];
} moe_album_entry;

/* The first two are given, and the rest starts zeroed. */
typedef struct moe_album {
    moe_gallery *gallery; /* NULL if the model sees nothing */
    moe_str group;

    char mark[32]; /* how each begins: in no text by chance, and the same in the next turn */
    moe_album_entry *entries;
    int count, checked;

    /* Those that the template has written, in the prompt's order. */
    int *shown;
    moe_image_span *spans;
    int shown_count;
} moe_album;

void moe_album_free(moe_album *album);

/* As in exchange.h. */
int moe_album_next_check(moe_album *album);
int moe_album_check(moe_album *album, moe_error *err);

/* Errors go to the field, in all of these. */

/* Hands a picture over to the field's album, and appends its mark. */
void moe_album_add(moe_field field, moe_picture *picture, moe_buf *content);

/* Replaces each mark with the three tokens above. `numbered` puts "Picture 1: " before them. */
void moe_album_unmark(moe_album *album, moe_prompt *prompt, bool numbered, moe_field blame);

/* How many more tokens the prompt has than that text. */
size_t moe_album_tokens(const moe_album *album);

/* Gives each image all its tokens in place of its pad. */
void moe_album_expand(moe_album *album, int32_t pad, moe_tokens *tokens, moe_mark *marks,
                      int mark_count, moe_field blame);

static inline moe_picture *moe_album_picture(const moe_album *album, int shown)
{
    return album->entries[album->shown[shown]].picture;
}

#endif
