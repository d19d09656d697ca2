/* Kernels over one row, for any vector width. */
#include "kernels/cpu/vector/math.h"

/* The last `count` values of a row, fewer than LANES, padded with zeros. */
static vec load_tail(const float *in, int count)
{
    float padded[LANES] = {0};
    memcpy(padded, in, count * sizeof(float));
    return vec_load(padded);
}

static void store_tail(float *out, vec x, int count)
{
    memcpy(out, &x, count * sizeof(float));
}

static float square_sum(const float *in, int count)
{
    vec low = vec_of(0), high = low;
    int i = 0;
    for (; i + PAIR <= count; i += PAIR) {
        const vec a = vec_load(in + i), b = vec_load(in + i + LANES);
        low = vec_fma(a, a, low);
        high = vec_fma(b, b, high);
    }
    float sum = vec_sum(low + high);
    for (; i < count; i++)
        sum += in[i] * in[i];
    return sum;
}

static void scale(float *out, const float *in, float factor, const float *gain, int count)
{
    int i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec x = vec_load(in + i) * vec_of(factor);
        vec_store(out + i, gain ? x * vec_load(gain + i) : x);
    }
    for (; i < count; i++)
        out[i] = in[i] * factor * (gain ? gain[i] : 1);
}

static void add_scaled(float *sum, const float *in, float factor, int count)
{
    int i = 0;
    for (; i + LANES <= count; i += LANES)
        vec_store(sum + i, vec_fma(vec_load(in + i), vec_of(factor), vec_load(sum + i)));
    for (; i < count; i++)
        sum[i] += in[i] * factor;
}

ALWAYS_INLINE void apply_gate(float *out, const float *gate, const float *in, int count, bool silu)
{
    int i = 0;
    for (; i + LANES <= count; i += LANES) {
        const vec g = vec_load(gate + i), x = vec_load(in + i);
        vec_store(out + i, vec_times_sigmoid(silu ? x * g : x, g));
    }
    if (i < count) {
        const vec g = load_tail(gate + i, count - i), x = load_tail(in + i, count - i);
        store_tail(out + i, vec_times_sigmoid(silu ? x * g : x, g), count - i);
    }
}

static void swiglu(float *out, const float *gate, const float *in, int count)
{
    apply_gate(out, gate, in, count, true);
}

static void sigmoid_gate(float *out, const float *gate, const float *in, int count)
{
    apply_gate(out, gate, in, count, false);
}

static void convolve(float *out, const float *const *in, const float *weights, size_t stride,
                     int taps, int count)
{
    for (int i = 0; i < count; i += PAIR) {
        vec low = vec_of(0), high = low;
        for (int tap = 0; tap < taps; tap++) {
            const float *x = in[tap] + i, *weight = weights + tap * stride + i;
            low = vec_fma(vec_load(x), vec_load(weight), low);
            high = vec_fma(vec_load(x + LANES), vec_load(weight + LANES), high);
        }
        vec_store(out + i, vec_times_sigmoid(low, low));
        vec_store(out + i + LANES, vec_times_sigmoid(high, high));
    }
}

static void init_rows(moe_dsp *dsp)
{
    dsp->square_sum = square_sum;
    dsp->scale = scale;
    dsp->add_scaled = add_scaled;
    dsp->swiglu = swiglu;
    dsp->sigmoid_gate = sigmoid_gate;
    dsp->convolve = convolve;
}
