/* Coded types with NEON. They unpack by their portable definition, a chunk at a time. */
#include "kernels/coded.h"
#include "kernels/cpu/dotprod/vec.h"
#include "kernels/cpu/vector/coded.h"
#include "kernels/cpu/vector/quads.h"

/* The multipliers take signed bytes, so nothing is lifted. */
ALWAYS_INLINE void unpack(moe_type type, float *words, coded_chunk chunk, int lift)
{
    const int each = 32 / moe_coding_of(type).part;
    float *scales = words + VALUE_WORDS, *offsets = scales + 8 * each;
    (void)lift;
    for (int index = 0; index < 8; index++) {
        const moe_coded_group group = moe_unpack_group(type, chunk.data, chunk.scales, index);
        memcpy(words + 8 * index, group.words, sizeof(group.words));
        memcpy(scales + each * index, group.scales, each * sizeof(float));
        memcpy(offsets + each * index, group.mins, each * sizeof(float));
    }
}

DEFINE_UNPACKS;

/* Four parts at a time, a lane each. `halves` make a part. */
ALWAYS_INLINE vec add_unpacked(int halves, vec total, const float *words, const moe_input_chunk *in)
{
    const int parts = 16 / halves;
    const float *sums = halves == 1 ? in->half_sum : in->sum;
    unrolled_for (int first = 0; first < parts; first += 4) {
        ivec dots[4];
        unrolled_for (int i = 0; i < 4; i++) {
            dots[i] = ivec_of(0);
            unrolled_for (int half = (first + i) * halves; half < (first + i + 1) * halves; half++)
                dots[i] = vdotq_s32(dots[i], vreinterpretq_s8_f32(vec_load(words + 4 * half)),
                                    vld1q_s8(in->q + 16 * half));
        }
        const ivec each = vpaddq_s32(vpaddq_s32(dots[0], dots[1]), vpaddq_s32(dots[2], dots[3]));
        const vec groups = vec_load(in->scale + first * halves / 8 * 4);
        const vec scales = halves == 2      ? groups
                           : first % 8 == 0 ? vzip1q_f32(groups, groups)
                                            : vzip2q_f32(groups, groups);
        total = vec_fma(vcvtq_f32_s32(each) * scales, vec_load(words + VALUE_WORDS + first), total);
        total =
            vec_fnma(vec_load(words + VALUE_WORDS + parts + first), vec_load(sums + first), total);
    }
    return total;
}

static void dot_coded(float *out, const moe_panel *panel, const void *const *inputs, int tokens)
{
    const moe_type type = panel->matrix->type;
    const bool fine = moe_coding_of(type).part == 16;
    const size_t bytes = coded_bytes(type, MOE_CHUNK);
    const quad_walk walk = walk_of(panel);
    for (int index = 0; index < walk.quads; index++) {
        quad q = quad_at(panel, &walk, index, bytes);
        vec totals[4][MOE_DOT_TOKENS] = {0};
        for (int chunk = 0; chunk * MOE_CHUNK < panel->cols; chunk++) {
            quad_prefetch(&q, bytes);
            for (int row = 0; row < 4; row++) {
                float words[CHUNK_WORDS];
                moe_unpack_coded[type](words, panel, q.rows[row], chunk, 0);
                for (int t = 0; t < tokens; t++) {
                    const moe_input_chunk *in = (const moe_input_chunk *)inputs[t] + chunk;
                    totals[row][t] = fine ? add_unpacked(1, totals[row][t], words, in)
                                          : add_unpacked(2, totals[row][t], words, in);
                }
            }
        }
        for (int row = 0; row < 4; row++)
            for (int t = 0; t < tokens; t++)
                out[t * panel->pitch + q.rows[row]] = vec_sum(totals[row][t]);
    }
}

void moe_dsp_init_coded_dotprod(moe_dsp *dsp)
{
#define ASSIGN_DOT(name, ...) dsp->dot[MOE_##name] = dot_coded;
    MOE_EACH_CODED_TYPE(ASSIGN_DOT)
}
