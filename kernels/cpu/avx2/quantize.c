/* Activations to eight bits. The eight groups of a chunk are reduced together, a lane each. */
#include "kernels/cpu/avx2/vec.h"

typedef __m256i combine_fn(__m256i a, __m256i b);

ALWAYS_INLINE __m256i larger(__m256i a, __m256i b)
{
    return _mm256_max_epi32(a, b);
}

ALWAYS_INLINE __m256i added(__m256i a, __m256i b)
{
    return _mm256_add_epi32(a, b);
}

/* Lane i of the result combines all the lanes of x[i]. */
ALWAYS_INLINE __m256i reduce8(const __m256i *x, combine_fn *combine)
{
    __m256i twos[4], fours[2];
    unrolled_for (int i = 0; i < 4; i++)
        twos[i] = combine(_mm256_unpacklo_epi32(x[2 * i], x[2 * i + 1]),
                          _mm256_unpackhi_epi32(x[2 * i], x[2 * i + 1]));
    unrolled_for (int i = 0; i < 2; i++)
        fours[i] = combine(_mm256_unpacklo_epi64(twos[2 * i], twos[2 * i + 1]),
                           _mm256_unpackhi_epi64(twos[2 * i], twos[2 * i + 1]));
    return combine(_mm256_permute2x128_si256(fours[0], fours[1], 0x20),
                   _mm256_permute2x128_si256(fours[0], fours[1], 0x31));
}

/* Compares bits, so that NaN wins. */
static vec group_peaks(const float *in, moe_input_form form)
{
    __m256i peaks[8];
    unrolled_for (int group = 0; group < 8; group++) {
        peaks[group] = _mm256_setzero_si256();
        unrolled_for (int j = 0; j < 32; j += 8) {
            const __m256i bits = _mm256_castps_si256(vec_load(in + group * 32 + j));
            peaks[group] = larger(peaks[group], bits & _mm256_set1_epi32(0x7fffffff));
        }
    }
    __m256i all = reduce8(peaks, larger);
    if (form == MOE_INPUT_WIDE) {
        all = larger(all, _mm256_permute2x128_si256(all, all, 1));
        all = larger(all, _mm256_shuffle_epi32(all, 0x4e));
        all = larger(all, _mm256_shuffle_epi32(all, 0xb1));
    }
    return _mm256_castsi256_ps(all);
}

static void quantize_chunk(moe_input_chunk *out, const float *in, moe_input_form form)
{
    const vec peaks = group_peaks(in, form), scales = peaks / vec_of(127);
    float inverses[8];
    vec_store(inverses,
              vec_if_less(vec_of(MOE_SMALLEST_PEAK), peaks, vec_of(127) / peaks, vec_of(0)));

    __m256i halves[16];
    unrolled_for (int group = 0; group < 8; group++) {
        __m256i q[4];
        unrolled_for (int j = 0; j < 4; j++)
            q[j] = _mm256_cvtps_epi32(vec_load(in + group * 32 + j * 8) * vec_of(inverses[group]));
        halves[2 * group] = added(q[0], q[1]);
        halves[2 * group + 1] = added(q[2], q[3]);
        const __m256i bytes =
            _mm256_packs_epi16(_mm256_packs_epi32(q[0], q[1]), _mm256_packs_epi32(q[2], q[3]));
        _mm256_store_si256(
            (__m256i *)out->q + group,
            _mm256_permutevar8x32_epi32(bytes, _mm256_setr_epi32(0, 4, 1, 5, 2, 6, 3, 7)));
    }

    const __m256i first = reduce8(halves, added), last = reduce8(halves + 8, added);
    const __m256i sums = _mm256_permute4x64_epi64(_mm256_hadd_epi32(first, last), 0xd8);
    const __m256i twice = _mm256_setr_epi32(0, 0, 1, 1, 2, 2, 3, 3);
    vec_store(out->scale, scales);
    vec_store(out->sum, scales * _mm256_cvtepi32_ps(sums));
    vec_store(out->half_sum, _mm256_permutevar8x32_ps(scales, twice) * _mm256_cvtepi32_ps(first));
    vec_store(out->half_sum + 8,
              _mm256_permutevar8x32_ps(scales, added(twice, _mm256_set1_epi32(4))) *
                  _mm256_cvtepi32_ps(last));
    const __m256i origin = _mm256_set1_epi32(MOE_FLOAT_ORIGIN);
    __m256i *start = (__m256i *)out->start;
    if (form == MOE_INPUT_WIDE) {
        start[0] = _mm256_sub_epi32(origin, _mm256_slli_epi32(first, 5));
        start[1] = _mm256_sub_epi32(origin, _mm256_slli_epi32(last, 5));
    } else {
        start[0] = _mm256_sub_epi32(origin, _mm256_slli_epi32(sums, 7));
    }
}

#include "kernels/cpu/vector/quantize_tmpl.h"

void moe_dsp_init_quantize_avx2(moe_dsp *dsp)
{
    dsp->quantize = quantize;
}
