#include "engine/api/album.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define MAX_IMAGES 1024
/* Over the images of a request that have not been checked before. */
#define MAX_NEW_PIXELS (1 << 30)

void moe_album_free(moe_album *album)
{
    for (int i = 0; i < album->count; i++)
        moe_picture_release(album->entries[i].picture);
    free(album->entries);
    free(album->shown);
    free(album->spans);
}

static bool has_room(moe_album *album, moe_field field)
{
    if (album->count == MAX_IMAGES)
        moe_refuse(field, "a request may have at most %d images", MAX_IMAGES);
    if (!album->entries)
        album->entries = moe_field_allocate(field, MAX_IMAGES, sizeof(*album->entries));
    return !moe_field_failed(field);
}

void moe_album_add(moe_field field, moe_picture *picture, moe_buf *content)
{
    moe_album *album = field.album;
    if (!has_room(album, field)) {
        moe_picture_release(picture);
        return;
    }
    moe_album_entry *entry = &album->entries[album->count];
    entry->picture = picture;
    if (!album->count)
        snprintf(album->mark, sizeof(album->mark), "<%016" PRIx64 ":",
                 moe_digest_number(&picture->name));
    moe_write_path(&field, entry->field, sizeof(entry->field));
    moe_buf_printf(content, "%s%d" MOE_IMAGE_MARK_END, album->mark, album->count++);
}

/* Marks */

typedef struct found_mark {
    size_t start, end;
    int entry;
} found_mark;

/* The text goes on to a NUL. Without a mark, both ends are `to`. */
static found_mark find_mark(const moe_album *album, const char *text, size_t from, size_t to)
{
    const size_t size = strlen(album->mark), tail = strlen(MOE_IMAGE_MARK_END);
    for (const char *at; (at = memmem(text + from, to - from, album->mark, size));) {
        char *rest;
        const long entry = strtol(at + size, &rest, 10);
        const size_t end = (size_t)(rest - text) + tail;
        if (entry >= 0 && entry < album->count && end <= to &&
            !memcmp(rest, MOE_IMAGE_MARK_END, tail))
            return (found_mark){(size_t)(at - text), end, (int)entry};
        from = (size_t)(at - text) + size;
    }
    return (found_mark){to, to, -1};
}

static void end_span(moe_prompt *out, int origin, unsigned match)
{
    moe_rendered *rendered = &out->rendered;
    const size_t count = rendered->span_count, end = rendered->text.size;
    if (end == (count ? rendered->spans[count - 1].end : 0))
        return;
    rendered->spans[count] = (moe_span){end, origin};
    out->stretches[rendered->span_count++] = (moe_stretch){end, match};
}

static void copy_span(moe_album *album, moe_prompt *out, const moe_prompt *in, size_t span,
                      bool numbered, moe_field blame)
{
    const moe_rendered *from = &in->rendered;
    const int origin = from->spans[span].origin;
    moe_buf *text = &out->rendered.text;
    for (size_t at = span ? from->spans[span - 1].end : 0; at < from->spans[span].end;) {
        const found_mark mark = find_mark(album, from->text.data, at, from->spans[span].end);
        moe_buf_add(text, from->text.data + at, mark.start - at);
        end_span(out, origin, in->stretches[span].match);
        at = mark.end;
        if (mark.entry < 0)
            return;
        if (album->shown_count == MAX_IMAGES) {
            moe_refuse(blame, "the template shows more than %d images", MAX_IMAGES);
            return;
        }
        album->shown[album->shown_count++] = mark.entry;
        if (numbered)
            moe_buf_printf(text, "Picture %d: ", album->shown_count);
        moe_buf_puts(text, MOE_IMAGE_START MOE_IMAGE_PAD MOE_IMAGE_END);
        end_span(out, origin, MOE_MATCH_ALL);
    }
}

void moe_album_unmark(moe_album *album, moe_prompt *prompt, bool numbered, moe_field blame)
{
    if (!album->count)
        return;
    const size_t room = prompt->rendered.span_count + (size_t)2 * MAX_IMAGES + 1;
    moe_prompt out = *prompt;
    out.rendered = (moe_rendered){.spans = moe_field_allocate(blame, room, sizeof(moe_span))};
    out.stretches = moe_field_allocate(blame, room, sizeof(moe_stretch));
    album->shown = moe_field_allocate(blame, MAX_IMAGES, sizeof(*album->shown));
    for (size_t i = 0; i < prompt->rendered.span_count && !moe_field_failed(blame); i++)
        copy_span(album, &out, prompt, i, numbered, blame);
    if (out.rendered.text.failed)
        moe_field_fail_memory(blame);
    prompt->sources = NULL;
    moe_prompt_free(prompt);
    *prompt = out;
}

/* Tokens */

size_t moe_album_tokens(const moe_album *album)
{
    size_t count = 0;
    for (int i = 0; i < album->shown_count; i++)
        count += (size_t)moe_picture_tokens(moe_album_picture(album, i)) - 1;
    return count;
}

static void limit_pixels(const moe_album *album, moe_field blame)
{
    int64_t pixels = 0;
    for (int i = 0; i < album->count; i++) {
        const moe_picture *picture = album->entries[i].picture;
        if (!moe_picture_is_known(album->gallery, picture))
            pixels += (int64_t)picture->header.width * picture->header.height;
    }
    if (pixels > MAX_NEW_PIXELS)
        moe_refuse(blame, "the images have %" PRId64 " pixels together, but may have at most %d",
                   pixels, MAX_NEW_PIXELS);
}

int moe_album_next_check(moe_album *album)
{
    for (; album->checked < album->count; album->checked++) {
        const moe_picture *picture = album->entries[album->checked].picture;
        if (!moe_picture_is_known(album->gallery, picture))
            return picture->header.width * picture->header.height;
    }
    return 0;
}

int moe_album_check(moe_album *album, moe_error *err)
{
    const moe_album_entry *entry = &album->entries[album->checked++];
    moe_error cause;
    if (!moe_picture_check(album->gallery, entry->picture, &cause))
        return 0;
    if (cause.kind == MOE_E_INVALID)
        return moe_fail_field(err, entry->field, "%s", cause.message);
    *err = cause;
    return -1;
}

void moe_album_expand(moe_album *album, int32_t pad, moe_tokens *tokens, moe_mark *marks,
                      int mark_count, moe_field blame)
{
    if (!album->shown_count || moe_field_failed(blame))
        return;
    int pads = 0;
    for (size_t i = 0; i < tokens->count; i++)
        pads += tokens->ids[i] == pad;
    if (pads != album->shown_count)
        moe_refuse(blame, "the template writes " MOE_IMAGE_PAD " where there is no image");
    limit_pixels(album, blame);
    const size_t count = tokens->count + moe_album_tokens(album);
    int32_t *ids = moe_field_allocate(blame, count, sizeof(*ids));
    album->spans = moe_field_allocate(blame, (size_t)pads, sizeof(*album->spans));
    if (moe_field_failed(blame)) {
        free(ids);
        return;
    }

    int at = 0, shown = 0, mark = 0;
    for (int i = 0; i < (int)tokens->count; i++) {
        while (mark < mark_count && marks[mark].at <= i)
            marks[mark++].at = at;
        if (tokens->ids[i] != pad) {
            ids[at++] = tokens->ids[i];
            continue;
        }
        const moe_picture *picture = moe_album_picture(album, shown);
        album->spans[shown++] = (moe_image_span){at, picture->grid.rows, picture->grid.cols, NULL};
        moe_picture_spell(picture, ids + at);
        at += moe_picture_tokens(picture);
    }
    free(tokens->ids);
    *tokens = (moe_tokens){.ids = ids, .count = count, .capacity = count};
}
