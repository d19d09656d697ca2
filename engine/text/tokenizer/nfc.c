/*
 * utf8proc decomposes and composes. Marks are put in order here, because its own sort is
 * quadratic in the length of a run of them.
 */
#include "engine/text/tokenizer/nfc.h"

#include <string.h>
#include <utf8proc.h>

#define OPTIONS (UTF8PROC_STABLE | UTF8PROC_COMPOSE)
#define LONGEST_DECOMPOSITION 4

/* Joins with nothing, yet utf8proc up to 2.9 swallows it after a Hangul syllable. */
#define HANGUL_O_YAE "\u11A7"

/* Whether a character starts here that NFC leaves alone and never joins to an earlier one. */
static bool is_stable(const char *text)
{
    const uint8_t lead = (uint8_t)text[0];
    const bool before_the_marks = lead < 0x80 || (lead >= 0xC0 && lead < 0xCC);
    const bool ideograph = lead >= 0xE4 && lead <= 0xE9;
    return before_the_marks || ideograph || (lead == 0xE1 && !memcmp(text, HANGUL_O_YAE, 3));
}

static uint8_t class_of(int32_t point)
{
    return (uint8_t)utf8proc_get_property(point)->combining_class;
}

/* A counting sort, which keeps marks of one class in their order. */
static void sort_by_class(int32_t *marks, size_t count, int32_t *spare)
{
    size_t starts[UINT8_MAX + 2] = {0};
    for (size_t i = 0; i < count; i++)
        starts[class_of(marks[i]) + 1]++;
    for (int c = 1; c <= UINT8_MAX; c++)
        starts[c] += starts[c - 1];
    for (size_t i = 0; i < count; i++)
        spare[starts[class_of(marks[i])]++] = marks[i];
    memcpy(marks, spare, count * sizeof(*marks));
}

static void order_marks(int32_t *points, size_t count, int32_t *spare)
{
    size_t start = 0;
    uint8_t previous = 0;
    bool ordered = true;
    for (size_t i = 0; i <= count; i++) {
        const uint8_t class = i < count ? class_of(points[i]) : 0;
        if (class) {
            ordered = ordered && class >= previous;
        } else {
            if (!ordered)
                sort_by_class(points + start, i - start, spare);
            start = i + 1;
            ordered = true;
        }
        previous = class;
    }
}

static int32_t *points_in(const moe_buf *buf)
{
    return (int32_t *)(void *)buf->data;
}

static void normalize(moe_buf *out, moe_str text, moe_buf *scratch)
{
    scratch->size = 0;
    for (size_t at = 0; at < text.size;) {
        if (!moe_buf_reserve(scratch, LONGEST_DECOMPOSITION * sizeof(int32_t)))
            return;
        int32_t point;
        at += (size_t)utf8proc_iterate((const uint8_t *)text.data + at, -1, &point);
        int32_t *end = points_in(scratch) + scratch->size / sizeof(int32_t);
        scratch->size += sizeof(int32_t) * (size_t)utf8proc_decompose_char(
                                               point, end, LONGEST_DECOMPOSITION, OPTIONS, NULL);
    }
    const size_t count = scratch->size / sizeof(int32_t);
    if (!moe_buf_reserve(scratch, scratch->size))
        return;
    int32_t *points = points_in(scratch);
    order_marks(points, count, points + count);
    moe_buf_add(out, points, (size_t)utf8proc_reencode(points, (utf8proc_ssize_t)count, OPTIONS));
}

void moe_nfc(moe_buf *out, moe_str text)
{
    moe_buf scratch = {0};
    size_t copied = 0, last_stable = 0;
    for (size_t at = 0; at < text.size; at++) {
        if (is_stable(text.data + at)) {
            last_stable = at;
        } else if ((uint8_t)text.data[at] >= 0xC0) {
            while (at + 1 < text.size && !is_stable(text.data + at + 1))
                at++;
            moe_buf_add(out, text.data + copied, last_stable - copied);
            copied = at + 1;
            normalize(out, (moe_str){text.data + last_stable, copied - last_stable}, &scratch);
        }
    }
    moe_buf_add(out, text.data + copied, text.size - copied);
    out->failed = out->failed || scratch.failed;
    moe_buf_free(&scratch);
}
