/* PNG, through libpng, which reports errors by a long jump. */
#include <png.h>
#include <string.h>

#include "engine/image/formats.h"

static void on_error(png_structp png, png_const_charp message)
{
    moe_fail(png_get_error_ptr(png), MOE_E_INVALID, "%s", message);
    png_longjmp(png, 1);
}

static void on_warning(png_structp png, png_const_charp message)
{
    (void)png, (void)message;
}

static void supply(png_structp png, png_bytep out, size_t size)
{
    moe_str *rest = png_get_io_ptr(png);
    if (size > rest->size)
        png_error(png, "it is cut short");
    memcpy(out, rest->data, size);
    *rest = (moe_str){rest->data + size, rest->size - size};
}

static void describe(png_structp png, png_infop info, moe_image_header *header)
{
    png_uint_32 size;
    png_bytep exif;
    header->width = (int)png_get_image_width(png, info);
    header->height = (int)png_get_image_height(png, info);
    if (png_get_eXIf_1(png, info, &size, &exif))
        header->orientation = moe_exif_orientation(exif, size);
}

static void read_rows(png_structp png, png_infop info, uint8_t *pixels)
{
    const size_t stride = (size_t)4 * png_get_image_width(png, info);
    png_set_expand(png);
    png_set_strip_16(png);
    png_set_gray_to_rgb(png);
    png_set_add_alpha(png, 255, PNG_FILLER_AFTER);
    const int passes = png_set_interlace_handling(png);
    png_read_update_info(png, info);
    for (int pass = 0; pass < passes; pass++)
        for (size_t row = 0; row < png_get_image_height(png, info); row++)
            png_read_row(png, pixels ? pixels + row * stride : NULL, NULL);
}

static int read_guarded(png_structp png, png_infop info, moe_str *rest, moe_image_header *header,
                        uint8_t *pixels)
{
    if (setjmp(png_jmpbuf(png)))
        return -1;
    png_set_read_fn(png, rest, supply);
    /* Compressed texts and profiles could take any time to expand. */
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_set_user_limits(png, PNG_UINT_31_MAX, PNG_UINT_31_MAX);
    png_read_info(png, info);
    if (header)
        describe(png, info, header);
    else
        read_rows(png, info, pixels);
    return 0;
}

static int read_file(moe_str file, moe_image_header *header, uint8_t *pixels, moe_error *err)
{
    png_structp png = png_create_read_struct(PNG_LIBPNG_VER_STRING, err, on_error, on_warning);
    png_infop info = png_create_info_struct(png);
    const int status = info ? read_guarded(png, info, &file, header, pixels) : moe_fail_memory(err);
    png_destroy_read_struct(&png, &info, NULL);
    return status;
}

const moe_image_format moe_png = {"PNG", read_file};
