/* JPEG, through libjpeg-turbo, which reports errors by a long jump. */
#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

#include "engine/base/numbers.h"
#include "engine/image/formats.h"

/* Encoders write about ten. Each costs a pass over the image, however few bytes it has. */
#define MOST_SCANS 32

typedef struct reader {
    struct jpeg_decompress_struct jpeg; /* must be first */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    moe_error *err;
    int orientation;
} reader;

static void on_error(j_common_ptr jpeg)
{
    reader *in = (reader *)jpeg;
    char text[JMSG_LENGTH_MAX];
    jpeg->err->format_message(jpeg, text);
    if (jpeg->err->msg_code == JERR_OUT_OF_MEMORY)
        moe_fail_memory(in->err);
    else
        moe_fail(in->err, MOE_E_INVALID, "%s", text);
    longjmp(in->escape, 1);
}

/* The library would go on with grey. Other warnings, such as of stray bytes, lose no pixel. */
static void on_message(j_common_ptr jpeg, int level)
{
    const int code = jpeg->err->msg_code;
    const bool lacks_scans = code == JWRN_JPEG_EOF && !((reader *)jpeg)->jpeg.output_scanline &&
                             ((reader *)jpeg)->jpeg.progressive_mode;
    if (level < 0 && (code == JWRN_HIT_MARKER || code == JWRN_HUFF_BAD_CODE ||
                      code == JWRN_MUST_RESYNC || lacks_scans))
        on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg)
{
    reader *in = (reader *)jpeg;
    if (in->jpeg.input_scan_number <= MOST_SCANS)
        return;
    moe_fail(in->err, MOE_E_INVALID, "it has over %d scans", MOST_SCANS);
    longjmp(in->escape, 1);
}

/*
 * Reads an APP1 segment where it lies. The library would copy each to the end of a list, in time
 * that grows with the square of their number.
 */
static boolean on_exif(j_decompress_ptr jpeg)
{
    reader *in = (reader *)jpeg;
    const uint8_t *segment = jpeg->src->next_input_byte;
    const size_t left = jpeg->src->bytes_in_buffer;
    const size_t stated = left < 2 ? 0 : (size_t)segment[0] << 8 | segment[1];
    const size_t size = moe_least_size(moe_most_size(stated, 2), left);
    if (size > 2 && in->orientation == 1)
        in->orientation = moe_exif_orientation(segment + 2, size - 2);
    jpeg->src->skip_input_data(jpeg, (long)size);
    return TRUE;
}

/* Such files store how little ink there is. */
static void inks_to_light(uint8_t *row, size_t width)
{
    for (uint8_t *pixel = row; pixel < row + 4 * width; pixel += 4) {
        for (int i = 0; i < 3; i++)
            pixel[i] = (uint8_t)((pixel[i] * pixel[3] + 127) / 255);
        pixel[3] = 255;
    }
}

static void read_rows(struct jpeg_decompress_struct *jpeg, uint8_t *pixels)
{
    const bool inks = jpeg->out_color_space == JCS_CMYK;
    if (!inks)
        jpeg->out_color_space = JCS_EXT_RGBA;
    if (!pixels) /* all is still read, but little is computed */
        jpeg->scale_denom = 8;
    jpeg_start_decompress(jpeg);

    const size_t stride = (size_t)4 * jpeg->output_width;
    JSAMPROW spare = jpeg->mem->alloc_large((j_common_ptr)jpeg, JPOOL_IMAGE, stride);
    while (jpeg->output_scanline < jpeg->output_height) {
        JSAMPROW row = pixels ? pixels + jpeg->output_scanline * stride : spare;
        jpeg_read_scanlines(jpeg, &row, 1);
        if (inks)
            inks_to_light(row, jpeg->output_width);
    }
}

static int read_guarded(reader *in, moe_str file, moe_image_header *header, uint8_t *pixels)
{
    if (setjmp(in->escape))
        return -1;
    jpeg_create_decompress(&in->jpeg);
    in->jpeg.progress = &in->progress;
    jpeg_mem_src(&in->jpeg, (const unsigned char *)file.data, file.size);
    jpeg_set_marker_processor(&in->jpeg, JPEG_APP0 + 1, on_exif);
    jpeg_read_header(&in->jpeg, TRUE);
    if (header)
        *header = (moe_image_header){(int)in->jpeg.image_width, (int)in->jpeg.image_height,
                                     in->orientation};
    else
        read_rows(&in->jpeg, pixels);
    return 0;
}

static int read_file(moe_str file, moe_image_header *header, uint8_t *pixels, moe_error *err)
{
    reader in = {.progress.progress_monitor = on_progress, .err = err, .orientation = 1};
    in.jpeg.err = jpeg_std_error(&in.errors);
    in.errors.error_exit = on_error;
    in.errors.emit_message = on_message;
    const int status = read_guarded(&in, file, header, pixels);
    jpeg_destroy_decompress(&in.jpeg);
    return status;
}

const moe_image_format moe_jpeg = {"JPEG", read_file};
