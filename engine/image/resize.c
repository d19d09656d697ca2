#include "engine/image/resize.h"

#include <math.h>
#include <stdlib.h>

#define WEIGHT_BITS 22

int moe_fit_image(const moe_sizing *sizing, const moe_image_header *header, moe_image_grid *grid,
                  moe_error *err)
{
    const bool turned = moe_is_turned(header);
    const double width = turned ? header->height : header->width;
    const double height = turned ? header->width : header->height, side = sizing->side;
    if (fmax(width, height) > MOE_MAX_ASPECT * fmin(width, height))
        return moe_fail(err, MOE_E_INVALID,
                        "the image has %.0f x %.0f pixels, but one side may be at most %d times "
                        "the other",
                        width, height, MOE_MAX_ASPECT);

    const double most = sizing->most_tokens * side * side, least = fmin(sizing->least_pixels, most);
    double rows = rint(height / side), cols = rint(width / side);
    if (rows * cols > sizing->most_tokens) {
        const double shrink = sqrt(height * width / most);
        rows = fmax(1, floor(height / shrink / side));
        cols = fmax(1, floor(width / shrink / side));
    } else if (rows * cols * side * side < least) {
        const double stretch = sqrt(least / (height * width));
        rows = ceil(height * stretch / side);
        cols = ceil(width * stretch / side);
    }
    *grid = (moe_image_grid){(int)rows, (int)cols};
    /* Rounding up can pass a small budget. */
    while (grid->rows * grid->cols > sizing->most_tokens)
        --*(grid->rows > grid->cols ? &grid->rows : &grid->cols);
    return 0;
}

/* For each output along one side: its first input, how many it has, and their weights. */
typedef struct filter {
    int32_t *entries;
    size_t stride;
} filter;

static double cubic(double x)
{
    x = fabs(x);
    return x < 1 ? (1.5 * x - 2.5) * x * x + 1 : x < 2 ? (((x - 5) * x + 8) * x - 4) * -0.5 : 0;
}

static filter make_filter(int inputs, int outputs)
{
    const double step = (double)inputs / outputs, widening = fmax(step, 1), reach = 2 * widening;
    const size_t stride = 2 * (size_t)ceil(reach) + 3;
    const filter made = {calloc(outputs, stride * sizeof(int32_t)), stride};
    for (int i = 0; made.entries && i < outputs; i++) {
        int32_t *entry = made.entries + i * stride;
        const double centre = (i + 0.5) * step;
        const int first = (int)fmax(centre - reach + 0.5, 0);
        const int count = (int)fmin(centre + reach + 0.5, inputs) - first;
        double total = 0;
        for (int j = 0; j < count; j++)
            total += cubic((first + j - centre + 0.5) * (1 / widening));
        entry[0] = first;
        entry[1] = count;
        for (int j = 0; j < count; j++)
            entry[2 + j] = (int32_t)round(cubic((first + j - centre + 0.5) * (1 / widening)) /
                                          total * (1 << WEIGHT_BITS));
    }
    return made;
}

/* One pixel, from inputs that are `step` bytes apart. */
static inline void blend(uint8_t *out, const uint8_t *in, ptrdiff_t step, const int32_t *entry)
{
    int32_t sums[3] = {0, 0, 0};
    for (int j = 0; j < entry[1]; j++)
        for (int c = 0; c < 3; c++)
            sums[c] += in[(entry[0] + j) * step + c] * entry[2 + j];
    for (int c = 0; c < 3; c++) {
        const int32_t value = (sums[c] + (1 << (WEIGHT_BITS - 1))) >> WEIGHT_BITS;
        out[c] = (uint8_t)(value < 0 ? 0 : value > 255 ? 255 : value);
    }
}

/* The image as it is shown. */
typedef struct view {
    const uint8_t *corner;
    ptrdiff_t right, down;
    int width, height;
} view;

static view upright(const uint8_t *pixels, const moe_image_header *header)
{
    const int turn = header->orientation;
    ptrdiff_t along = 4, across = (ptrdiff_t)4 * header->width;
    if (turn == 2 || turn == 3 || turn == 7 || turn == 8) {
        pixels += (header->width - 1) * along;
        along = -along;
    }
    if (turn == 3 || turn == 4 || turn == 6 || turn == 7) {
        pixels += (header->height - 1) * across;
        across = -across;
    }
    return moe_is_turned(header) ? (view){pixels, across, along, header->height, header->width}
                                 : (view){pixels, along, across, header->width, header->height};
}

uint8_t *moe_resize_image(const uint8_t *pixels, const moe_image_header *header, int width,
                          int height)
{
    const view in = upright(pixels, header);
    const filter sideways = make_filter(in.width, width), downward = make_filter(in.height, height);
    const ptrdiff_t row = (ptrdiff_t)3 * width;
    uint8_t *narrowed = calloc(in.height, row);
    uint8_t *out = sideways.entries && downward.entries && narrowed ? calloc(height, row) : NULL;
    for (int y = 0; out && y < in.height; y++)
        for (int x = 0; x < width; x++)
            blend(narrowed + y * row + 3 * x, in.corner + y * in.down, in.right,
                  sideways.entries + x * sideways.stride);
    for (int y = 0; out && y < height; y++)
        for (int x = 0; x < width; x++)
            blend(out + y * row + 3 * x, narrowed + 3 * x, row,
                  downward.entries + y * downward.stride);
    free(narrowed);
    free(sideways.entries);
    free(downward.entries);
    return out;
}
