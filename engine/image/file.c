/* Tells a file's format by its first bytes, since clients often name the wrong one. */
#include "engine/image/formats.h"

#include <string.h>

#include "engine/base/numbers.h"

static bool has_at(moe_str file, size_t at, const char *bytes)
{
    return file.size >= at + strlen(bytes) && !memcmp(file.data + at, bytes, strlen(bytes));
}

static const moe_image_format *format_of(moe_str file)
{
    if (has_at(file, 0, "\x89PNG"))
        return &moe_png;
    if (has_at(file, 0, "\xff\xd8\xff"))
        return &moe_jpeg;
    return has_at(file, 0, "RIFF") && has_at(file, 8, "WEBP") ? &moe_webp : NULL;
}

bool moe_is_image_file(moe_str file)
{
    return format_of(file);
}

static const char *foreign_format(moe_str file)
{
    static const struct {
        size_t at;
        const char *bytes, *name;
    } formats[] = {
        {0, "GIF8", "GIF"}, {0, "BM", "BMP"},       {0, "II*", "TIFF"},
        {0, "MM", "TIFF"},  {4, "ftypavi", "AVIF"}, {4, "ftyp", "HEIC"},
        {0, "<svg", "SVG"}, {0, "<?xml", "SVG"},    {0, "%PDF", "PDF"},
    };
    for (int i = 0; i < MOE_COUNT(formats); i++)
        if (has_at(file, formats[i].at, formats[i].bytes))
            return formats[i].name;
    return NULL;
}

static int blame(const moe_image_format *format, moe_error *err)
{
    return err->kind == MOE_E_INVALID ? moe_fail_within(err, "a damaged %s image", format->name)
                                      : -1;
}

int moe_image_inspect(moe_str file, moe_image_header *header, moe_error *err)
{
    const moe_image_format *format = format_of(file);
    const char *foreign = foreign_format(file);
    if (!format)
        return moe_fail(err, MOE_E_INVALID, "%s%s, but only PNG, JPEG and WebP are read",
                        foreign ? "the image is in " : "the data is in no known format",
                        foreign ? foreign : "");
    *header = (moe_image_header){.orientation = 1};
    if (format->read(file, header, NULL, err))
        return blame(format, err);
    if ((int64_t)header->width * header->height > MOE_MAX_IMAGE_PIXELS)
        return moe_fail(err, MOE_E_INVALID,
                        "the image has %d x %d pixels, but may have at most %d in all",
                        header->width, header->height, MOE_MAX_IMAGE_PIXELS);
    return 0;
}

int moe_image_decode(moe_str file, const moe_image_header *header, uint8_t *pixels, moe_error *err)
{
    const moe_image_format *format = format_of(file);
    if (format->read(file, NULL, pixels, err))
        return blame(format, err);
    const size_t size = pixels ? (size_t)4 * header->width * header->height : 0;
    for (size_t at = 0; at < size; at += 4) {
        const int opacity = pixels[at + 3];
        for (int i = 0; opacity < 255 && i < 3; i++)
            pixels[at + i] = (uint8_t)(255 - ((255 - pixels[at + i]) * opacity + 127) / 255);
    }
    return 0;
}

typedef struct tiff {
    const uint8_t *data;
    size_t size;
} tiff;

/* 0 past the end. */
static size_t number_at(tiff in, size_t at, size_t bytes)
{
    size_t value = 0;
    for (size_t i = 0; at + bytes <= in.size && i < bytes; i++)
        value = value << 8 | in.data[at + (in.data[0] == 'M' ? i : bytes - 1 - i)];
    return value;
}

int moe_exif_orientation(const uint8_t *data, size_t size)
{
    enum {
        ORIENTATION = 0x112,
        SHORT = 3,
        ENTRY_BYTES = 12,
    };
    const size_t prefix = size >= 6 && !memcmp(data, "Exif\0", 6) ? 6 : 0;
    const tiff in = {data + prefix, size - prefix};
    if (number_at(in, 2, 2) != 42)
        return 1;
    const size_t table = number_at(in, 4, 4);
    const size_t count = moe_least_size(number_at(in, table, 2), in.size / ENTRY_BYTES);
    for (size_t i = 0; i < count; i++) {
        const size_t entry = table + 2 + i * ENTRY_BYTES;
        const size_t value = number_at(in, entry + 8, number_at(in, entry + 2, 2) == SHORT ? 2 : 4);
        if (number_at(in, entry, 2) == ORIENTATION && value >= 1 && value <= 8)
            return (int)value;
    }
    return 1;
}
