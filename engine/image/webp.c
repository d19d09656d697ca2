/* WebP, through libwebp. Of an animation, the first frame. */
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "engine/image/formats.h"

static void describe(const WebPDemuxer *parts, moe_image_header *header)
{
    header->width = (int)WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH);
    header->height = (int)WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(parts, "EXIF", 1, &exif))
        header->orientation = moe_exif_orientation(exif.chunk.bytes, exif.chunk.size);
}

/* The demuxer has seen to it that the frame lies on the canvas. */
static VP8StatusCode decode_frame(const WebPDemuxer *parts, uint8_t *pixels)
{
    WebPIterator frame;
    if (!WebPDemuxGetFrame(parts, 1, &frame))
        return VP8_STATUS_NOT_ENOUGH_DATA;
    const size_t stride = (size_t)4 * WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH);
    const size_t size = stride * WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT);
    const size_t start = frame.y_offset * stride + (size_t)4 * frame.x_offset;
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return VP8_STATUS_INVALID_PARAM;
    config.output.colorspace = MODE_RGBA;
    if (pixels) {
        memset(pixels, 0, size);
        config.output.is_external_memory = 1;
        config.output.u.RGBA = (WebPRGBABuffer){pixels + start, (int)stride, size - start};
    } else {
        config.options.use_scaling = 1;
        config.options.scaled_width = config.options.scaled_height = 1;
    }
    const VP8StatusCode status = WebPDecode(frame.fragment.bytes, frame.fragment.size, &config);
    WebPFreeDecBuffer(&config.output);
    return status;
}

static int read_file(moe_str file, moe_image_header *header, uint8_t *pixels, moe_error *err)
{
    WebPDemuxer *parts = WebPDemux(&(WebPData){(const uint8_t *)file.data, file.size});
    if (!parts)
        return moe_fail(err, MOE_E_INVALID, "it is cut short, or its chunks are invalid");
    VP8StatusCode status = VP8_STATUS_OK;
    if (header)
        describe(parts, header);
    else
        status = decode_frame(parts, pixels);
    WebPDemuxDelete(parts);
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return moe_fail_memory(err);
    return status ? moe_fail(err, MOE_E_INVALID, "its pixels cannot be decoded") : 0;
}

const moe_image_format moe_webp = {"WebP", read_file};
