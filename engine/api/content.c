#include "engine/api/content.h"

#include "engine/api/album.h"
#include "engine/api/image_parts.h"
#include "engine/base/numbers.h"

#define NOTE_END " was left out here: this model reads only text.]"
#define SEEING_NOTE_END \
    " was left out here: this model reads only text, and PNG, JPEG or WebP data.]"

void moe_append_text(moe_buf *content, const char *separator, moe_str text)
{
    const moe_str before = moe_buf_str(content);
    const bool after_note = moe_str_ends(before, NOTE_END) || moe_str_ends(before, SEEING_NOTE_END);
    if (before.size && text.size && !moe_str_ends(before, MOE_IMAGE_MARK_END))
        moe_buf_puts(content, after_note ? "\n\n" : separator);
    moe_buf_add(content, text.data, text.size);
}

typedef struct media_kind {
    const char *word, *name;
    enum {
        NO_IMAGE,
        MAYBE_IMAGE,
        IMAGE
    } holds;
} media_kind;

static const media_kind unknown_kind = {NULL, "An attachment", NO_IMAGE};

/* The dialects' names vary around these words: image, image_url, input_image and so on. */
static const media_kind *find_media_kind(moe_str type)
{
    static const media_kind kinds[] = {
        {"image", "An image", IMAGE},       {"screenshot", "An image", IMAGE},
        {"audio", "A recording", NO_IMAGE}, {"video", "A video", NO_IMAGE},
        {"file", "A file", MAYBE_IMAGE},    {"document", "A file", NO_IMAGE},
    };
    for (int i = 0; i < MOE_COUNT(kinds); i++) {
        if (moe_str_holds(type, kinds[i].word))
            return &kinds[i];
    }
    return NULL;
}

static void read_media(moe_field part, const media_kind *kind, moe_buf *content)
{
    const bool sees = part.album && part.album->gallery;
    /* An agent could not mend a result in its history, so that is not refused for its kind. */
    const bool optional = kind->holds == MAYBE_IMAGE || part.in_result;
    if (sees && kind->holds != NO_IMAGE && moe_read_image(part, optional, content))
        return;
    moe_buf_printf(content, "%s[%s%s", content->size ? "\n\n" : "", kind->name,
                   sees ? SEEING_NOTE_END : NOTE_END);
}

void moe_read_part(moe_field part, const char *separator, moe_buf *content)
{
    if (!json_is_object(part.value)) {
        if (part.value && !moe_json_is_text(part.value))
            moe_refuse(part, "must be a string or an object");
        moe_append_text(content, separator, moe_read_text(part));
        return;
    }
    const moe_str type = moe_read_text(moe_member(&part, "type"));
    const media_kind *kind = find_media_kind(type);
    const moe_field text = moe_either_member(&part, "text", "refusal");
    /* Text under a misspelt key would be lost. */
    if ((!type.data || moe_str_ends(type, "text")) && !json_object_get(part.value, text.key))
        moe_required(text);
    /* Some clients write every kind of part with all members. */
    const bool is_media = kind && !json_string_length(text.value);
    if (!is_media && (text.value || json_object_get(part.value, "text")))
        moe_append_text(content, separator, moe_read_text(text));
    else
        read_media(part, kind ? kind : &unknown_kind, content);
}

void moe_read_content(moe_field field, const char *separator, moe_buf *content)
{
    if (json_is_array(field.value)) {
        const size_t count = moe_read_array(field, MOE_MAX_PARTS);
        for (size_t i = 0; i < count; i++)
            moe_read_part(moe_element(&field, i), separator, content);
    } else if (json_is_object(field.value) || moe_json_is_text(field.value)) {
        moe_read_part(field, separator, content);
    } else if (field.value) {
        moe_refuse(field, "must be a string, an array of parts, or null");
    }
}

static bool is_part(const json_t *value)
{
    const moe_str name = moe_peek_text(json_object_get(value, "type"));
    return find_media_kind(name) ||
           (moe_str_ends(name, "text") && moe_json_is_text(json_object_get(value, "text")));
}

bool moe_is_content(const json_t *value)
{
    bool has_parts = is_part(value), all_text = json_is_array(value);
    for (size_t i = 0; i < json_array_size(value); i++) {
        const json_t *element = json_array_get(value, i);
        has_parts |= is_part(element);
        all_text &= moe_json_is_text(element);
    }
    return !value || moe_json_is_text(value) || has_parts || all_text;
}

void moe_read_result(moe_field field, const char *separator, moe_buf *content)
{
    field.in_result = true;
    if (moe_is_content(field.value)) {
        moe_read_content(field, separator, content);
        return;
    }
    moe_buf_puts(content, content->size ? separator : "");
    moe_json_write(content, field.value);
}
