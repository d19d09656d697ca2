/* Vector arithmetic shared by the templates. An instruction set's vec.h is included first. */
#ifndef MOE_KERNELS_CPU_VECTOR_MATH_H
#define MOE_KERNELS_CPU_VECTOR_MATH_H

#define PAIR (2 * LANES)

/* Within 2e-7, relatively. Saturates near the ends of the float range; NaN stays NaN. */
ALWAYS_INLINE vec vec_exp(vec x)
{
    x = vec_min(vec_of(88), vec_max(vec_of(-87), x));
    const vec n = vec_round(x * vec_of(1.44269504f));
    /* ln 2 in two parts, the first short enough that its product is exact. */
    const vec r = vec_fma(n, vec_of(2.12194440e-4f), vec_fma(n, vec_of(-0.693359375f), x));
    vec series = vec_of(1.f / 720);
    series = vec_fma(series, r, vec_of(1.f / 120));
    series = vec_fma(series, r, vec_of(1.f / 24));
    series = vec_fma(series, r, vec_of(1.f / 6));
    series = vec_fma(series, r, vec_of(1.f / 2));
    series = vec_fma(series, r, vec_of(1));
    return vec_ldexp(vec_fma(series, r, vec_of(1)), n);
}

ALWAYS_INLINE vec vec_times_sigmoid(vec x, vec gate)
{
    return x / (vec_of(1) + vec_exp(-gate));
}

/* LANES values from `index` on, of F32, F16 or BF16 at any address. */
ALWAYS_INLINE vec vec_load_typed(moe_type type, const uint8_t *row, int index)
{
    if (type == MOE_F32)
        return vec_load((const void *)(row + 4 * (size_t)index));
    return type == MOE_F16 ? vec_load_f16(row + 2 * (size_t)index)
                           : vec_load_bf16(row + 2 * (size_t)index);
}

/* The inner product of most float kernels: sums[m] += a[m][k] * b[k], b[k] being PAIR wide. */
ALWAYS_INLINE void multiply_pairs(vec (*sums)[2], int rows, const float *const *a, size_t a_step,
                                  const float *b, size_t b_step, int depth)
{
    _Pragma("GCC unroll 2") for (int k = 0; k < depth; k++, b += b_step)
    {
        const vec low = vec_load(b), high = vec_load(b + LANES);
        unrolled_for (int m = 0; m < rows; m++) {
            const vec factor = vec_of(a[m][k * a_step]);
            sums[m][0] = vec_fma(factor, low, sums[m][0]);
            sums[m][1] = vec_fma(factor, high, sums[m][1]);
        }
    }
}

ALWAYS_INLINE void store_pair(float *out, const vec *pair)
{
    vec_store(out, pair[0]);
    vec_store(out + LANES, pair[1]);
}

#endif
