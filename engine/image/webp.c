/* WebP, through libwebp. Of an animation, the first frame. */
#include <string.h>
#include <webp/decode.h>
#include <webp/demux.h>

#include "engine/image/formats.h"

static WebPDemuxer *take_apart(moe_str file, moe_error *err)
{
    WebPDemuxer *parts = WebPDemux(&(WebPData){(const uint8_t *)file.data, file.size});
    if (!parts)
        moe_fail(err, MOE_E_INVALID, "it is cut short, or its chunks are invalid");
    return parts;
}

static int inspect(moe_str file, moe_image_header *header, moe_error *err)
{
    WebPDemuxer *parts = take_apart(file, err);
    if (!parts)
        return -1;
    header->width = (int)WebPDemuxGetI(parts, WEBP_FF_CANVAS_WIDTH);
    header->height = (int)WebPDemuxGetI(parts, WEBP_FF_CANVAS_HEIGHT);
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(parts, "EXIF", 1, &exif))
        header->orientation = moe_exif_orientation(exif.chunk.bytes, exif.chunk.size);
    WebPDemuxDelete(parts);
    return 0;
}

/* The demuxer has seen to it that the frame lies on the canvas. */
static VP8StatusCode decode_frame(const WebPIterator *frame, const moe_image_header *header,
                                  uint8_t *pixels)
{
    const size_t stride = (size_t)4 * header->width, size = stride * header->height;
    const size_t start = frame->y_offset * stride + (size_t)4 * frame->x_offset;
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
    const VP8StatusCode status = WebPDecode(frame->fragment.bytes, frame->fragment.size, &config);
    WebPFreeDecBuffer(&config.output);
    return status;
}

static int decode(moe_str file, const moe_image_header *header, uint8_t *pixels, moe_error *err)
{
    WebPDemuxer *parts = take_apart(file, err);
    if (!parts)
        return -1;
    WebPIterator frame;
    const VP8StatusCode status = WebPDemuxGetFrame(parts, 1, &frame)
                                     ? decode_frame(&frame, header, pixels)
                                     : VP8_STATUS_NOT_ENOUGH_DATA;
    WebPDemuxDelete(parts);
    if (status == VP8_STATUS_OUT_OF_MEMORY)
        return moe_fail_memory(err);
    return status ? moe_fail(err, MOE_E_INVALID, "its pixels cannot be decoded") : 0;
}

const moe_image_format moe_webp = {"WebP", inspect, decode};
