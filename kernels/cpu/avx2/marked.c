/* Sums of the inputs that a row's bits mark, for eight rows at a time. */
#include "kernels/cpu/avx2/vec.h"

/* A word adds up to 16 inputs to a 16-bit sum. */
#define WORDS_A_SUM 16

static void sum_marked(int32_t *sums, const uint32_t *marks, const int8_t *in, int words, int rows)
{
    const __m256i lowest = _mm256_set1_epi8(1);
    for (int first = 0; first < words; first += WORDS_A_SUM) {
        const int end = imin(first + WORDS_A_SUM, words);
        const char *ahead = (const char *)(marks + (size_t)end * rows);
        for (int row = 0; row < rows; row += LANES) {
            __m256i pairs[2] = {0};
            for (int word = first; word < end; word++, ahead += sizeof(__m256i)) {
                const __m256i bits =
                    _mm256_loadu_si256((const __m256i *)(marks + (size_t)word * rows + row));
                _mm_prefetch(ahead, _MM_HINT_T0);
                unrolled_for (int j = 0; j < 8; j++) {
                    const __m256i four =
                        _mm256_broadcastd_epi32(_mm_loadu_si32(in + word * 32 + j * 4));
                    pairs[j % 2] = _mm256_add_epi16(
                        pairs[j % 2],
                        _mm256_maddubs_epi16(_mm256_srli_epi32(bits, j) & lowest, four));
                }
            }
            __m256i *out = (__m256i *)(sums + row);
            const __m256i added =
                _mm256_madd_epi16(_mm256_add_epi16(pairs[0], pairs[1]), _mm256_set1_epi16(1));
            _mm256_storeu_si256(out,
                                first ? _mm256_add_epi32(_mm256_loadu_si256(out), added) : added);
        }
    }
}

void moe_dsp_init_marked_avx2(moe_dsp *dsp)
{
    dsp->sum_marked = sum_marked;
}
