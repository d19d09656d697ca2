/* Activations to eight bits, with NEON. */
#include "kernels/cpu/dotprod/vec.h"

/* Compares bits, so that NaN wins. */
static float peak_of(const float *in, int count)
{
    uint32x4_t peaks = vdupq_n_u32(0);
    for (int i = 0; i < count; i += LANES)
        peaks = vmaxq_u32(peaks, vreinterpretq_u32_f32(vabsq_f32(vec_load(in + i))));
    return moe_float_from_bits(vmaxvq_u32(peaks));
}

/* Returns the sum of the sixteen. */
ALWAYS_INLINE int round_half_group(int8_t *out, const float *in, float inverse)
{
    int16x8_t words[2];
    unrolled_for (int i = 0; i < 2; i++)
        words[i] = vqmovn_high_s32(vqmovn_s32(vcvtnq_s32_f32(vec_load(in + 8 * i) * inverse)),
                                   vcvtnq_s32_f32(vec_load(in + 8 * i + 4) * inverse));
    const int8x16_t bytes = vqmovn_high_s16(vqmovn_s16(words[0]), words[1]);
    vst1q_s8(out, bytes);
    return vaddlvq_s8(bytes);
}

static void quantize_chunk(moe_input_chunk *out, const float *in, moe_input_form form)
{
    const float shared = form == MOE_INPUT_WIDE ? peak_of(in, MOE_CHUNK) : 0;
    for (int group = 0; group < 8; group++, in += 32) {
        const float peak = form == MOE_INPUT_WIDE ? shared : peak_of(in, 32);
        const float inverse = peak > MOE_SMALLEST_PEAK ? 127 / peak : 0;
        const int first = round_half_group(out->q + group * 32, in, inverse);
        const int last = round_half_group(out->q + group * 32 + 16, in + 16, inverse);
        moe_describe_group(out, form, group, peak / 127, first, last);
    }
}

#include "kernels/cpu/vector/quantize_tmpl.h"

void moe_dsp_init_quantize_dotprod(moe_dsp *dsp)
{
    dsp->quantize = quantize;
}
