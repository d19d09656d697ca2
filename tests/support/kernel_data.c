#include "tests/support/kernel_data.h"

#include <math.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

#include "engine/base/numbers.h"
#include "engine/check/seeded.h"
#include "kernels/blocks.h"
#include "tests/support/random.h"

static uint64_t state;
static struct {
    void *start;
    size_t mapped; /* or 0 */
} blocks[4096];
static size_t block_count;

void data_seed(uint64_t seed)
{
    state = seed;
}

int data_int(int low, int high)
{
    return low + (int)(random_bits(&state) % (uint32_t)(high - low + 1));
}

float data_float(float low, float high)
{
    return low + (high - low) * (float)(random_bits(&state) >> 8) * 0x1p-24f;
}

static void remember(void *start, size_t mapped)
{
    if (block_count == MOE_COUNT(blocks))
        abort();
    blocks[block_count].start = start;
    blocks[block_count++].mapped = mapped;
}

void *data_bytes(size_t size)
{
    void *block;
    if (posix_memalign(&block, 64, size))
        abort();
    remember(block, 0);
    return memset(block, 0xff, size);
}

/* As at the end of a mapped file. This stops what ASan misses: masked loads, and emulated code. */
static uint8_t *bytes_before_a_fault(size_t size)
{
    const size_t page = (size_t)sysconf(_SC_PAGESIZE), usable = (size + page - 1) / page * page;
    uint8_t *start = mmap(NULL, usable + page, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED || mprotect(start, usable, PROT_READ | PROT_WRITE))
        abort();
    remember(start, usable + page);
    return memset(start + usable - size, 0xff, size);
}

float *data_floats(size_t count, float low, float high)
{
    float *floats = data_bytes(count * sizeof(float));
    for (size_t i = 0; i < count; i++)
        floats[i] = data_float(low, high);
    return floats;
}

void *data_copy(const void *from, size_t size)
{
    return memcpy(data_bytes(size), from, size);
}

void data_release(void)
{
    for (; block_count; block_count--) {
        if (blocks[block_count - 1].mapped)
            munmap(blocks[block_count - 1].start, blocks[block_count - 1].mapped);
        else
            free(blocks[block_count - 1].start);
    }
}

/* Now and then a coded block has large integers of one sign, which give the largest sums. */
static void fill_with_largest(moe_type type, uint8_t *block)
{
    static const struct {
        int first, count, byte;
    } spans[MOE_WEIGHT_TYPES][3] = {
        [MOE_Q5_0] = {{2, 20, 0xff}},
        [MOE_Q5_1] = {{4, 20, 0xff}},
        [MOE_IQ4_NL] = {{2, 16, 0}},
        [MOE_IQ4_XS] = {{8, 128, 0}},
        [MOE_MXFP4] = {{1, 16, 0x77}},
        [MOE_E2M1] = {{0, 16, 0x77}},
        [MOE_IQ2_S] = {{2, 32, 0xff}, {34, 32, 0}, {66, 8, 0xff}},
        [MOE_IQ3_S] = {{2, 72, 0xff}, {74, 32, 0}},
        [MOE_IQ3_XXS] = {{2, 64, 0xff}, {66, 32, 0}},
    };
    const bool now = data_int(0, 7) == 0;
    for (int i = 0; now && i < 3; i++)
        memset(block + spans[type][i].first, spans[type][i].byte, spans[type][i].count);
}

static void fill_block(moe_type type, uint8_t *block)
{
    const int size = moe_types[type].block_bytes;
    if (type == MOE_E4M3) {
        *block = (uint8_t)random_bits(&state);
        return;
    }
    if (moe_is_coded(type)) {
        moe_seeded_row(&(moe_seed){random_bits(&state)}, type, block, moe_types[type].block_values,
                       0.1f);
        fill_with_largest(type, block);
        return;
    }
    if (moe_types[type].block_values == 1) {
        const float value = data_float(-0.2f, 0.2f);
        moe_encode_row(type, block, &value, 1);
        return;
    }
    /* Now and then all bits are set, which gives the largest sums. */
    const int saturated = data_int(0, 15) == 0;
    for (int i = 0; i < size; i++)
        block[i] = saturated ? 0xff : (uint8_t)random_bits(&state);

    moe_half *scales = (moe_half *)(type == MOE_Q6_K ? block + size - 2 : block);
    const float limit = type == MOE_Q4_0 ? 0.03f : type == MOE_Q8_0 ? 2e-3f : 1e-4f;
    scales[0] = moe_half_from_float(data_float(-limit, limit));
    if (type == MOE_Q4_K || type == MOE_Q5_K)
        scales[1] = moe_half_from_float(data_float(-8 * limit, 8 * limit));
}

moe_matrix data_matrix(moe_type type, int rows, int cols, int ragged)
{
    static unsigned made;
    const size_t row_bytes = moe_row_bytes(type, cols);
    const size_t stride = row_bytes + (ragged ? data_int(1, 9) : 0);
    const size_t size = (rows - 1) * stride + row_bytes;
    uint8_t *data = made++ % 2 ? bytes_before_a_fault(size) : (uint8_t *)data_bytes(1 + size) + 1;
    for (int row = 0; row < rows; row++)
        for (size_t at = 0; at < row_bytes; at += moe_types[type].block_bytes)
            fill_block(type, data + row * stride + at);

    moe_matrix matrix = {type, rows, cols, data, stride, .scale = 1};
    moe_shape_plane(&matrix, ragged ? (int)(made % MOE_PLANE_VARIETIES) : 0);
    if (matrix.scale_stride) {
        uint8_t *plane = bytes_before_a_fault(moe_scale_bytes(&matrix));
        moe_seeded_plane(&(moe_seed){random_bits(&state)}, &matrix, plane, 0.1f);
        matrix.scales = plane;
    }
    return matrix;
}

float data_error(const float *found, const float *expected, size_t count)
{
    float error = 0, size = 1e-20f;
    for (size_t i = 0; i < count; i++) {
        if (!isfinite(found[i]) || !isfinite(expected[i]))
            return INFINITY;
        error = fmaxf(error, fabsf(found[i] - expected[i]));
        size = fmaxf(size, fabsf(expected[i]));
    }
    return error / size;
}
