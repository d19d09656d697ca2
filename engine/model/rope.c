#include "engine/model/rope.h"

#include <math.h>

/* Long waves are slowed by the factor, short ones are kept, and those between are blended. */
static float scale_llama3(float frequency, const moe_rope *rope)
{
    const float factor = (float)rope->factor, wave = (float)(2 * M_PI) / frequency;
    if (wave > (float)(rope->original_context / rope->low_factor))
        return frequency / factor;
    if (wave < (float)(rope->original_context / rope->high_factor))
        return frequency;
    const float blend = ((float)rope->original_context / wave - (float)rope->low_factor) /
                        (float)(rope->high_factor - rope->low_factor);
    return (1 - blend) * frequency / factor + blend * frequency;
}

double moe_yarn_scale(double factor, double weight)
{
    return factor > 1 ? 0.1 * weight * log(factor) + 1 : 1;
}

/* The pair that turns so many times over the original context. */
static double pair_turning(const moe_rope *rope, int rotary, double turns)
{
    return rotary * log(rope->original_context / (turns * 2 * M_PI)) / (2 * log(rope->base));
}

static float scale_yarn(float wave, const moe_rope *rope, int rotary, int pair)
{
    double low = pair_turning(rope, rotary, rope->high_factor);
    double high = pair_turning(rope, rotary, rope->low_factor);
    low = fmax(rope->ragged_ramp ? low : floor(low), 0);
    high = fmin(rope->ragged_ramp ? high : ceil(high), rotary - 1);
    const float along = ((float)pair - (float)low) / (float)(low == high ? 0.001 : high - low);
    const float kept = 1 - fminf(fmaxf(along, 0), 1);
    return 1 / ((float)rope->factor * wave) * (1 - kept) + 1 / wave * kept;
}

void moe_rope_frequencies(float *out, const moe_rope *rope, int rotary)
{
    for (int i = 0; i < rotary / 2; i++) {
        const float wave = powf((float)rope->base, (float)(2 * i) / (float)rotary);
        out[i] = 1 / wave;
        if (rope->scaling == MOE_ROPE_LINEAR)
            out[i] /= (float)rope->factor;
        else if (rope->scaling == MOE_ROPE_LLAMA3)
            out[i] = scale_llama3(out[i], rope);
        else if (rope->scaling == MOE_ROPE_YARN)
            out[i] = scale_yarn(wave, rope, rotary, i);
    }
}
