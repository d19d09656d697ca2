/*
 * How each weight type is unpacked; no kernel knows more of a type than this.
 *
 * A row is cut into runs, which unpack to 16 bytes: 16 signed bytes, or 4 floats. A piece is the
 * two runs, RUN_GAP runs apart, that are cheapest to unpack together. A format's constructor starts
 * to read a piece and `unpack` finishes it. Its `Regular` variant is quicker, and needs rows of
 * whole pieces that start at multiples of ALIGNMENT.
 */
#ifndef MOE_KERNELS_CUDA_FORMATS_CUH
#define MOE_KERNELS_CUDA_FORMATS_CUH

#include "kernels/cuda/loads.cuh"

extern "C" {
#include "kernels/coded.h"
#include "kernels/plane.h"
}

/* A quantized weight is scale * byte - min. */
struct weight_piece {
    bytes16 runs[2];
    float scales[2], mins[2];
};

struct quantized_format {
    static constexpr bool QUANTIZED = true;
    static constexpr bool HAS_MINS = false;
    static constexpr bool SCALE_PER_RUN = false; /* else each 32 columns share a scale and a min */
    static constexpr bool MIN_PER_RUN = false;   /* in place of HAS_MINS */
    static constexpr bool HAS_PLANE = false;
    static constexpr int PIECE_VALUES = 32;
    static constexpr int RUN_GAP = 1;
    static constexpr int ALIGNMENT = 2;
};

struct float_format : quantized_format {
    static constexpr bool QUANTIZED = false;
    static constexpr int PIECE_VALUES = 8;
    static constexpr int ALIGNMENT = 16;
};

/* Which run of the row is run `which` of a piece. */
template <typename Format> __device__ inline unsigned run_of(unsigned piece, int which)
{
    return piece + (piece / Format::RUN_GAP + which) * Format::RUN_GAP;
}

/* Values past the row's end unpack as zero. */
template <bool Regular> struct f32_format : float_format {
    aligned_read<Regular> first, second;

    f32_format() = default;
    __device__ f32_format(const uint8_t *row, unsigned piece, int cols)
        : first(row + piece * 32, cols * 4 - piece * 32), second(first.at + 16, first.count - 16)
    {
    }

    __device__ weight_piece unpack() const
    {
        return {{first.get(), second.get()}, {}, {}};
    }
};

template <bool Brain, bool Regular> struct f16_format : float_format {
    aligned_read<Regular> halves;

    f16_format() = default;
    __device__ f16_format(const uint8_t *row, unsigned piece, int cols)
        : halves(row + piece * 16, cols * 2 - piece * 16)
    {
    }

    __device__ weight_piece unpack() const
    {
        const bytes16 pairs = halves.get();
        weight_piece out = {};
#pragma unroll
        for (int i = 0; i < 8; i++) {
            const uint32_t bits = pairs.words[i / 2] >> i % 2 * 16;
            out.runs[i / 4].words[i % 4] =
                Brain ? bits << 16 : __float_as_uint(half_to_float(bits));
        }
        return out;
    }
};

/* Its plane's scale is set by piece_reads. */
template <bool Regular> struct e4m3_format : float_format {
    static constexpr bool HAS_PLANE = true;
    static constexpr int ALIGNMENT = 8;
    uint2 codes;
    float scale;

    e4m3_format() = default;
    __device__ e4m3_format(const uint8_t *row, unsigned piece, int cols) : codes()
    {
        const uint8_t *at = row + piece * 8;
        const bool whole = Regular || ((uintptr_t)at % 8 == 0 && piece * 8 + 8 <= cols);
        if (whole)
            codes = __ldg((const uint2 *)at);
#pragma unroll 1
        for (int i = min(cols - (int)piece * 8, 8) - 1; !whole && i >= 0; i--)
            codes = {codes.x << 8 | __ldg(at + i), __funnelshift_l(codes.x, codes.y, 8)};
    }

    __device__ weight_piece unpack() const
    {
        weight_piece out = {};
#pragma unroll
        for (int i = 0; i < 8; i++)
            out.runs[i / 4].words[i % 4] =
                __float_as_uint(moe_e4m3_value((i < 4 ? codes.x : codes.y) >> i % 4 * 8) * scale);
        return out;
    }
};

template <bool Regular> struct q8_0_format : quantized_format {
    half_read<Regular> scale;
    shifted_read<2> q;

    q8_0_format() = default;
    __device__ q8_0_format(const uint8_t *row, unsigned piece, int)
        : scale((const moe_block_q8_0 *)row + piece), q(scale.at + offsetof(moe_block_q8_0, q))
    {
    }

    __device__ weight_piece unpack() const
    {
        const float both = scale.get();
        return {{q.get(0), q.get(1)}, {both, both}, {}};
    }
};

/* At the top of a byte, flipping its highest bit takes the bias from a value of any width. */
constexpr uint32_t SIGN_BITS = 0x80808080;

template <bool Regular> struct q4_0_format : quantized_format {
    half_read<Regular> scale;
    shifted_read<1> q;

    q4_0_format() = default;
    __device__ q4_0_format(const uint8_t *row, unsigned piece, int)
        : scale((const moe_block_q4_0 *)row + piece), q(scale.at + offsetof(moe_block_q4_0, q))
    {
    }

    __device__ weight_piece unpack() const
    {
        const float both = scale.get() * (1.0f / 16);
        const bytes16 nibbles = q.get();
        weight_piece out = {{}, {both, both}, {}};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            out.runs[0].words[i] = (nibbles.words[i] << 4 & 0xf0f0f0f0) ^ SIGN_BITS;
            out.runs[1].words[i] = (nibbles.words[i] & 0xf0f0f0f0) ^ SIGN_BITS;
        }
        return out;
    }
};

/* Q4_K, which is also the header and the low four bits of Q5_K. */
template <typename Block, bool Regular> struct k_format : quantized_format {
    static constexpr bool HAS_MINS = true;
    static constexpr int RUN_GAP = 2;
    static constexpr int ALIGNMENT = 16;
    unsigned pair; /* of groups, within the block */
    aligned_read<Regular> header, q;

    k_format() = default;
    __device__ k_format(const uint8_t *row, unsigned piece, int)
        : pair(piece / 2 % 4), header(row + piece / 8 * sizeof(Block)),
          q(header.at + offsetof(Block, q) + piece % 8 * 16)
    {
    }

    __device__ weight_piece unpack() const
    {
        const bytes16 fields = header.get(), nibbles = q.get();
        const int shift = pair % 2 * 16;
        const uint32_t s = fields.words[1] >> shift, m = fields.words[2] >> shift;
        const uint32_t late = fields.words[3] >> shift;
        const uint32_t scales = pair < 2 ? s & 0x3f3f : (late & 0x0f0f) | (s >> 2 & 0x3030);
        const uint32_t mins = pair < 2 ? m & 0x3f3f : (late >> 4 & 0x0f0f) | (m >> 2 & 0x3030);

        weight_piece out;
#pragma unroll
        for (int run = 0; run < 2; run++) {
            out.scales[run] = half_to_float(fields.words[0]) * (float)(scales >> run * 8 & 0xff);
            out.mins[run] = half_to_float(fields.words[0] >> 16) * (float)(mins >> run * 8 & 0xff);
#pragma unroll
            for (int i = 0; i < 4; i++)
                out.runs[run].words[i] = nibbles.words[i] >> run * 4 & 0x0f0f0f0f;
        }
        return out;
    }
};

template <bool Regular> struct q5_k_format : k_format<moe_block_q5_k, Regular> {
    using low_bits = k_format<moe_block_q5_k, Regular>;
    aligned_read<Regular> high;

    q5_k_format() = default;
    __device__ q5_k_format(const uint8_t *row, unsigned piece, int cols)
        : low_bits(row, piece, cols),
          high(this->header.at + offsetof(moe_block_q5_k, high) + piece % 2 * 16)
    {
    }

    __device__ weight_piece unpack() const
    {
        weight_piece out = low_bits::unpack();
        const bytes16 fifths = high.get();
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t bits = fifths.words[i] >> this->pair * 2;
            out.runs[0].words[i] |= bits << 4 & 0x10101010;
            out.runs[1].words[i] |= bits << 3 & 0x10101010;
        }
        return out;
    }
};

template <bool Regular> struct q6_k_format : quantized_format {
    static constexpr bool SCALE_PER_RUN = true;
    static constexpr int RUN_GAP = 4;
    unsigned shift;
    int8_t s[2];
    half_read<Regular> scale;
    shifted_read<1, true> low, high;

    q6_k_format() = default;
    __device__ q6_k_format(const uint8_t *row, unsigned piece, int) : shift(piece & 2)
    {
        const moe_block_q6_k *block = (const moe_block_q6_k *)row + piece / 8;
        const unsigned high_vector =
            offsetof(moe_block_q6_k, high) / 16 + piece / 4 % 2 * 2 + piece % 2;
        low = shifted_read<1, true>(block->low, piece % 8);
        high = shifted_read<1, true>(block->low, high_vector);
        scale = half_read<Regular>(&block->scale);
#pragma unroll
        for (int run = 0; run < 2; run++)
            s[run] = __ldg(block->s + run_of<q6_k_format>(piece % 8, 0) + run * RUN_GAP);
    }

    __device__ weight_piece unpack() const
    {
        const float quarter = scale.get() * 0.25f;
        const bytes16 nibbles = low.get(), tops = high.get();
        weight_piece out = {{}, {quarter * (float)s[0], quarter * (float)s[1]}, {}};
#pragma unroll
        for (int i = 0; i < 4; i++) {
            const uint32_t four = nibbles.words[i], two = tops.words[i] >> shift;
            out.runs[0].words[i] = ((four << 2 & 0x3c3c3c3c) | (two << 6 & 0xc0c0c0c0)) ^ SIGN_BITS;
            out.runs[1].words[i] = ((four >> 2 & 0x3c3c3c3c) | (two << 2 & 0xc0c0c0c0)) ^ SIGN_BITS;
        }
        return out;
    }
};

/* All coded types with parts of this size, with or without mins: they share their kernels. */
template <int Part, bool Mins> struct coded_format : quantized_format {
    static constexpr bool SCALE_PER_RUN = Part == 16;
    static constexpr bool HAS_MINS = Mins && Part == 32, MIN_PER_RUN = Mins && Part == 16;
    static constexpr int ALIGNMENT = 1;
};

struct weight_row {
    const uint8_t *data;
    unsigned index; /* in the matrix, for its plane */
};

__device__ inline weight_row row_of(const moe_matrix &matrix, unsigned index)
{
    return {matrix.data + index * matrix.stride, index};
}

/* The same piece of several rows, whose loads are all under way at once. */
template <typename Format, int Rows> struct piece_reads {
    Format each[Rows];

    __device__ piece_reads(const moe_matrix &matrix, const weight_row (&rows)[Rows], unsigned piece)
    {
#pragma unroll
        for (int r = 0; r < Rows; r++) {
            each[r] = Format(rows[r].data, piece, matrix.cols);
            if constexpr (Format::HAS_PLANE)
                each[r].scale =
                    moe_plane_scale(&matrix, rows[r].index, piece * Format::PIECE_VALUES);
        }
    }

    __device__ weight_piece unpack(int r) const
    {
        return each[r].unpack();
    }
};

template <int Part, bool Mins, int Rows> struct piece_reads<coded_format<Part, Mins>, Rows> {
    weight_piece each[Rows];

    template <moe_type Type>
    __device__ void read(const moe_matrix &matrix, const weight_row (&rows)[Rows], unsigned piece)
    {
#pragma unroll
        for (int r = 0; r < Rows; r++) {
            const uint8_t *scales = matrix.scales + rows[r].index * matrix.scale_stride;
            const moe_coded_group group = moe_unpack_group(Type, rows[r].data, scales, piece);
#pragma unroll
            for (int i = 0; i < 8; i++)
                each[r].runs[i / 4].words[i % 4] = group.words[i];
#pragma unroll
            for (int i = 0; i < 2; i++) {
                each[r].scales[i] = group.scales[i];
                each[r].mins[i] = group.mins[i];
            }
        }
    }

    __device__ piece_reads(const moe_matrix &matrix, const weight_row (&rows)[Rows], unsigned piece)
    {
#define READ_CASE(name, values, bytes, part, least, most, mins) \
    case MOE_##name:                                            \
        if constexpr ((part) == Part && (mins) == Mins)         \
            read<MOE_##name>(matrix, rows, piece);              \
        else                                                    \
            __builtin_unreachable();                            \
        break;
        switch (matrix.type) {
            MOE_EACH_CODED_TYPE(READ_CASE)
        default:
            __builtin_unreachable();
        }
    }

    __device__ weight_piece unpack(int r) const
    {
        return each[r];
    }
};

template <typename Format>
__device__ inline weight_piece read_piece(const moe_matrix &matrix, unsigned row, unsigned piece)
{
    return piece_reads<Format, 1>(matrix, {row_of(matrix, row)}, piece).unpack(0);
}

/* Calls `use.template operator()<Format>()` with the type's format. */
#pragma nv_exec_check_disable
template <bool Regular = false, typename Use>
__host__ __device__ __forceinline__ void with_format(moe_type type, Use use)
{
    static_assert(MOE_Q6_K == 8, "each type that is not coded needs a format");
    switch (type) {
    case MOE_F32:
        return use.template operator()<f32_format<Regular>>();
    case MOE_F16:
        return use.template operator()<f16_format<false, Regular>>();
    case MOE_BF16:
        return use.template operator()<f16_format<true, Regular>>();
    case MOE_E4M3:
        return use.template operator()<e4m3_format<Regular>>();
    case MOE_Q8_0:
        return use.template operator()<q8_0_format<Regular>>();
    case MOE_Q4_0:
        return use.template operator()<q4_0_format<Regular>>();
    case MOE_Q4_K:
        return use.template operator()<k_format<moe_block_q4_k, Regular>>();
    case MOE_Q5_K:
        return use.template operator()<q5_k_format<Regular>>();
    case MOE_Q6_K:
        return use.template operator()<q6_k_format<Regular>>();
    default:
        break;
    }
#define FINE_BIT(name, values, bytes, part, ...) | (uint32_t)((part) == 16) << MOE_##name
#define MINS_BIT(name, values, bytes, part, least, most, mins) | (uint32_t)(mins) << MOE_##name
    const bool fine = (0 MOE_EACH_CODED_TYPE(FINE_BIT)) >> type & 1;
    if ((0 MOE_EACH_CODED_TYPE(MINS_BIT)) >> type & 1)
        return fine ? use.template operator()<coded_format<16, true>>()
                    : use.template operator()<coded_format<32, true>>();
    return fine ? use.template operator()<coded_format<16, false>>()
                : use.template operator()<coded_format<32, false>>();
}

inline bool is_quantized(moe_type type)
{
    bool quantized = false;
    with_format(type, [&]<typename Format>() { quantized = Format::QUANTIZED; });
    return quantized;
}

template <typename Format> __host__ __device__ inline int pieces_in(int cols)
{
    return (int)((unsigned)(cols + Format::PIECE_VALUES - 1) / Format::PIECE_VALUES);
}

inline int pieces_in(const moe_matrix &matrix)
{
    int pieces = 0;
    with_format(matrix.type, [&]<typename Format>() { pieces = pieces_in<Format>(matrix.cols); });
    return pieces;
}

/* `addresses` is the bitwise or of the data and strides of all the matrices of this shape. */
inline bool is_regular(const moe_matrix &shape, uintptr_t addresses)
{
    bool regular = false;
    with_format(shape.type, [&]<typename Format>() {
        regular = addresses % Format::ALIGNMENT == 0 && shape.cols % Format::PIECE_VALUES == 0;
    });
    return regular;
}

inline uintptr_t address_bits(const moe_matrix &matrix)
{
    return (uintptr_t)matrix.data | matrix.stride;
}

/* The sum of the products of two runs of bytes, or of floats, added to `sum`. */
__device__ inline int dot_run(const bytes16 &a, const bytes16 &b, int sum)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum = __dp4a((int)a.words[i], (int)b.words[i], sum);
    return sum;
}

__device__ inline int sum_run(const bytes16 &bytes)
{
    return dot_run(bytes, {{MOE_EACH_BYTE, MOE_EACH_BYTE, MOE_EACH_BYTE, MOE_EACH_BYTE}}, 0);
}

__device__ inline float dot_run(const bytes16 &a, const bytes16 &b, float sum)
{
#pragma unroll
    for (int i = 0; i < 4; i++)
        sum += __uint_as_float(a.words[i]) * __uint_as_float(b.words[i]);
    return sum;
}

#endif
